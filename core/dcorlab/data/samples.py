"""Labelled pictures, sentences or sounds in a fixed order, whatever they were read from."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Protocol, Self, TypeVar

import numpy as np
from PIL import Image

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data._wording import counted, quoted, some_of

Modality = Literal["image", "text", "sound"]

UNLABELLED = -1
MIN_SAMPLES = 4  # the unbiased estimator divides by n - 3
_Content_co = TypeVar("_Content_co", covariant=True)
_PLURALS = {"image": "images", "text": "text", "sound": "sounds"}


class Source(Protocol[_Content_co]):
    """Pictures or sounds by position. It must pickle cheaply, since loader processes receive it."""

    def read(self, position: int) -> _Content_co:
        """An upright, 8-bit RGB image, or mono float32 values and their rate in Hz."""

    def version(self, position: int) -> str:
        """A string that changes whenever that content may have."""


@dataclass(frozen=True, eq=False)
class LabelColumn:
    classes: tuple[str, ...]
    codes: np.ndarray  # [n] int64 positions in `classes`, or UNLABELLED

    def class_of(self, index: int) -> str | None:
        return None if self.codes[index] == UNLABELLED else self.classes[self.codes[index]]

    def select(self, rows: np.ndarray) -> Self:
        return replace(self, codes=self.codes[rows])

    def describe(self) -> str:
        unlabelled = int(np.sum(self.codes == UNLABELLED))
        rest = f"; {unlabelled:,} unlabelled" if unlabelled else ""
        return f"{len(self.classes):,} class{'es' * (len(self.classes) != 1)}: {some_of(self.classes)}{rest}"


@dataclass(frozen=True, eq=False)
class Samples:
    name: str
    ids: tuple[str, ...]
    labels: Mapping[str, LabelColumn]  # the first column is the default
    held_out: np.ndarray  # [n] bool
    source: Source[Image.Image] | None
    positions: np.ndarray  # [n] each sample's position in `source`, `texts` and `sounds`
    warnings: tuple[str, ...] = ()
    unreadable: tuple[str, ...] = ()  # ids of the samples that were left out
    layout: str = "built in"
    split_source: str = "built in"
    texts: Sequence[str] | None = None
    sounds: Source[tuple[np.ndarray, int]] | None = None
    other_columns: Mapping[str, LabelColumn] = field(default_factory=dict)  # no labels, but may be groups
    notes: Mapping[str, str] = field(default_factory=dict)  # the reader's part of `facts`

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def modalities(self) -> tuple[Modality, ...]:
        """What each sample holds, the main one first. Rows of embeddings hold none."""
        held: dict[Modality, object] = {"image": self.source, "sound": self.sounds, "text": self.texts}
        return tuple(modality for modality, content in held.items() if content is not None)

    def image(self, index: int) -> Image.Image:
        if self.source is None:
            raise self._lacks("image")
        return self.source.read(int(self.positions[index]))

    def text(self, index: int) -> str:
        """The sentence or caption; empty for a picture that has none."""
        if self.texts is None:
            raise self._lacks("text")
        return self.texts[self.positions[index]]

    def sound(self, index: int) -> tuple[np.ndarray, int]:
        """Mono float32 values, and their rate in Hz."""
        if self.sounds is None:
            raise self._lacks("sound")
        return self.sounds.read(int(self.positions[index]))

    def content_fingerprint(self, modality: Modality) -> str:
        """Changes with what a model of that modality reads, but not with labels or the split.

        Samples that lack the modality are refused here, before any model runs.
        """
        if modality not in self.modalities:
            raise self._lacks(modality)
        if modality == "text" and (blank := [id for at, id in enumerate(self.ids) if not self.text(at)]):
            raise InputError(
                f"In {self.name}, there is no text for {counted(len(blank), 'sample')}: {some_of(blank)}. "
                "Fill in the table, or list them in the reading option 'ignore'."
            )
        digest = hashlib.sha256(modality.encode())
        for version in self._versions(modality):
            digest.update(version)
        return digest.hexdigest()[:32]

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the samples, their order, their labels or the split."""
        digest = hashlib.sha256(self.held_out.tobytes())
        for modality in self.modalities:
            for version in self._versions(modality):
                digest.update(version)
        for name, column in self.labels.items():
            digest.update(ascii((name, column.classes)).encode() + column.codes.tobytes())
        return digest.hexdigest()[:32]

    @property
    def facts(self) -> dict[str, str]:
        """What was read, in words."""
        held_out = int(self.held_out.sum())
        facts = {
            "samples": f"{len(self):,} ({' with '.join(self.modalities) or 'rows of embeddings'})",
            "layout": self.layout,
            **describe_columns(self.labels, self.other_columns),
            "split": f"{len(self) - held_out:,} to train on, {held_out:,} held out ({self.split_source})",
        }
        return facts | dict(self.notes)

    def group_codes(self, column: str) -> np.ndarray:
        """[n] int64 codes from 0, equal where that column is. It need not be a label column."""
        columns = {**self.other_columns, **self.labels}
        found = columns.get(column) or columns.get(" ".join(column.lower().split()))
        if found is None:
            hint = did_you_mean(column, columns)
            raise InputError(f"{self.name} has no column {column!r} to take groups from.{hint}")
        if blank := [self.ids[at] for at in np.flatnonzero(found.codes == UNLABELLED)]:
            raise InputError(
                f"In {self.name}, {column!r} gives no group to {counted(len(blank), 'sample')}: "
                f"{some_of(blank)}. Fill in every cell."
            )
        return np.unique(found.codes, return_inverse=True)[1].astype(np.int64)

    def column(self, name: str | None = None) -> LabelColumn:
        """The label column `name`, or the first one."""
        return self.labels[self.column_name(name)]

    def column_name(self, name: str | None = None) -> str:
        """The key in `labels` that a user's `name` means, or the first one."""
        if name and name.lower() in self.other_columns and name.lower() not in self.labels:
            raise InputError(
                f"In {self.name}, {name!r} is no label column until the reading option 'labels' names it."
            )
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
            labels={name: column.select(chosen) for name, column in self.labels.items()},
            other_columns={name: column.select(chosen) for name, column in self.other_columns.items()},
            held_out=self.held_out[chosen],
            positions=self.positions[chosen],
        )

    def split(self) -> tuple[Self, Self]:
        """The training and the held-out samples."""
        return self.select(np.flatnonzero(~self.held_out)), self.select(np.flatnonzero(self.held_out))

    def sample(self, count: int | None, seed: int, column: str | None = None) -> Self:
        """At most `count` samples, drawn evenly from the classes of `column`, in the set's own order."""
        if count is None or count >= len(self):
            return self
        codes = self.column(column).codes if self.labels else np.zeros(len(self), dtype=np.int64)
        return self.select(np.sort(balanced_order(codes, seed)[:count]))

    def _versions(self, modality: Modality) -> Iterator[bytes]:
        files = {"image": self.source, "sound": self.sounds}.get(modality)
        for index, (sample, position) in enumerate(zip(self.ids, self.positions.tolist(), strict=True)):
            yield ascii((sample, files.version(position) if files else self.text(index))).encode()

    def _lacks(self, modality: Modality) -> InputError:
        if not self.modalities:
            return InputError(f"These embeddings came without {_PLURALS[modality]}. Name a 'dataset'.")
        held = " and ".join(_PLURALS[each] for each in self.modalities)
        advice = " Add a table with a 'text' column." if modality == "text" else ""
        return InputError(f"{self.name} holds {held}, not {_PLURALS[modality]}.{advice}")


def describe_columns(labels: Mapping[str, LabelColumn], others: Mapping[str, LabelColumn]) -> dict[str, str]:
    described = [f"{quoted(name)} ({column.describe()})" for name, column in list(labels.items())[:10]]
    rest = f" and {len(labels) - 10:,} more" if len(labels) > 10 else ""
    facts = {"labels": ", ".join(described) + rest or "none"}
    return facts | ({"other columns": some_of(list(others), 10)} if others else {})


def balanced_order(codes: np.ndarray, seed: int) -> np.ndarray:
    """A seeded order whose every prefix is as class-balanced as the classes' sizes allow."""
    random = np.random.default_rng(seed)
    shuffled = random.permutation(len(codes))
    by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
    rank_in_class = np.arange(len(codes)) - np.searchsorted(codes[by_class], codes[by_class])
    return by_class[np.lexsort((random.random(len(codes)), rank_in_class))]
