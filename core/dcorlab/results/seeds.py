"""Runs that differ only in their seed, as a mean with an interval."""

import math
import re
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from dcorlab.results import wording
from dcorlab.results.measurement import Measurement
from dcorlab.results.parts import Cell
from dcorlab.results.showable import Table

Fields = Mapping[str, Any]
Run = tuple[Fields, Fields | None]  # a resolved spec, and its summary if it has one

# Fields that do not change what is measured.
_NOT_SETTINGS = ("name", "tags", "device", "loader_workers", "checkpoint_seconds")
# By the words of a figure's keys: those that may lie on either side of 0, and those that cannot pass 1.
_SIGNED = re.compile(r"gain|change|lead|adds|given|cosine|(?<!abs_)pearson|correlation")
_AT_MOST_ONE = re.compile(
    r"accuracy|knn|probe(?!_error)|recall|kept|share|fraction|similarity|shuffled|dcor|pearson|stability|edit|cosine"
    r"|given|correlation|(?<![^ ])[xy](?![^ ])"
)


def run_of(spec: Fields, summary: Fields | None, provenance: Fields | None) -> Run:
    """A folder may be edited between two runs, and those must then not pass for seeds of one setting."""
    return {**spec, "data_version": (provenance or {}).get("dataset_fingerprint", "")[:8]}, summary


def mean(values: Sequence[float], figure: str) -> Measurement | float:
    """The mean, with Student's 95% interval where there are two values or more.

    The interval is cut to what the figure can be, which its summary keys tell: "knn color" is a share.
    """
    from scipy.special import stdtrit

    centre = fmean(values)
    if len(values) < 2:
        return centre
    reach = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / len(values) ** 0.5
    highest = 1.0 if _AT_MOST_ONE.search(figure) and max(map(abs, values)) <= 1 else math.inf
    lowest = -highest if _SIGNED.search(figure) or min(values) < 0 else 0.0
    return Measurement(centre, max(centre - reach, lowest), min(centre + reach, highest))


def by_setting(runs: Sequence[Run], ignoring: Sequence[str] = ()) -> dict[str, list[Fields]]:
    """One summary for each seed, under the words for what sets its runs apart: "" if nothing does."""
    finished = [(spec, summary) for spec, summary in runs if summary]
    names = telling_apart([spec for spec, _ in finished], ("seed", *ignoring))
    found: dict[str, dict[str, Fields]] = {}
    for spec, summary in finished:
        # A seed that ran twice is still one draw.
        draw = repr([spec.get(name) for name in ("seed", *ignoring)])
        found.setdefault(wording.settings({name: spec.get(name) for name in names}), {})[draw] = summary
    return {setting: list(summaries.values()) for setting, summaries in found.items()}


def summarize(runs: Sequence[Run]) -> Table | None:
    """Each headline figure over the seeds of each setting. None if no setting has two finished seeds."""
    settings = by_setting(runs)
    if all(len(summaries) < 2 for summaries in settings.values()):
        return None
    rows: list[list[Cell]] = []
    for setting, summaries in settings.items():
        of_seeds = [dict(wording.numbers(summary)) for summary in summaries]
        for keys in dict.fromkeys(keys for numbers in of_seeds for keys in numbers):
            values = [numbers[keys] for numbers in of_seeds if keys in numbers]
            is_fixed_count = all(isinstance(value, int) for value in values) and len(set(values)) == 1
            if not is_fixed_count:
                heading = wording.figure_label(keys)
                rows.append([setting or "all runs", heading, len(values), mean(values, " ".join(keys))])
    return Table(
        title="Mean over seeds",
        caption="The interval covers the choice of seed on these data, and is wide with few seeds. "
        "Each run's own intervals cover the choice of samples.",
        method={"interval": "95%, Student's t over seeds, cut to the figure's range"},
        columns=["setting", "figure", "seeds", "mean"],
        rows=rows,
    )


def telling_apart(specs: Sequence[Fields], ignoring: Sequence[str] = ()) -> list[str]:
    """The fewest settings, the preset first, that separate the specs as well as all settings do."""

    def kinds(names: list[str]) -> int:
        return len({repr([spec.get(name) for name in names]) for spec in specs})

    fields = dict.fromkeys(["kind", "preset", *(name for spec in specs for name in spec)])
    telling: list[str] = []
    for name in sorted(fields, key=lambda name: name == "seed"):
        if name not in (*_NOT_SETTINGS, *ignoring) and kinds([*telling, name]) > kinds(telling):
            telling.append(name)
    return telling
