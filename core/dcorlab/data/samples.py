"""Labelled pictures, sentences or sounds in a fixed order, whatever they were read from."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Protocol, Self, TypeVar

import numpy as np
from PIL import Image

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data import splits
from dcorlab.data._wording import counted, quoted, some_of

Modality = Literal["image", "text", "sound"]

UNLABELLED = -1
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
class LabelColumn:
    classes: tuple[str, ...]
    codes: np.ndarray  # [n] int64 positions in `classes`, or UNLABELLED

    def class_of(self, index: int) -> str | None:
        return None if self.codes[index] == UNLABELLED else self.classes[self.codes[index]]

    def select(self, rows: np.ndarray) -> Self:
        return replace(self, codes=self.codes[rows])

    def without_placeholder(self, held_out: np.ndarray) -> Self:
        """Where the class -1 is found among held-out samples alone, it marks a hidden label."""
        code = self.classes.index("-1") if "-1" in self.classes else None
        if code is None or (self.codes[~held_out] == code).any():
            return self
        codes = np.where(self.codes == code, UNLABELLED, self.codes - (self.codes > code))
        return replace(self, classes=self.classes[:code] + self.classes[code + 1 :], codes=codes)

    def describe(self) -> str:
        unlabelled = int(np.sum(self.codes == UNLABELLED))
        rest = f"; {unlabelled:,} unlabelled" if unlabelled else ""
        return f"{len(self.classes):,} class{'es' * (len(self.classes) != 1)}: {some_of(self.classes)}{rest}"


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


@dataclass(frozen=True, eq=False)
class Samples:
    name: str
    ids: Sequence[str]
    labels: Mapping[str, LabelColumn]  # columns of classes; the first is the default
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
    notes: Mapping[str, str] = field(default_factory=dict)  # the rest of `facts`
    quantities: Mapping[str, np.ndarray] = field(default_factory=dict)  # [n] floats; NaN is unlabelled
    other_quantities: Mapping[str, np.ndarray] = field(default_factory=dict)  # these are no labels
    unsettled: Mapping[str, str] = field(default_factory=dict)  # why a column cannot be a label yet
    has_default_label: bool = True  # false if the label must be named
    default_label: str | None = None  # where that is not the first column
    groups: np.ndarray | None = None  # [n] codes from 0, equal for samples that are not independent
    seen: np.ndarray | None = None  # [n] bool: what a model was trained on

    @classmethod
    def of_rows(
        cls,
        name: str,
        ids: Sequence[str],
        labels: Mapping[str, LabelColumn],
        held_out: np.ndarray | None = None,
        split_source: str = "as given",
    ) -> Self:
        """Rows of embeddings, which hold no picture or sound. By default a random 20% is held out."""
        if held_out is None:
            held_out, split_source = splits.seeded_split(class_codes(len(ids), labels)), splits.SEEDED_SPLIT
        labels = {name: column.without_placeholder(held_out) for name, column in labels.items()}
        positions = np.arange(len(ids))
        return cls(
            name, ids, labels, held_out, None, positions, layout="embeddings", split_source=split_source
        )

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
            **describe_columns(self.labels, self.other_columns),
            **({"quantities": some_of(list(self.quantities), 10)} if self.quantities else {}),
            "split": f"{len(self) - held_out:,} to train on, {held_out:,} held out ({self.split_source})",
        }
        return facts | dict(self.notes)

    def any_column(self, name: str) -> LabelColumn | np.ndarray:
        """The classes or the quantity of a column, which need not be a label."""
        columns: dict[str, LabelColumn | np.ndarray] = {**self.labels, **self.other_columns}
        columns |= {**self.quantities, **self.other_quantities}
        if (key := name if name in columns else " ".join(name.lower().split())) not in columns:
            raise InputError(f"{self.name} has no column {name!r}.{did_you_mean(name, columns)}")
        return columns[key]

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
            values = (
                np.array(found.classes, dtype=float).argsort(kind="stable").argsort()[values]
            )  # 2 before 10
        return np.unique(values, return_inverse=True)[1].astype(np.int64)

    @property
    def units(self) -> int:
        """How many of the samples are independent."""
        return len(self) if self.groups is None else int(self.groups.max()) + 1

    def target(self, name: str | None = None) -> LabelColumn | np.ndarray:
        """The classes or the quantity of the label column `name`, or of the default one."""
        name = self.column_name(name)
        return self.labels[name] if name in self.labels else self.quantities[name]

    def column(self, name: str | None = None) -> LabelColumn:
        """As `target`, where it must be classes."""
        if not isinstance(target := self.target(name), LabelColumn):
            raise InputError(
                f"In {self.name}, {self.column_name(name)!r} holds measurements, and here the labels must be "
                "classes. Name another 'label', or cut it into ranges."
            )
        return target

    def column_name(self, name: str | None = None) -> str:
        """The key in `labels` or `quantities` that a user's `name` means, or the default one."""
        known = [*self.labels, *self.quantities, *self.unsettled]
        if name is not None and name not in known:
            name = name.lower()  # tables' column names are kept in lower case
        if name in self.other_columns and name not in known:
            raise InputError(
                f"In {self.name}, {name!r} is no label column until the reading option 'labels' names it."
            )
        if not known:
            advice = "Use class folders or add a label table" if self.modalities else "Add a label column"
            raise InputError(f"{self.name} has no labels. {advice}.")
        if name is None and not self.has_default_label:
            raise InputError(
                f"{self.name} has the columns {some_of(known, 10)}. "
                "Say which to use in 'label', or in the reading option 'labels'."
            )
        if name is None:
            name = self.default_label if self.default_label in known else known[0]
        if name not in known:
            raise InputError(f"{self.name} has no label column {name!r}.{did_you_mean(name, known)}")
        if name in self.unsettled:
            raise InputError(self.unsettled[name])
        return name

    def strata(self, label: str | None = None) -> np.ndarray:
        """The [n] classes that a draw is even over. Without classes, all samples are in one."""
        name = self.default_label if label is None else self.column_name(label)
        if name is not None and name in self.labels:
            return self.labels[name].codes
        return class_codes(len(self), self.labels if name is None and self.has_default_label else {})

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
        samples, key = self, " ".join(column.lower().split())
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
        codes = class_codes(len(self), self.labels)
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


def describe_columns(labels: Mapping[str, LabelColumn], others: Mapping[str, LabelColumn]) -> dict[str, str]:
    described = [f"{quoted(name)} ({column.describe()})" for name, column in list(labels.items())[:10]]
    rest = f" and {len(labels) - 10:,} more" if len(labels) > 10 else ""
    facts = {"labels": ", ".join(described) + rest or "none"}
    return facts | ({"other columns": some_of(list(others), 10)} if others else {})


def class_codes(count: int, labels: Mapping[str, LabelColumn]) -> np.ndarray:
    """The classes of the first column; all 0 if there is none."""
    return next(iter(labels.values())).codes if labels else np.zeros(count, dtype=np.int64)
