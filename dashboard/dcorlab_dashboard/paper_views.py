"""Figure 4 and Tables 1, 2 and 4 of the adversarial-dependence paper, from the runs at hand."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from statistics import fmean
from typing import Any

from dcorlab.results import Cell, Curves, Result, Series, Table
from dcorlab.service.schemas import Job
from dcorlab_dashboard.run_comparison import OVER_SEEDS, Named, grouped, over_seeds, variants

_Summary = Mapping[str, Any]

# The (task, game) pairs that each table sets side by side.
_TABLES: dict[str, tuple[str, Callable[[str, str], bool]]] = {
    "table_1": (
        "Table 1: the baseline and the adversarial networks",
        lambda task, game: (
            task == "self-supervised" or (task == "classification" and game in ("none", "margin"))
        ),
    ),
    "table_2": (
        "Table 2: self-supervised methods",
        lambda task, game: task in ("self-supervised", "simclr", "vicreg"),
    ),
    "table_4": (
        "Table 4: the adversarial losses",
        lambda task, game: task == "classification" and game != "none",
    ),
}


def of(jobs: Sequence[Job], named: Named) -> dict[str, Result]:
    trained = [job for job in jobs if job.kind == "train" and job.summary]
    results: dict[str, Result] = {}
    if margins := _margin_figure([job for job in trained if job.spec["game"] == "margin"], named):
        results["figure_4"] = margins
    for name, (title, belongs) in _TABLES.items():
        if members := [job for job in trained if belongs(job.spec["task"], job.spec["game"])]:
            results[name] = _method_table(title, members, named, with_norm=name == "table_4")
    return results


def _method_table(title: str, jobs: Sequence[Job], named: Named, with_norm: bool) -> Table:
    readers: dict[str, Callable[[_Summary], Any]] = {
        column: partial(_percent, column) for job in jobs for column in (job.summary or {})["knn"]
    }
    readers["mean R²"] = itemgetter("mean_dcor_sq")
    if with_norm:
        readers["embedding norm"] = itemgetter("embedding_norm")
    rows: list[list[Cell]] = []
    for method, runs in grouped(jobs, lambda job: (job.summary or {})["method"]).items():
        # Only seeds are averaged: runs of one method that differ in anything else get rows of their own.
        for variant, seeds in variants(runs, named).items():
            means = [number for read in readers.values() for number in over_seeds(seeds, read)]
            count = len({job.spec["seed"] for job in seeds})
            rows.append([", ".join(filter(None, [method, variant])), count, *means])
    return Table(
        title=title,
        caption=f"kNN accuracy in percent, and the embedding's mean R². {OVER_SEEDS}",
        columns=["method", "seeds", *(f"{name}{end}" for name in readers for end in ("", " low", " high"))],
        rows=rows,
    )


def _margin_figure(jobs: Sequence[Job], named: Named) -> Curves | None:
    if len({job.spec["margin"] for job in jobs}) < 2:
        return None
    panels: dict[str, Callable[[_Summary], Any]] = {
        "kNN accuracy on the other columns": _other_accuracy,
        "mean R²": itemgetter("mean_dcor_sq"),
    }
    series = []
    for variant, runs in variants(jobs, named, ignoring=("margin",)).items():
        by_margin = dict(sorted(grouped(runs, lambda job: job.spec["margin"]).items()))
        for panel, read in panels.items():
            y, low, high = map(
                list, zip(*(over_seeds(seeds, read) for seeds in by_margin.values()), strict=True)
            )
            series.append(
                Series(name=variant or "margin", panel=panel, x=[*by_margin], y=y, low=low, high=high)
            )
    return Curves(
        title="Figure 4: the influence of the margin",
        caption="What the encoder keeps of the labels that it was not trained on, and how dependent its "
        f"dimensions stay. {OVER_SEEDS}",
        x_title="margin",
        series=series,
    )


def _percent(column: str, summary: _Summary) -> float | None:
    accuracy = summary["knn"].get(column)
    return None if accuracy is None else 100 * accuracy


def _other_accuracy(summary: _Summary) -> float | None:
    others = [
        value for column, value in summary["knn"].items() if column != summary["label"] and value is not None
    ]
    return fmean(others) if others else None
