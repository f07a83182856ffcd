"""Labelled pictures, sentences or sounds in a fixed order, whatever they were read from."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Protocol, Self, TypeVar

import numpy as np
from PIL import Image

from dcorlab.base.errors import InputError
from dcorlab.data import splits
from dcorlab.data._notes import plain
from dcorlab.data._wording import counted, some_of
from dcorlab.data.columns import UNLABELLED, Columns, LabelColumn

Modality = Literal["image", "text", "sound"]

MIN_SAMPLES = 4  # the unbiased estimator divides by n - 3
_FEWEST_UNSEEN = 20
_Content_co = TypeVar("_Content_co", covariant=True)
_PLURALS = {"image": "images", "text": "text", "sound": "sounds"}


class Source(Protocol[_Content_co]):
    """Pictures or sounds by position. It must pickle cheaply, since loader processes receive it."""

    def read(self, position: int) -> _Content_co:
        """An upright, 8-bit RGB image, or mono float32 values and their rate in Hz."""

    def version(self, position: int) -> str:
        """A string that changes whenever that content may have."""


@dataclass(frozen=True, eq=False)
class Ids(Sequence[str]):
    """Some of `source`, as text. Millions of row numbers then need no strings."""

    source: Any
    rows: np.ndarray

    @classmethod
    def counting(cls, count: int) -> Self:
        return cls(range(count), np.arange(count))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Ids(self.source, self.rows[index])
        return str(self.source[int(self.rows[index])])


@dataclass(frozen=True, eq=False, kw_only=True)
class Samples(Columns):
    ids: Sequence[str]
    held_out: np.ndarray  # [n] bool
    positions: np.ndarray  # [n] each sample's position in `source`, `texts` and `sounds`
    warnings: tuple[str, ...] = ()
    unreadable: tuple[str, ...] = ()  # ids of the samples that were left out
    layout: str = "built in"
    split_source: str = "built in"
    source: Source[Image.Image] | None = None
    texts: Sequence[str] | None = None
    sounds: Source[tuple[np.ndarray, int]] | None = None
    notes: Mapping[str, str] = field(default_factory=dict)  # the rest of `facts`
    groups: np.ndarray | None = None  # [n] codes from 0, equal for samples that are not independent
    seen: np.ndarray | None = None  # [n] bool: what a model was trained on

    @classmethod
    def of_rows(
        cls,
        name: str,
        ids: Sequence[str],
        labels: Mapping[str, LabelColumn],
        held_out: np.ndarray | None = None,
    ) -> Self:
        """Rows of embeddings, which hold no picture or sound. By default a random 20% is held out."""
        split_source = splits.SEEDED_SPLIT if held_out is None else "as given"
        if held_out is None:
            held_out = splits.seeded_split(_first_codes(len(ids), labels))
        labels = {name: column.without_placeholder(held_out) for name, column in labels.items()}
        samples = cls(name, labels, ids=ids, held_out=held_out, positions=np.arange(len(ids)))
        return replace(samples, layout="embeddings", split_source=split_source)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def modalities(self) -> tuple[Modality, ...]:
        """What each sample holds, the main one first. Rows of embeddings hold none."""
        held: dict[Modality, object] = {"image": self.source, "sound": self.sounds, "text": self.texts}
        return tuple(modality for modality, content in held.items() if content is not None)

    @property
    def heading(self) -> str:
        """What they are listed under in "What was read". Rows of embeddings have no name of their own."""
        return "samples" if self.layout == "embeddings" else self.name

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
        for name, values in self.quantities.items():
            digest.update(ascii(name).encode() + values.tobytes())
        return digest.hexdigest()[:32]

    @property
    def facts(self) -> dict[str, str]:
        """What was read, in words."""
        held_out = int(self.held_out.sum())
        facts = {
            "samples": f"{len(self):,} ({' with '.join(self.modalities) or 'rows of embeddings'})",
            "layout": self.layout,
            **super().facts,
            "split": f"{len(self) - held_out:,} to train on, {held_out:,} held out ({self.split_source})",
        }
        return facts | dict(self.notes)

    def group_codes(self, column: str) -> np.ndarray:
        """[n] int64 codes from 0, in the order of that column's values. It need not be a label column."""
        found = self.any_column(column)
        values = found.codes if isinstance(found, LabelColumn) else found
        is_blank = values == UNLABELLED if isinstance(found, LabelColumn) else np.isnan(values)
        if blank := [self.ids[at] for at in np.flatnonzero(is_blank).tolist()]:
            raise InputError(
                f"In {self.name}, {column!r} gives no group to {counted(len(blank), 'sample')}: "
                f"{some_of(blank)}. Fill in every cell."
            )
        if isinstance(found, LabelColumn) and all(map(str.isdecimal, found.classes)):
            ranks = np.array(found.classes, dtype=float).argsort(kind="stable").argsort()  # 2 before 10
            values = ranks[values]
        return np.unique(values, return_inverse=True)[1].astype(np.int64)

    @property
    def units(self) -> int:
        """How many of the samples are independent."""
        return len(self) if self.groups is None else int(self.groups.max()) + 1

    def strata(self, label: str | None = None) -> np.ndarray:
        """The [n] classes that a draw is even over. Without classes, all samples are in one."""
        name = self.default_label if label is None else self.column_name(label)
        if name is not None and name in self.labels:
            return self.labels[name].codes
        return _first_codes(len(self), self.labels if name is None and self.has_default_label else {})

    def select(self, indices: Sequence[int] | np.ndarray) -> Self:
        rows = np.asarray(indices, dtype=np.int64)
        return replace(
            self,
            ids=tuple(self.ids[row] for row in rows) if isinstance(self.ids, tuple) else Ids(self.ids, rows),
            labels={name: column.select(rows) for name, column in self.labels.items()},
            other_columns={name: column.select(rows) for name, column in self.other_columns.items()},
            quantities={name: values[rows] for name, values in self.quantities.items()},
            other_quantities={name: values[rows] for name, values in self.other_quantities.items()},
            held_out=self.held_out[rows],
            positions=self.positions[rows],
            groups=None if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1],
            seen=None if self.seen is None else self.seen[rows],
        )

    def noting(self, **facts: str) -> Self:
        return replace(self, notes={**self.notes, **facts})

    def split(self) -> tuple[Self, Self]:
        """The training and the held-out samples."""
        return self.select(np.flatnonzero(~self.held_out)), self.select(np.flatnonzero(self.held_out))

    def sample(self, count: int | None, seed: int, column: str | None = None) -> Self:
        """At most `count` samples to train on, evenly from every class of `column`, in the set's order."""
        if count is None or count >= len(self):
            return self
        return self.select(np.sort(splits.balanced_order(self.strata(column), seed)[:count]))

    def grouped_by(self, column: str | None, label: str | None = None) -> Self:
        """With the groups that `column` names. It stays a label only if it is the `label` too."""
        if column is None:
            return self
        samples, key = self, plain(column)
        if key in self.labels and key != (label or "").lower():
            labels = dict(self.labels)
            others = {**self.other_columns, key: labels.pop(key)}
            is_settled = self.has_default_label or len(labels) + len(self.quantities) == 1
            samples = replace(self, other_columns=others, labels=labels, has_default_label=is_settled)
        return samples.with_groups(self.group_codes(column), f"from {column!r}")

    def with_groups(self, groups: np.ndarray, origin: str) -> Self:
        """With these [n] groups, each on one side of the split."""
        groups = np.unique(groups, return_inverse=True)[1]
        sizes = np.bincount(groups)
        spread = f"{sizes.min():,} to {sizes.max():,}" if sizes.min() < sizes.max() else f"{sizes[0]:,}"
        samples = replace(self, groups=groups).noting(groups=f"{len(sizes):,} of {spread} samples, {origin}")
        shared = self.held_out & np.isin(groups, groups[~self.held_out])
        if not shared.any():
            return samples
        if self.has_seeded_split:
            return samples.split_again()
        finding = f"The split of {self.name} puts {counted(len(set(groups[shared])), 'group')} on both sides"
        if 2 * shared.sum() > self.held_out.sum():
            samples = samples.split_again()
        else:
            source = f"{self.split_source}, less the groups that are trained on"
            samples = replace(samples, held_out=self.held_out & ~shared, split_source=source)
        return replace(samples, warnings=(*self.warnings, f"{finding}. Held out: {samples.split_source}."))

    @property
    def has_seeded_split(self) -> bool:
        return self.split_source in (splits.SEEDED_SPLIT, splits.SEEDED_GROUP_SPLIT)

    def split_again(self) -> Self:
        """With a random 20% of these samples held out, or of their groups."""
        codes = _first_codes(len(self), self.labels)
        if self.groups is None:
            return replace(self, held_out=splits.seeded_split(codes), split_source=splits.SEEDED_SPLIT)
        held_out = splits.seeded_group_split(codes, self.groups)
        return replace(self, held_out=held_out, split_source=splits.SEEDED_GROUP_SPLIT)

    @property
    def is_unseen(self) -> np.ndarray:
        """[n] bool: no model was trained on the sample, or on another of its group."""
        if self.seen is None:
            return np.ones(len(self), dtype=bool)
        return ~(self.seen if self.groups is None else np.isin(self.groups, self.groups[self.seen]))

    def unseen_rows(self) -> np.ndarray:
        """The rows that are unseen or, if those are too few to measure anything, all rows."""
        rows = np.flatnonzero(self.is_unseen)
        return rows if len(rows) >= _FEWEST_UNSEEN else np.arange(len(self))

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


def _first_codes(count: int, labels: Mapping[str, LabelColumn]) -> np.ndarray:
    """The classes of the first column; all 0 if there is none."""
    return next(iter(labels.values())).codes if labels else np.zeros(count, dtype=np.int64)
