"""What is known of samples beside their content: classes and quantities, and which of them are labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data._notes import plain
from dcorlab.data._wording import quoted, some_of

UNLABELLED = -1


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
class Columns:
    name: str  # of the dataset or file
    labels: Mapping[str, LabelColumn] = field(default_factory=dict)  # columns of classes
    quantities: Mapping[str, np.ndarray] = field(default_factory=dict)  # [n] floats; NaN is unlabelled
    unsettled: Mapping[str, str] = field(default_factory=dict)  # why a column cannot be a label yet
    other_columns: Mapping[str, LabelColumn] = field(default_factory=dict)  # no labels, but may be groups
    other_quantities: Mapping[str, np.ndarray] = field(default_factory=dict)  # these are no labels
    has_default_label: bool = True  # false if the label must be named
    default_label: str | None = None  # where that is not the first column

    @property
    def titles(self) -> list[str]:
        """Of the columns that a label may come from."""
        return [*self.labels, *self.quantities, *self.unsettled]

    @property
    def facts(self) -> dict[str, str]:
        described = [f"{quoted(name)} ({each.describe()})" for name, each in list(self.labels.items())[:10]]
        rest = f" and {len(self.labels) - 10:,} more" if len(self.labels) > 10 else ""
        others = {"other columns": self.other_columns, "quantities": self.quantities}
        facts = {topic: some_of(list(columns), 10) for topic, columns in others.items() if columns}
        return {"labels": ", ".join(described) + rest or "none"} | facts

    def with_default(self, title: str | None) -> Self:
        """With that column as the default label, which comes first, or with none."""
        labels = dict(sorted(self.labels.items(), key=lambda item: item[0] != title))
        return replace(self, labels=labels, default_label=title, has_default_label=title is not None)

    def any_column(self, name: str) -> LabelColumn | np.ndarray:
        """The classes or the quantity of a column, which need not be a label."""
        columns: dict[str, LabelColumn | np.ndarray] = {**self.labels, **self.other_columns}
        columns |= {**self.quantities, **self.other_quantities}
        if (key := name if name in columns else plain(name)) not in columns:
            raise InputError(f"{self.name} has no column {name!r}.{did_you_mean(name, columns)}")
        return columns[key]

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
        known = self.titles
        if name is not None and name not in known:
            name = name.lower()  # tables' column names are kept in lower case
        if name in self.other_columns and name not in known:
            raise InputError(
                f"In {self.name}, {name!r} is no label column until the reading option 'labels' names it."
            )
        if not known:
            raise InputError(f"{self.name} has no labels. Use class folders, or add a column of labels.")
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
