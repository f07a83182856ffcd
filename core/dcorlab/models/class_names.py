"""Class names as words, and as vectors from a text encoder."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dcorlab.models.backbones import load_backbone
from dcorlab.models.hub_models import has_dense_pooler
from dcorlab.models.pooling import Axes, pool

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

    A sentence model gives its own embedding. Any other gives its pooler's output, as BERT does in the paper,
    or the mean over its tokens if it has no pooler.
    """
    backbone: Any = load_backbone(encoder, modalities=("text",))
    vectors = []
    for start in range(0, len(texts), _BATCH):
        batch = backbone.preparer.batch(texts[start : start + _BATCH])
        if has_dense_pooler(backbone.module):
            vectors.append(backbone.module(**batch.kwargs).pooler_output)
        elif (output := backbone.represent(batch)).own is not None:
            vectors.append(output.own)
        else:
            axes = Axes(0, 2, start_token=bool(backbone.causal_layers))
            vectors.append(pool(output.maps[0], "mean", axes, batch.mask)[0])
    return torch.cat(vectors)
