"""What a table of a paper is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Size = Literal["small", "full"]

FACTORS = ("shape", "texture", "color", "count")
GPU_HOURS, GPU_DAYS = "hours on a GPU", "days on several GPUs"


@dataclass(frozen=True)
class Run:
    """A job, repeated for each seed. With `model_from`, it starts from that run's encoder."""

    name: str
    spec: Mapping[str, Any]
    model_from: "Run | None" = None


@dataclass(frozen=True)
class Row:
    name: str
    run: Run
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
    # Each column's keys in a summary. A column whose name ends in % holds shares, shown in percent.
    columns: Mapping[str, tuple[str, ...]]
    published: Mapping[str, Mapping[str, float]]
    plans: Mapping[str, Plan]  # by size


def preset_run(preset: str, variant: str = "", kind: str = "train", **changes: Any) -> Run:
    return Run("-".join(filter(None, (preset, variant))), {"kind": kind, "preset": preset, **changes})
