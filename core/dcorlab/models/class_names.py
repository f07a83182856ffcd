"""Class names as words, and as vectors from a text encoder."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.models.hub_models import SentenceRecipe

_WORDNET_ID = re.compile(r"n\d{8}")
_BATCH = 64


def synonyms(class_name: str) -> list[str]:
    """What a class is called in words, commonest first. ImageNet's WordNet ids are looked up."""
    if _WORDNET_ID.fullmatch(class_name) and class_name in _lemmas():
        return _lemmas()[class_name].split(", ")
    return [" ".join(class_name.replace("_", " ").split())]


def in_words(class_name: str) -> str:
    return synonyms(class_name)[0]


def distinct_words(class_names: Sequence[str]) -> list[str]:
    """Each class in words. Two that would read the same, as ImageNet's cranes, keep their names too."""
    words = [in_words(name) for name in class_names]
    uses = Counter(word.lower() for word in words)
    return [
        word if uses[word.lower()] == 1 or word == name else f"{word} ({name})"
        for word, name in zip(words, class_names, strict=True)
    ]


@cache
def _lemmas() -> dict[str, str]:
    # Found without importing timm, which takes seconds.
    file = distribution("timm").locate_file("timm/data/_info/imagenet_synset_to_lemma.txt")
    table = Path(str(file)).read_text(encoding="utf-8")
    return dict(line.split("\t", 1) for line in table.splitlines())


@torch.no_grad()
def encode_text(texts: Sequence[str], encoder: str) -> Tensor:
    """[len(texts), d] from a Hugging Face text encoder.

    A sentence-transformers model is pooled and normalized as its own files say. Any other gives its pooler
    output, as BERT does in the paper, or the mean over its tokens if it has no pooler.
    """
    import transformers

    from dcorlab.models.hugging_face import load_hub_config, load_hub_model, load_tokenizer, sentence_recipe

    config = load_hub_config(encoder)
    if config.is_encoder_decoder or not hasattr(config, "vocab_size") or hasattr(config, "vision_config"):
        raise InputError(f"{encoder} is a {config.model_type} model, not a text encoder.")
    model, tokenizer = load_hub_model(encoder, transformers.AutoModel, config), load_tokenizer(encoder)
    recipe = sentence_recipe(encoder, config)
    if recipe and not recipe.pooling:
        raise InputError(
            f"{encoder} needs more than mean or class-token pooling. Encode the class names yourself, "
            "and give the vectors as 'targets'."
        )

    vectors = []
    for start in range(0, len(texts), _BATCH):
        batch = list(texts[start : start + _BATCH])
        tokens = tokenizer(batch, padding=True, truncation=True, max_length=128, return_tensors="pt")
        output = model(**tokens)
        if not recipe and getattr(output, "pooler_output", None) is not None:
            vectors.append(output.pooler_output)
        else:
            real = tokens["attention_mask"].bool()
            vectors.append((recipe or SentenceRecipe("mean")).embed(output.last_hidden_state, real))
    return torch.cat(vectors)
