"""Run a table of either paper with its controls and seeds, and set our figures beside the published ones."""

import json
from collections.abc import Callable, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.base.folders import output_folder
from dcorlab.data.catalogue import BUILT_IN
from dcorlab.reproduce import _game_paper, _zhen_paper
from dcorlab.reproduce.study import SeededRun, Size
from dcorlab.reproduce.tables import as_figure, as_markdown, as_text, study_table, with_backbone_figures
from dcorlab.results import Table
from dcorlab.specs.base import Spec
from dcorlab.specs.kinds import parse_spec

STUDIES = _game_paper.STUDIES | _zhen_paper.STUDIES


def reproduce(
    name: str,
    out: str | PathLike[str],
    size: Size = "small",
    *,
    seeds: int = 3,
    data: str | PathLike[str] | None = None,
    changes: Mapping[str, Any] | None = None,
    finished_only: bool = False,
    cache: str | PathLike[str] | None = None,
    on_progress: Callable[[float, str], None] | None = None,
) -> Table:
    """Run the table `name` into `out`, and write it there as `NAME.md`, `.tex`, `.csv`, `.pdf` and `.png`.

    A second call resumes, and tables in one folder share their runs. `data` is the path of the dataset,
    and `changes` sets fields of every run. With `finished_only`, nothing is run.

    >>> reproduce("robustness-shapes", "tables", seeds=1).to_frame()
    """
    if name not in STUDIES:
        raise InputError(f"There is no table {name!r}.{did_you_mean(name, STUDIES)}")
    study, folder = STUDIES[name], Path(out).expanduser()
    if size not in study.plans:
        raise InputError(f"The table {name!r} has no size {size!r}. Choose {' or '.join(study.plans)}.")
    if seeds < 1:
        raise InputError(f"'seeds' must be at least 1, not {seeds}.")
    plan = study.plans[size]
    fields = {**(changes or {}), **({"dataset": fspath(data)} if data else {})}
    runs = {each.name: each for row in plan.rows for each in (row.run.model_from, row.run) if each}
    # Seed by seed, so that a stopped table is whole at its first seeds.
    jobs = {
        (each.name, seed): _spec(each, seed, fields, folder)
        for seed in range(seeds)
        for each in runs.values()
    }
    if "dataset" not in fields and any(spec.dataset_names()[0] not in BUILT_IN for spec in jobs.values()):
        raise InputError(
            f"At {size} size, {name!r} needs your copy of {plan.data}. Give its path with --data."
        )

    # Runs that are older than the data go again. Their checkpoints then tell whether it really changed.
    since = _last_change(Path(data).expanduser()) if data else 0.0
    summaries = {key: _summary(spec, _folder(folder, *key), since) for key, spec in jobs.items()}
    waiting = [] if finished_only else [key for key in jobs if summaries[key] is None]
    for number, key in enumerate(waiting):
        from dcorlab.jobs.local import run  # listing and tabulating need no torch

        def show(done: float, message: str, number: int = number) -> None:
            if on_progress:
                on_progress((number + done) / len(waiting), f"Run {number + 1} of {len(waiting)}: {message}")

        summaries[key] = run(
            jobs[key], _folder(folder, *key), cache=cache, on_progress=on_progress and show
        ).summary
    if not any(summaries.values()):
        raise InputError(f"{folder} holds no finished run of {name!r} with these settings.")

    finished = {each: [found for seed in range(seeds) if (found := summaries[each, seed])] for each in runs}
    table = study_table(
        study, size, finished, Path(fields["dataset"]).name if "dataset" in fields else plan.data
    )
    _save(table, name, folder)
    return table


def _save(table: Table, name: str, folder: Path) -> None:
    text, figure = as_text(table), as_figure(table)
    with output_folder(folder) as out:
        (out.draft / f"{name}.md").write_text(as_markdown(text), encoding="utf-8")
        for suffix, result in {".tex": text, ".csv": table, ".pdf": figure, ".png": figure}.items():
            result.save(out.draft / f"{name}{suffix}")
        out.adopt_if_all_exist()
        out.add()


def _folder(out: Path, run: str, seed: int) -> Path:
    return out / "runs" / run / f"seed-{seed}"


def _spec(run: SeededRun, seed: int, fields: Mapping[str, Any], out: Path) -> Spec:
    start = {"model": str(_folder(out, run.model_from.name, seed))} if run.model_from else {}
    return parse_spec({**run.spec, **fields, **start, "seed": seed})


def _last_change(data: Path) -> float:
    return max((path.stat().st_ctime for path in (data, *data.rglob("*")) if path.exists()), default=0.0)


def _summary(spec: Spec, folder: Path, since: float) -> Mapping[str, Any] | None:
    """The summary of `spec`, if it has run to its end in `folder`. The provenance is written last."""
    try:
        if (folder / "provenance.json").stat().st_ctime < since:
            return None
        ran = json.loads((folder / "provenance.json").read_bytes()).get("spec")
        summary = json.loads((folder / "summary.json").read_bytes())
        return with_backbone_figures(ran, summary) if ran and parse_spec(ran) == spec else None
    except (FileNotFoundError, json.JSONDecodeError):
        return None
