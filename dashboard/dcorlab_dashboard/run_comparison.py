"""Several jobs side by side, as results: what differs, and what came out."""

from collections.abc import Sequence
from typing import Any

from dcorlab.client import naming
from dcorlab.results import Bars, Cell, Result, Table, seeds, wording
from dcorlab.service.schemas import Job

_MOST_SETTINGS_IN_A_LABEL = 3
_MOST_SETTINGS_SIDE_BY_SIDE = 4


def as_runs(jobs: Sequence[Job]) -> list[seeds.Run]:
    return [job.as_run() for job in jobs]


def differing(jobs: Sequence[Job]) -> list[str]:
    """The preset comes first, since it accounts for many others."""
    names = dict.fromkeys(name for job in jobs for name in job.spec if name not in ("name", "tags"))
    varied = [name for name in names if any(job.spec.get(name) != jobs[0].spec.get(name) for job in jobs)]
    return sorted(varied, key=lambda name: (name != "preset", name == "seed"))


def labels(jobs: Sequence[Job]) -> list[str]:
    """A short, distinct label for each job: its name, or the first settings that tell the jobs apart."""
    if len({job.name for job in jobs} - {None}) == len(jobs):
        return [str(job.name) for job in jobs]
    telling = seeds.telling_apart([job.spec for job in jobs])[:_MOST_SETTINGS_IN_A_LABEL]
    texts = [
        wording.settings({name: job.spec.get(name) for name in telling}, job.model_names) for job in jobs
    ]
    return [
        text if text and texts.count(text) == 1 else f"{text} {job.id}".strip()
        for job, text in zip(jobs, texts, strict=True)
    ]


def overview(jobs: Sequence[Job]) -> dict[str, Result]:
    names = labels(jobs)
    results: dict[str, Result | None] = {
        "knn": _knn(jobs, names),
        "seeds": _seeds(jobs),
        "figures": _figures(jobs, names),
        "settings": _settings(jobs, names),
    }
    return with_names({key: result for key, result in results.items() if result}, jobs)


def with_names(results: dict[str, Result], jobs: Sequence[Job]) -> dict[str, Result]:
    return naming.in_results(results, {key: name for job in jobs for key, name in job.model_names.items()})


def _seeds(jobs: Sequence[Job]) -> Table | None:
    """The library's table of means, with a few settings side by side."""
    table = seeds.summarize(as_runs(jobs))
    if table is None:
        return None
    means = {
        (f"{setting} ({count} seed{'s' * (count != 1)})", figure): mean
        for setting, figure, count, mean in table.rows
    }
    settings, headings = (dict.fromkeys(side) for side in zip(*means, strict=True))
    if len(settings) <= _MOST_SETTINGS_SIDE_BY_SIDE:
        table.columns, table.named_ends = ["figure", *settings], True
        table.rows = [[figure, *(means.get((name, figure)) for name in settings)] for figure in headings]
    return table


def _knn(jobs: Sequence[Job], names: Sequence[str]) -> Table | None:
    caption = "Held-out accuracy on each label column."
    runs = seeds.by_setting(as_runs(jobs))
    if any(len(summaries) > 1 for summaries in runs.values()):
        caption += " Means over seeds, with Student's 95% interval where there are two or more."
    else:
        caption += " A small gap may be the seed alone."
        # Unfinished runs keep their place, and so each run keeps the colour of its curves.
        runs = {name: [job.summary or {}] for name, job in zip(names, jobs, strict=True)}
    accuracies: dict[tuple[str, str], list[float]] = {}
    for run, summaries in runs.items():
        for keys, value in (pair for summary in summaries for pair in wording.numbers(summary)):
            if len(keys) == 2 and keys[0] == "knn":
                accuracies.setdefault((keys[1], run), []).append(value)
    columns = dict.fromkeys(column for column, _ in accuracies)
    means = {key: seeds.mean(values, "knn") for key, values in accuracies.items()}
    table = Table(
        title="kNN accuracy",
        caption=caption,
        columns=["label column", "run", "accuracy"],
        rows=[[column, run or "all runs", means.get((column, run))] for run in runs for column in columns],
        bars=Bars(label="label column", value="accuracy", group="run"),
    )
    return table if columns else None


def _figures(jobs: Sequence[Job], names: Sequence[str]) -> Table | None:
    summaries = [wording.figures(job.summary or {}) for job in jobs]
    headings = dict.fromkeys(heading for summary in summaries for heading in summary)
    rows: dict[str, list[Cell]] = {heading: [each.get(heading) for each in summaries] for heading in headings}
    caption = "Each run's headline figures. Their intervals are on the run's own page."
    return _by_run("Results", caption, "figure", rows, names)


def _settings(jobs: Sequence[Job], names: Sequence[str]) -> Table | None:
    rows: dict[str, list[Cell]] = {
        wording.label(name): [wording.setting(job.spec.get(name)) for job in jobs] for name in differing(jobs)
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
