"""Tensors that `torch.save` wrote. `weights_only` builds tensors and plain containers, and runs no code."""

import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dcorlab.base.errors import InputError


def load_tensors(path: Path) -> dict[str, np.ndarray]:
    """A tensor, a list of batches, `(embeddings, labels)`, or a dict of tensors and lists."""
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path.name} holds Python objects other than tensors, which are never loaded. "
            "Save a tensor, or a dict of tensors and lists."
        ) from error
    is_pair = isinstance(saved, tuple | list) and len(saved) == 2
    if is_pair and _array(saved[0]).ndim > 1 >= _array(saved[1]).ndim:
        saved = {"embeddings": saved[0], "labels": saved[1]}
    if not isinstance(saved, Mapping):
        saved = {"embeddings": saved}
    arrays = {str(key): _array(value) for key, value in saved.items()}
    return {key: array for key, array in arrays.items() if not array.dtype.hasobject}


def _array(value: Any) -> np.ndarray:
    if isinstance(value, list | tuple) and value and all(isinstance(part, torch.Tensor) for part in value):
        are_batches = value[0].ndim > 1 or len({part.shape for part in value}) > 1
        value = torch.cat(list(value)) if are_batches else torch.stack(list(value))
    if not isinstance(value, torch.Tensor):
        return np.array(value)
    is_foreign = value.is_floating_point() and value.element_size() < 4 and value.dtype != torch.float16
    return (value.float() if is_foreign else value).to_dense().numpy(force=True)
