"""What a table of a paper is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Size = Literal["small", "full"]
# Each column's keys in a summary. A column whose name ends in % holds shares, shown in percent.
Columns = Mapping[str, tuple[str, ...]]

FACTORS = ("shape", "texture", "color", "count")


@dataclass(frozen=True)
class SeededRun:
    """A job, repeated for each seed. With `model_from`, it starts from that run's encoder."""

    name: str
    spec: Mapping[str, Any]
    model_from: "SeededRun | None" = None


@dataclass(frozen=True)
class Row:
    name: str
    run: SeededRun
    part: str = ""  # whose figures in the run's summary, such as its control's; by default its own


@dataclass(frozen=True)
class Plan:
    data: str
    cost: str  # for one seed
    rows: Sequence[Row]


@dataclass(frozen=True)
class Study:
    title: str
    source: str
    columns: Columns
    published: Mapping[str, Mapping[str, float]]
    plans: Mapping[str, Plan]  # by size


def preset_run(preset: str, variant: str = "", kind: str = "train", **changes: Any) -> SeededRun:
    return SeededRun("-".join(filter(None, (preset, variant))), {"kind": kind, "preset": preset, **changes})
