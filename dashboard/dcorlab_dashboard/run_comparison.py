"""Several jobs side by side, as results: what differs, what came out, and the paper's tables."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from dcorlab.results import Bars, Cell, Curves, Result, Series, Table
from dcorlab.results.wording import cell, figures
from dcorlab.service.schemas import Job

_NOT_SETTINGS = ("name", "tags")
_MOST_SETTINGS_IN_A_LABEL = 3
_SPREAD = "Means over seeds, ± their standard deviation; one seed shows no spread."

# The tables of the adversarial-dependence paper: the (task, game) pairs that each sets side by side.
_PAPER_TABLES: dict[str, tuple[str, Callable[[str, str], bool]]] = {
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


def differing(jobs: Sequence[Job]) -> list[str]:
    names = dict.fromkeys(name for job in jobs for name in job.spec if name not in _NOT_SETTINGS)
    return [name for name in names if any(job.spec.get(name) != jobs[0].spec.get(name) for job in jobs)]


def labels(jobs: Sequence[Job]) -> list[str]:
    """A short, distinct label for each job: its name, or the first settings that tell the jobs apart."""
    if len({job.name for job in jobs} - {None}) == len(jobs):
        return [str(job.name) for job in jobs]
    telling = _telling_apart(jobs, sorted(differing(jobs), key=lambda name: name != "preset"))
    texts = [_describe(job, telling[:_MOST_SETTINGS_IN_A_LABEL]) for job in jobs]
    return [
        text if texts.count(text) == 1 else f"{text} {job.id}".strip()
        for job, text in zip(jobs, texts, strict=True)
    ]


def overview(jobs: Sequence[Job]) -> dict[str, Result]:
    names = labels(jobs)
    results: dict[str, Result] = {}
    summaries = [dict(figures(job.summary or {})) for job in jobs]
    if headings := list(dict.fromkeys(heading for summary in summaries for heading in summary)):
        results["figures"] = Table(
            title="Results",
            caption="Each run's headline figures. Their intervals are on the run's own page.",
            columns=["run", *headings],
            rows=[
                [name, *map(summary.get, headings)] for name, summary in zip(names, summaries, strict=True)
            ],
        )
    knn: list[list[Cell]] = [
        [column, name, accuracy]
        for name, job in zip(names, jobs, strict=True)
        for column, accuracy in (job.summary or {}).get("knn", {}).items()
        if isinstance(accuracy, float)
    ]
    if knn:
        results["knn"] = Table(
            title="kNN accuracy",
            caption="Held-out accuracy on each label column. A small gap may be the seed alone.",
            columns=["label column", "run", "accuracy"],
            rows=knn,
            bars=Bars(label="label column", value="accuracy", group="run"),
        )
    results["settings"] = Table(
        title="Settings that differ",
        caption="Everything that is not listed is the same in all runs.",
        columns=["setting", *names],
        rows=[[name, *(_setting(job.spec.get(name)) for job in jobs)] for name in differing(jobs)],
    )
    return results


def paper_views(jobs: Sequence[Job]) -> dict[str, Result]:
    """Figure 4 and Tables 1, 2 and 4 of the adversarial-dependence paper, as far as these jobs fill them."""
    trained = [job for job in jobs if job.kind == "train" and job.summary]
    results: dict[str, Result] = {}
    if margins := _margin_figure([job for job in trained if job.spec["game"] == "margin"]):
        results["figure_4"] = margins
    for name, (title, belongs) in _PAPER_TABLES.items():
        if members := [job for job in trained if belongs(job.spec["task"], job.spec["game"])]:
            results[name] = _method_table(title, members, with_norm=name == "table_4")
    return results


def _method_table(title: str, jobs: Sequence[Job], with_norm: bool) -> Table:
    columns = list(dict.fromkeys(column for job in jobs for column in _summary(job)["knn"]))
    rows: list[list[Cell]] = []
    for method, runs in _grouped(jobs, lambda job: _summary(job)["method"]).items():
        # Only seeds are averaged: runs of one method that differ in anything else get rows of their own.
        for variant, seeds in _variants(runs, ignoring=()).items():
            summaries = [_summary(job) for job in seeds]
            row: list[Cell] = [", ".join(filter(None, [method, variant])), len(seeds)]
            row += [
                _spread([summary["knn"].get(column) for summary in summaries], 100, ".1f")
                for column in columns
            ]
            row.append(_spread([summary["mean_dcor_sq"] for summary in summaries], 1, ".3g"))
            row += [_spread([summary["embedding_norm"] for summary in summaries], 1, ".1f")] * with_norm
            rows.append(row)
    return Table(
        title=title,
        caption=f"kNN accuracy in percent, and the embedding's mean R². {_SPREAD}",
        columns=["method", "seeds", *columns, "mean R²", *["embedding norm"] * with_norm],
        rows=rows,
    )


def _margin_figure(jobs: Sequence[Job]) -> Curves | None:
    if len({job.spec["margin"] for job in jobs}) < 2:
        return None
    panels = {
        "kNN accuracy on the other columns": _other_accuracy,
        "mean R²": lambda summary: summary["mean_dcor_sq"],
    }
    series = []
    for variant, runs in _variants(jobs, ignoring=("margin",)).items():
        by_margin = sorted(_grouped(runs, lambda job: job.spec["margin"]).items())
        for panel, read in panels.items():
            values = [_known([read(_summary(job)) for job in seeds]) for _, seeds in by_margin]
            means = [fmean(seeds) if seeds else None for seeds in values]
            series.append(
                Series(name=variant or "margin", panel=panel, x=[margin for margin, _ in by_margin], y=means)
            )
    return Curves(
        title="Figure 4: the influence of the margin",
        caption="What the encoder keeps of the labels that it was not trained on, and how dependent its "
        "dimensions stay. Points are means over seeds; Table 4 has their spread.",
        x_title="margin",
        series=series,
    )


def _other_accuracy(summary: Mapping[str, Any]) -> float | None:
    others = _known([value for column, value in summary["knn"].items() if column != summary["label"]])
    return fmean(others) if others else None


def _variants(jobs: Sequence[Job], ignoring: Sequence[str]) -> dict[str, list[Job]]:
    settings = _telling_apart(jobs, [name for name in differing(jobs) if name not in ("seed", *ignoring)])
    return _grouped(jobs, lambda job: _describe(job, settings))


def _telling_apart(jobs: Sequence[Job], settings: Sequence[str]) -> list[str]:
    """Those of `settings` that each split the jobs further than the ones before."""
    telling: list[str] = []
    for name in settings:
        if len({_describe(job, [*telling, name]) for job in jobs}) > len(
            {_describe(job, telling) for job in jobs}
        ):
            telling.append(name)
    return telling


def _describe(job: Job, settings: Sequence[str]) -> str:
    return ", ".join(f"{name} {_setting(job.spec.get(name))}".removeprefix("preset ") for name in settings)


def _setting(value: Any) -> str:
    return repr(value) if isinstance(value, float) else cell(value)


def _grouped(jobs: Sequence[Job], key: Callable[[Job], Any]) -> dict[Any, list[Job]]:
    groups: dict[Any, list[Job]] = {}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    return groups


def _spread(values: Sequence[float | None], scale: float, style: str) -> str | None:
    scaled = [value * scale for value in _known(values)]
    if not scaled:
        return None
    return format(fmean(scaled), style) + (f" ± {stdev(scaled):{style}}" if len(scaled) > 1 else "")


def _known(values: Sequence[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _summary(job: Job) -> Mapping[str, Any]:
    return job.summary or {}
