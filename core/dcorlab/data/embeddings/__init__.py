"""Embeddings from files, and the matching of their rows to each other and to a dataset."""

from dcorlab.data.embeddings._files import (
    SUFFIXES,
    Embeddings,
    check_suffix,
    read_embeddings,
    write_embeddings,
)
from dcorlab.data.embeddings._pairing import Aligned, align

__all__ = [
    "SUFFIXES",
    "Aligned",
    "Embeddings",
    "align",
    "check_suffix",
    "read_embeddings",
    "write_embeddings",
]
