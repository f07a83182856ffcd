"""Requirements on the figures of a diff's summary, such as `drop_in_recall>=0.9`."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from dcorlab.base.errors import InputError, did_you_mean

_TESTS = {">=": operator.ge, "<=": operator.le, "==": operator.eq, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(r"\s*([\w.]+)\s*(>=|<=|==|>|<)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")

# Each of these has the ends of its interval in the summary too, as `intervals.NAME.low` and `.high`.
_ESTIMATES = (
    "similarity",
    "cosine",
    "neighbors_kept",
    "drop_in_recall",
    "aligned_recall",
    "knn_change",
    "probe_change",
)
_FIGURES = (
    *_ESTIMATES,
    "changed_layers",
    "damaged_slices",
    "n",
    "k",
    "queries",
    *(f"intervals.{name}.{end}" for name in _ESTIMATES for end in ("low", "high")),
)


@dataclass(frozen=True)
class Requirement:
    figure: str  # a key of the summary, or a path of keys with dots between them
    test: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _FORM.fullmatch(text)):
            raise InputError(
                f"A requirement is a figure, a sign and a number, as in 'cosine>=0.99', not {text!r}."
            )
        if match[1] not in _FIGURES:
            raise InputError(f"There is no figure {match[1]!r} to require.{did_you_mean(match[1], _FIGURES)}")
        return cls(match[1], match[2], float(match[3]))

    def value_in(self, summary: Mapping[str, Any]) -> float | None:
        value: Any = summary
        for key in self.figure.split("."):
            value = None if value is None else value.get(key)
        return value

    def holds(self, summary: Mapping[str, Any]) -> bool:
        """A figure that could not be measured meets no requirement."""
        return (value := self.value_in(summary)) is not None and _TESTS[self.test](value, self.bound)

    def __str__(self) -> str:
        return f"{self.figure}{self.test}{self.bound:.15g}"
