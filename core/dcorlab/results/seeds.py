"""Runs that differ only in their seed, as a mean with an interval."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from dcorlab.results import wording
from dcorlab.results.measurement import measured
from dcorlab.results.parts import Cell
from dcorlab.results.types import Table

# Fields that do not change what is measured.
_NOT_SETTINGS = ("seed", "name", "tags", "device", "loader_workers", "checkpoint_seconds")

Run = tuple[Mapping[str, Any], Mapping[str, Any] | None]  # a resolved spec, and its summary if it has one


def mean_interval(values: Sequence[float]) -> tuple[float, float | None, float | None]:
    """The mean, with Student's 95% interval where there are at least two values."""
    from scipy.special import stdtrit

    mean = fmean(values)
    if len(values) < 2:
        return mean, None, None
    reach = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / len(values) ** 0.5
    return mean, mean - reach, mean + reach


def summarize(runs: Sequence[Run]) -> Table | None:
    """Each headline figure over the seeds of each setting. None if no setting has two finished seeds."""
    by_setting: dict[str, dict[Any, dict[str, float]]] = {}
    finished = [(spec, summary) for spec, summary in runs if summary]
    names = _telling_apart([spec for spec, _ in finished])
    for spec, summary in finished:
        setting = ", ".join(f"{name} {spec.get(name)}" for name in names) or "all runs"
        # A seed that ran twice is still one draw.
        by_setting.setdefault(setting, {})[spec.get("seed")] = dict(wording.figures(summary))
    if all(len(seeds) < 2 for seeds in by_setting.values()):
        return None
    rows: list[list[Cell]] = []
    for setting, seeds in by_setting.items():
        for figure in dict.fromkeys(figure for figures in seeds.values() for figure in figures):
            values = [figures[figure] for figures in seeds.values() if figure in figures]
            is_fixed_count = all(isinstance(value, int) for value in values) and len(set(values)) == 1
            if not is_fixed_count:
                rows.append([setting, figure, len(values), measured(*mean_interval(values))])
    return Table(
        title="Mean over seeds",
        caption="The interval covers the choice of seed on these data, and is wide with few seeds. "
        "Each run's own intervals cover the choice of samples.",
        method={"interval": "95%, Student's t over seeds"},
        columns=["setting", "figure", "seeds", "mean"],
        rows=rows,
    )


def _telling_apart(specs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The fewest settings, the preset first, that separate the specs as well as all settings do."""

    def kinds(names: list[str]) -> int:
        return len({repr([spec.get(name) for name in names]) for spec in specs})

    telling: list[str] = []
    for name in dict.fromkeys(["kind", "preset", *(name for spec in specs for name in spec)]):
        if name not in _NOT_SETTINGS and kinds([*telling, name]) > kinds(telling):
            telling.append(name)
    return telling
