"""Labelled images in a fixed order, whatever they were read from."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from PIL import Image

from dcorlab.base.errors import InputError, did_you_mean

UNLABELLED = -1
MIN_SAMPLES = 4  # the unbiased estimator divides by n - 3


class ImageSource(Protocol):
    """Pixels by position. It must pickle cheaply, since loader processes receive it."""

    def read(self, position: int) -> Image.Image:
        """An upright, 8-bit RGB image."""

    def version(self, position: int) -> str:
        """A string that changes whenever that image's pixels may have."""


@dataclass(frozen=True, eq=False)
class LabelColumn:
    classes: tuple[str, ...]
    codes: np.ndarray  # [n] int64 positions in `classes`, or UNLABELLED

    def class_of(self, index: int) -> str | None:
        return None if self.codes[index] == UNLABELLED else self.classes[self.codes[index]]


@dataclass(frozen=True, eq=False)
class Samples:
    name: str
    ids: tuple[str, ...]
    labels: Mapping[str, LabelColumn]  # the first column is the default
    held_out: np.ndarray  # [n] bool
    source: ImageSource
    positions: np.ndarray  # [n] each sample's position in `source`
    warnings: tuple[str, ...] = ()
    unreadable: tuple[str, ...] = ()  # ids of the images that were left out
    layout: str = "built in"
    split_source: str = "built in"

    def __len__(self) -> int:
        return len(self.ids)

    def image(self, index: int) -> Image.Image:
        return self.source.read(int(self.positions[index]))

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the images, their order, their labels or the split."""
        digest = hashlib.sha256(self.held_out.tobytes())
        for sample, position in zip(self.ids, self.positions.tolist(), strict=True):
            digest.update(ascii((sample, self.source.version(position))).encode())
        for name, column in self.labels.items():
            digest.update(ascii((name, column.classes)).encode() + column.codes.tobytes())
        return digest.hexdigest()[:32]

    def column(self, name: str | None = None) -> LabelColumn:
        """The label column `name`, or the first one."""
        return self.labels[self.column_name(name)]

    def column_name(self, name: str | None = None) -> str:
        """The key in `labels` that a user's `name` means, or the first one."""
        if not self.labels:
            raise InputError(f"{self.name} has no labels. Use class folders or add a label table.")
        if name is None:
            return next(iter(self.labels))
        name = name if name in self.labels else name.lower()  # tables' column names are kept in lower case
        if name not in self.labels:
            raise InputError(f"{self.name} has no label column {name!r}.{did_you_mean(name, self.labels)}")
        return name

    def select(self, indices: Sequence[int] | np.ndarray) -> Self:
        chosen = np.asarray(indices, dtype=np.int64)
        return replace(
            self,
            ids=tuple(self.ids[index] for index in chosen),
            labels={
                name: replace(column, codes=column.codes[chosen]) for name, column in self.labels.items()
            },
            held_out=self.held_out[chosen],
            positions=self.positions[chosen],
        )

    def split(self) -> tuple[Self, Self]:
        """The training and the held-out images."""
        return self.select(np.flatnonzero(~self.held_out)), self.select(np.flatnonzero(self.held_out))

    def sample(self, count: int | None, seed: int, column: str | None = None) -> Self:
        """At most `count` images, drawn evenly from the classes of `column`, in the set's own order."""
        if count is None or count >= len(self):
            return self
        codes = self.column(column).codes if self.labels else np.zeros(len(self), dtype=np.int64)
        return self.select(np.sort(balanced_order(codes, seed)[:count]))


def balanced_order(codes: np.ndarray, seed: int) -> np.ndarray:
    """A seeded order whose every prefix is as class-balanced as the classes' sizes allow."""
    random = np.random.default_rng(seed)
    shuffled = random.permutation(len(codes))
    by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
    rank_in_class = np.arange(len(codes)) - np.searchsorted(codes[by_class], codes[by_class])
    return by_class[np.lexsort((random.random(len(codes)), rank_in_class))]
