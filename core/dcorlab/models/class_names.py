"""Class names as words, and as vectors from a text encoder."""

import json
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dcorlab.base.errors import InputError
from dcorlab.models.downloads import downloading

_WORDNET_ID = re.compile(r"n\d{8}")
_BATCH = 64


def synonyms(class_name: str) -> list[str]:
    """What a class is called in words, commonest first. ImageNet's WordNet ids are looked up."""
    if _WORDNET_ID.fullmatch(class_name) and class_name in _lemmas():
        return _lemmas()[class_name].split(", ")
    return [" ".join(class_name.replace("_", " ").split())]


def in_words(class_name: str) -> str:
    return synonyms(class_name)[0]


@cache
def _lemmas() -> dict[str, str]:
    table = files("timm.data").joinpath("_info/imagenet_synset_to_lemma.txt").read_text(encoding="utf-8")
    return dict(line.split("\t", 1) for line in table.splitlines())


@torch.no_grad()
def encode_text(texts: Sequence[str], encoder: str) -> Tensor:
    """[len(texts), d] from a Hugging Face text encoder.

    A sentence-transformers model is pooled and normalized as its own files say. Any other gives its pooler
    output, as BERT does in the paper, or the mean over its tokens if it has no pooler.
    """
    import transformers

    from dcorlab.models.hugging_face import load_hub_config, load_hub_model

    config = load_hub_config(encoder)
    if config.is_encoder_decoder or not hasattr(config, "vocab_size") or hasattr(config, "vision_config"):
        raise InputError(f"{encoder} is a {config.model_type} model, not a text encoder.")
    model = load_hub_model(encoder, transformers.AutoModel, config)
    with downloading(f"the tokenizer and pooling of {encoder}"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(encoder, trust_remote_code=False)
        pooling, normalized = _sentence_recipe(encoder)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token

    vectors = []
    for start in range(0, len(texts), _BATCH):
        batch = list(texts[start : start + _BATCH])
        tokens = tokenizer(batch, padding=True, truncation=True, max_length=128, return_tensors="pt")
        output = model(**tokens)
        if pooling == "first":
            vectors.append(output.last_hidden_state[:, 0])
        elif pooling == "pooler" and getattr(output, "pooler_output", None) is not None:
            vectors.append(output.pooler_output)
        else:
            present = tokens["attention_mask"][..., None]
            vectors.append((output.last_hidden_state * present).sum(dim=1) / present.sum(dim=1))
    return normalize(torch.cat(vectors), dim=1) if normalized else torch.cat(vectors)


def _sentence_recipe(encoder: str) -> tuple[str, bool]:
    """How to pool the tokens, and whether to normalize."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    def read(file: str) -> Any:
        return json.loads(Path(hf_hub_download(encoder, file)).read_bytes())

    try:
        steps = {step["type"].rpartition(".")[2]: step["path"] for step in read("modules.json")}
    except EntryNotFoundError:
        return "pooler", False
    settings = read(f"{steps['Pooling']}/config.json")
    modes = [name.removeprefix("pooling_mode_") for name, used in settings.items() if used is True]
    mode = settings.get("pooling_mode") or "+".join(mode for mode in modes if mode != "include_prompt")
    pooling = {"mean": "mean", "mean_tokens": "mean", "cls": "first", "cls_token": "first"}.get(str(mode))
    if pooling is None or set(steps) - {"Transformer", "Pooling", "Normalize"}:
        raise InputError(
            f"{encoder} needs more than mean or class-token pooling. Encode the class names yourself, "
            "and give the vectors as 'targets'."
        )
    return pooling, "Normalize" in steps
