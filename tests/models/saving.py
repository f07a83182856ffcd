"""Tiny models, saved as their libraries save them, and texts to run them on."""

import json
from dataclasses import replace

import torch
import transformers as hf
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from dcorlab.data.samples import Samples
from dcorlab.features.representers import Network, Workbench
from dcorlab.features.store import FeatureStore

WORDS = ["a", "the", "cat", "dog", "sat", "ran", "on", "mat", "far", "away", "query", ":"]
TEXTS = ["the cat sat on the mat", "dog", "a dog ran far away", "cat ran", "the mat " * 6 + "sat", "far far"]
SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "vocab_size": 5 + len(WORDS),
    "initializer_range": 0.3,
}


def save_backbone(backbone, path):
    """As a training job exports it."""
    metadata = {"architecture": backbone.architecture, "classes": json.dumps(backbone.class_names)}
    save_file(
        {name: each.contiguous() for name, each in backbone.module.state_dict().items()}, path, metadata
    )
    return path


def tokenizer(template="<s> $A </s>", words=WORDS):
    special = {"pad_token": "<pad>", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    vocabulary = {word: number for number, word in enumerate([*special.values(), "<mask>", *words])}
    inner = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    inner.pre_tokenizer = pre_tokenizers.Whitespace()
    inner.post_processor = processors.TemplateProcessing(template, special_tokens=[("<s>", 2), ("</s>", 3)])
    return hf.PreTrainedTokenizerFast(tokenizer_object=inner, **special)


def save_bert(folder, seed=0, kind=hf.BertModel, words=WORDS):
    torch.manual_seed(seed)
    model = kind(hf.BertConfig(**SIZES)).eval()
    model.save_pretrained(folder)
    tokenizer(words=words).save_pretrained(folder)
    return model


def save_llama(folder, template="$A", dtype=torch.float32):
    torch.manual_seed(0)
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, bos_token_id=2)).to(dtype).eval()
    model.save_pretrained(folder)
    tokenizer(template).save_pretrained(folder)
    return model


def texts(each=TEXTS):
    return replace(Samples.of_rows("texts", [str(row) for row in range(len(each))], {}), texts=each)


def network(source, store, option=""):
    """As a job names it: a folder or an id, with its feature store."""
    bench = Workbench(FeatureStore(store), torch.device("cpu"), ("text",), batch_size=4)
    return (
        Network("model", bench, source)
        if isinstance(source, str)
        else Network("model", bench, option, source)
    )


def read(source, store, layer="embedding", pooling="auto", option=""):
    """The features of `TEXTS`, and their facts."""
    found = network(source, store, option).read(texts(), [(layer, pooling)])
    return found[layer, pooling], found.facts


@torch.no_grad()
def token_means(model, template="<s> $A </s>", first=0):
    """Of each of `TEXTS` alone, from transformers' own last hidden state."""
    ids = tokenizer(template)(TEXTS)["input_ids"]
    return torch.cat([model(torch.tensor([each])).last_hidden_state[:, first:].mean(1) for each in ids])
