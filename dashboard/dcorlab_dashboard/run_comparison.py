"""Several jobs side by side, as results: what differs, and what came out."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dcorlab.client import naming
from dcorlab.results import Bars, Cell, Result, Table, seeds
from dcorlab.results.wording import figures
from dcorlab.service.schemas import Job

Named = Mapping[str, str]  # the names of trained models, by id

_NOT_SETTINGS = ("name", "tags")
_MOST_SETTINGS_IN_A_LABEL = 3
_MOST_SETTINGS_SIDE_BY_SIDE = 4
OVER_SEEDS = "Means over seeds, with Student's 95% interval where there are two or more."


def differing(jobs: Sequence[Job]) -> list[str]:
    """The preset comes first, since it accounts for many others."""
    names = dict.fromkeys(name for job in jobs for name in job.spec if name not in _NOT_SETTINGS)
    varied = [name for name in names if any(job.spec.get(name) != jobs[0].spec.get(name) for job in jobs)]
    return sorted(varied, key=lambda name: (name != "preset", name == "seed"))


def labels(jobs: Sequence[Job], named: Named) -> list[str]:
    """A short, distinct label for each job: its name, or the first settings that tell the jobs apart."""
    if len({job.name for job in jobs} - {None}) == len(jobs):
        return [str(job.name) for job in jobs]
    telling = _telling_apart(jobs, differing(jobs))[:_MOST_SETTINGS_IN_A_LABEL]
    texts = [_describe(job, telling, named) for job in jobs]
    return [
        text if text and texts.count(text) == 1 else f"{text} {job.id}".strip()
        for job, text in zip(jobs, texts, strict=True)
    ]


def overview(jobs: Sequence[Job], named: Named) -> dict[str, Result]:
    names = labels(jobs, named)
    results: dict[str, Result | None] = {
        "knn": _knn(jobs, names, named),
        "seeds": _seeds(jobs),
        "figures": _figures(jobs, names),
        "settings": _settings(jobs, names, named),
    }
    found = {key: result for key, result in results.items() if result}
    return naming.in_results(
        found, {key: name for job in jobs for key, name in naming.used_by(job, named).items()}
    )


def variants(jobs: Sequence[Job], named: Named, ignoring: Sequence[str] = ()) -> dict[str, list[Job]]:
    """The jobs that differ only in their seed, under what sets them apart from the rest."""
    settings = _telling_apart(jobs, [name for name in differing(jobs) if name not in ("seed", *ignoring)])
    return grouped(jobs, lambda job: _describe(job, settings, named))


def over_seeds(jobs: Sequence[Job], read: Callable[[Mapping[str, Any]], Any]) -> list[float | None]:
    """The mean of a figure of their summaries, and its interval. A seed that ran twice is one draw."""
    by_seed = {job.spec.get("seed"): read(job.summary) for job in jobs if job.summary}
    values = [value for value in by_seed.values() if isinstance(value, int | float)]
    return list(seeds.mean_interval(values)) if values else [None] * 3


def grouped(jobs: Sequence[Job], key: Callable[[Job], Any]) -> dict[Any, list[Job]]:
    groups: dict[Any, list[Job]] = {}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    return groups


def _seeds(jobs: Sequence[Job]) -> Table | None:
    """The library's table of means, with a few settings side by side."""
    table = seeds.summarize([(job.spec, job.summary) for job in jobs])
    if table is None:
        return None
    means = {
        (f"{setting} ({count} seed{'s' * (count != 1)})", figure): ends
        for setting, figure, count, *ends in table.rows
    }
    settings, headings = (dict.fromkeys(side) for side in zip(*means, strict=True))
    if len(settings) <= _MOST_SETTINGS_SIDE_BY_SIDE:
        table.columns = ["figure", *(f"{name}{end}" for name in settings for end in ("", " low", " high"))]
        table.rows = [
            [figure, *(end for name in settings for end in means.get((name, figure), [None] * 3))]
            for figure in headings
        ]
    return table


def _knn(jobs: Sequence[Job], names: Sequence[str], named: Named) -> Table | None:
    accuracies = [(job.summary or {}).get("knn", {}) for job in jobs]
    columns = {
        column: None for each in accuracies for column, value in each.items() if isinstance(value, float)
    }
    if not columns:
        return None
    caption = "Held-out accuracy on each label column."
    if len(settings := variants(jobs, named)) == len(jobs):
        # Unfinished runs keep their place, and so each run keeps the colour of its curves.
        return Table(
            title="kNN accuracy",
            caption=f"{caption} A small gap may be the seed alone.",
            columns=["label column", "run", "accuracy"],
            rows=[
                [c, name, each.get(c)] for name, each in zip(names, accuracies, strict=True) for c in columns
            ],
            bars=Bars(label="label column", value="accuracy", group="run"),
        )
    return Table(
        title="kNN accuracy",
        caption=f"{caption} {OVER_SEEDS}",
        columns=["setting", "label column", "accuracy", "low", "high"],
        rows=[
            [setting or "all runs", column, *over_seeds(runs, lambda s, c=column: s.get("knn", {}).get(c))]  # type: ignore[misc]
            for setting, runs in settings.items()
            for column in columns
        ],
        bars=Bars(label="setting", value="accuracy", low="low", high="high", group="label column"),
    )


def _figures(jobs: Sequence[Job], names: Sequence[str]) -> Table | None:
    summaries = [dict(figures(job.summary or {})) for job in jobs]
    headings = dict.fromkeys(heading for summary in summaries for heading in summary)
    rows: dict[str, list[Cell]] = {heading: [each.get(heading) for each in summaries] for heading in headings}
    caption = "Each run's headline figures. Their intervals are on the run's own page."
    return _by_run("Results", caption, "figure", rows, names)


def _settings(jobs: Sequence[Job], names: Sequence[str], named: Named) -> Table | None:
    rows: dict[str, list[Cell]] = {
        name: [naming.setting(job.spec.get(name), named) for job in jobs] for name in differing(jobs)
    }
    caption = "Everything that is not listed is the same in all runs."
    return _by_run("Settings that differ", caption, "setting", rows, names)


def _by_run(
    title: str, caption: str, what: str, rows: dict[str, list[Cell]], names: Sequence[str]
) -> Table | None:
    """A value for each row and run, turned whichever way needs fewer columns."""
    grid: list[list[Any]] = [[what, *names], *([name, *values] for name, values in rows.items())]
    if len(names) > max(len(rows), 3):
        grid = [list(line) for line in zip(*grid, strict=True)]
        grid[0][0] = "run"
    return Table(title=title, caption=caption, columns=grid[0], rows=grid[1:]) if rows else None


def _telling_apart(jobs: Sequence[Job], settings: Sequence[str]) -> list[str]:
    """Those of `settings` that each split the jobs further than the ones before."""

    def parts(names: Sequence[str]) -> int:
        return len({_describe(job, names, {}) for job in jobs})

    telling: list[str] = []
    for name in settings:
        if parts([*telling, name]) > parts(telling):
            telling.append(name)
    return telling


def _describe(job: Job, settings: Sequence[str], named: Named) -> str:
    return naming.settings({name: job.spec.get(name) for name in settings}, named)
