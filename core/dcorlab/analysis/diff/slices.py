"""Which slices of the samples lost more of their neighbours than the rest."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dcorlab.analysis.diff.means import Mean
from dcorlab.base.errors import InputError
from dcorlab.data.samples import LabelColumn
from dcorlab.results import Measurement

MAX_VALUES = 1000
_NEGLIGIBLE = 0.02
# A broken link between two neighbours counts against both, and a slice often holds both.
_BOTH_ENDS = 2


@dataclass(frozen=True)
class Slice:
    column: str
    value: str
    samples: int
    queries: int
    kept: Measurement | None = None
    gap: Measurement | None = None  # its neighbours kept, less those of all other samples

    @property
    def is_damaged(self) -> bool:
        return self.gap is not None and self.gap.high < 0 and self.gap.value < -_NEGLIGIBLE


def as_slices(name: str, column: LabelColumn | np.ndarray) -> LabelColumn:
    """A quantity is cut into quarters."""
    if not isinstance(column, LabelColumn):
        quarters = pd.qcut(column, 4, duplicates="drop")
        names = tuple(f"{part.left:g} to {part.right:g}" for part in quarters.categories)
        return LabelColumn(names, quarters.codes.astype(np.int64))
    if len(column.classes) > MAX_VALUES:
        raise InputError(
            f"The slice {name!r} has {len(column.classes):,} values; the limit is {MAX_VALUES:,}."
        )
    return column


def compare_slices(
    columns: Mapping[str, LabelColumn], queries: np.ndarray, kept: np.ndarray, groups: np.ndarray | None
) -> list[Slice]:
    """The most surely damaged first. The 95% intervals hold for all slices at once (Bonferroni)."""
    values = [
        (name, code) for name, column in columns.items() for code in np.unique(column.codes) if code >= 0
    ]
    level, units = 1 - 0.05 / max(1, len(values)), queries if groups is None else groups[queries]
    sizes = {name: np.bincount(column.codes + 1) for name, column in columns.items()}
    slices = []
    for name, code in values:
        inside = columns[name].codes[queries] == code
        found = Slice(name, columns[name].classes[code], int(sizes[name][code + 1]), int(inside.sum()))
        if inside.any() and not inside.all():
            own, rest = (Mean.of(kept[side], units[side]) for side in (inside, ~inside))
            # A few samples may agree by chance, so they are taken to vary as much as the rest, at least.
            variance = _BOTH_ENDS * max(own.variance, rest.variance * rest.units / own.units)
            gap = Mean(
                own.value - rest.value, variance + _BOTH_ENDS * rest.variance, min(own.units, rest.units)
            )
            own = replace(own, variance=variance)
            found = replace(found, kept=own.within(0, 1, level), gap=gap.within(-1, 1, level))
        slices.append(found)
    return sorted(slices, key=lambda each: (each.gap.high, each.gap.value) if each.gap else (2, 0))
