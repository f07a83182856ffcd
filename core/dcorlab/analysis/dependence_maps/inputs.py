"""The images and targets that `dependence_maps` takes, as samples of one label column and their vectors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from dcorlab.analysis.columns import as_classes, as_label, as_rows, check_rows
from dcorlab.analysis.paired import Features, Paired
from dcorlab.base.errors import InputError
from dcorlab.data.samples import UNLABELLED, LabelColumn, Samples
from dcorlab.features.sources import Rows


def labelled_images(
    images: Any, targets: Any, labels: Any, groups: Any, removed: Mapping[str, Features]
) -> tuple[Paired, Rows]:
    """The images with the `removed` features, and a target vector for each.

    A job's `images` are its samples, its `targets` are rows already, and its `labels` name a column.
    """
    if isinstance(images, Samples):
        name = images.column_name(labels)
        samples = replace(images, labels={name: images.column(name)}, has_default_label=True)
        paired, vectors = Paired([], samples, images, np.arange(len(images))), targets
    else:
        n = _image_count(images)
        vectors, column = _read_targets(targets, labels, n)
        paired = Paired.of(
            [np.arange(n), *removed.values()],
            ["images", *removed],
            labels=column,
            groups=groups,
            ids=range(n),
        )
        samples = replace(paired.samples, name="images", layout="given in Python")
        paired = replace(paired, models=paired.models[1:], population=samples).with_samples(samples)
    used = np.unique(vectors.rows[paired.samples.column().codes != UNLABELLED])
    if len(used) < 2 or (vectors.array[used] == vectors.array[used[0]]).all():
        raise InputError("The targets are the same for every image, so nothing can depend on them.")
    return paired, vectors


def _image_count(images: Any) -> int:
    if isinstance(images, Tensor | np.ndarray):
        if images.ndim != 4 or images.shape[1] > 4 >= images.shape[3]:
            raise InputError(f"images must be [n, channels, height, width], not {list(images.shape)}.")
    elif not isinstance(images, Sequence) or not all(
        isinstance(each, Image.Image | Tensor) for each in images
    ):
        raise InputError("images must be a tensor [n, channels, height, width], or a list of PIL pictures.")
    return len(images)


def _read_targets(targets: Any, labels: Any, n: int) -> tuple[Rows, LabelColumn]:
    if isinstance(targets, str):
        raise InputError(
            f"targets must hold a class or a vector for each image. For {targets!r}, use dcorlab.run."
        )
    check_rows("targets", len(targets), n, "images")
    column = None if prod(np.shape(targets)[1:]) > 1 else as_label(targets, "targets")
    if isinstance(column, LabelColumn):
        if labels is not None:
            raise InputError("'labels' goes with targets that are vectors, and these are classes already.")
        return Rows("onehot", np.eye(len(column.classes), dtype=np.float32), column.codes), column
    vectors = as_rows(targets, "targets").cpu()
    column = _classes_of(vectors) if labels is None else as_classes(labels)
    return Rows("the given vectors", vectors, np.arange(n)), column


def _classes_of(vectors: Tensor) -> LabelColumn:
    """Equal vectors are a class, if they come in classes. One-hot ones are numbered by their column."""
    distinct, codes = (-vectors).unique(dim=0, return_inverse=True)
    if 2 * len(distinct) > len(vectors):
        return LabelColumn(("image",), np.zeros(len(vectors), dtype=np.int64))
    return LabelColumn(tuple(map(str, range(len(distinct)))), codes.numpy())
