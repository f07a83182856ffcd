"""Run a job, or a sweep of them, in this process with no service."""

import os
import re
import shutil
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from pydantic import Field
from pydantic_core import to_json

from dcorlab.base.errors import InputError
from dcorlab.base.folders import is_checkpoint, output_folder, read_object, result_files
from dcorlab.base.home import default_home
from dcorlab.base.progress import progress_bar, without_bars
from dcorlab.jobs.execute import execute, write_report
from dcorlab.jobs.local_folder import FolderHost, refuse_overlap
from dcorlab.jobs.local_host import LocalHost
from dcorlab.results import Cell, Report, Result, Table, seeds, wording
from dcorlab.specs.base import Spec
from dcorlab.specs.files import read_spec
from dcorlab.specs.kinds import parse_spec
from dcorlab.specs.sweep import differences, expand, is_sweep
from dcorlab.training.distributed import is_main_rank, launched_processes

OnProgress = Callable[[float, str], None]


class Sweep(Report):
    """The report of several jobs. `results["seeds"]` has the means of those that differ only in seed."""

    runs: dict[str, Report] = Field(exclude=True, description="Each job that succeeded, by its subfolder.")


def run(
    spec: Spec | Mapping[str, Any] | str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    cache: str | PathLike[str] | None = None,
    on_progress: OnProgress | None = None,
) -> Report:
    """Run any kind of job here, and return its report.

    Args:
        spec: A mapping of the kind's fields, a spec, or a YAML or JSON file. Datasets and models may be
            paths. A list in place of a value, or `seeds`, runs a sweep and returns a `Sweep`.
        out: The folder for the job's files: a new or empty one, or one that dcorlab wrote, whose result is
            replaced. A job that was stopped resumes when it is run there again.
            Without it the files last as long as the report does, and `report.save(folder)` keeps them.
        cache: The folder for features and downloads. The default is `cache` in `DCORLAB_HOME`.
        on_progress: Takes the share that is done and a message, in place of the progress bar.

    >>> report = dcorlab.run({"kind": "compare", "dataset": "photos/", "models": ["resnet18", "resnet50"]})
    >>> report.results["similarity"].save("similarity.pdf")
    """
    given = read_spec(Path(spec).expanduser()) if isinstance(spec, str | PathLike) else _paths_as_text(spec)
    sweeps = not isinstance(given, Spec) and is_sweep(given)
    specs = [given] if isinstance(given, Spec) else expand(given) if sweeps else [parse_spec(given)]
    cache_dir = Path(cache).expanduser() if cache else default_home() / "cache"
    with (
        ExitStack() as unless_finished,
        without_bars() if on_progress else ExitStack(),
        progress_bar(specs[0].kind) as bar,
    ):
        if out is None:
            folder = Path(mkdtemp(prefix="dcorlab-"))
            unless_finished.callback(shutil.rmtree, folder, ignore_errors=True)
        else:
            folder = Path(out).expanduser()
            for each in specs:
                refuse_overlap(folder, each)
        show = on_progress or (lambda done, message: bar(done))
        report = _sweep(specs, folder, cache_dir, show) if sweeps else _one(specs[0], folder, cache_dir, show)
        unless_finished.pop_all()
    if out is None:
        _remove_after(folder, report)
    return report


def _one(spec: Spec, folder: Path, cache: Path, on_progress: OnProgress) -> Report:
    cache.mkdir(parents=True, exist_ok=True)
    if not is_main_rank():
        return Report(results={}, summary=execute(spec, LocalHost(folder, cache, on_progress)), folder=folder)
    with output_folder(folder) as out:
        host = FolderHost(out, spec, cache, on_progress)
        execute(spec, host)
        host.finish()
    return Report.load(folder)


def _sweep(specs: list[Spec], folder: Path, cache: Path, on_progress: OnProgress) -> Sweep:
    settings = differences([spec.model_dump(mode="json") for spec in specs])
    jobs = {_subfolder(number, each): each for number, each in enumerate(settings, start=1)}
    if not is_main_rank():
        return _run_each(specs, jobs, folder, cache, on_progress)
    with output_folder(folder) as out:
        out.check_new_result(keep=jobs)
        for name in jobs:
            out.claim(name)
        sweep = _run_each(specs, jobs, folder, cache, on_progress)
        write_report(sweep, out.draft)
        (out.draft / "sweep.json").write_bytes(to_json(sweep.summary["runs"], indent=2))
        # A job that failed must not leave the result of an earlier sweep under its name.
        resumable = [name for name in jobs if any(map(is_checkpoint, result_files(folder / name)))]
        out.replace_result(keep=[*sweep.runs, *resumable])
    return sweep


def _subfolder(number: int, setting: Mapping[str, Any]) -> str:
    label = ",".join(f"{name}={value}" for name, value in setting.items())
    return re.sub(r"[^\w=,.-]", "_", f"{number:03}-{label}")[:60].rstrip("-")


def _run_each(
    specs: list[Spec], jobs: dict[str, dict[str, Any]], folder: Path, cache: Path, on_progress: OnProgress
) -> Sweep:
    """`jobs` has what sets each spec apart, by its subfolder."""
    index: list[dict[str, Any]] = []
    runs: dict[str, Report] = {}

    def show(done: float, message: str) -> None:
        on_progress((len(index) + done) / len(specs), f"Job {len(index) + 1} of {len(specs)}: {message}")

    for spec, (name, setting) in zip(specs, jobs.items(), strict=True):
        entry: dict[str, Any] = {"folder": name, "settings": setting, "summary": None, "error": None}
        try:
            runs[name] = _one(spec, folder / name, cache, show)
            entry["summary"] = runs[name].summary
        except (InputError, OSError) as error:
            # One diverging setting need not cost the others, but ranks cannot carry on out of step.
            if launched_processes() > 1:
                raise
            entry["error"] = str(error)
        index.append(entry)

    results: dict[str, Result] = {"runs": _overview(index)}
    ran = [
        seeds.run_of(
            spec.model_dump(mode="json"), entry["summary"], read_object(folder / name / "provenance.json")
        )
        for spec, entry, name in zip(specs, index, jobs, strict=True)
    ]
    if over_seeds := seeds.summarize(ran):
        results = {"seeds": over_seeds, **results}
    sweep = Sweep(results=results, summary={"runs": index}, runs=runs, folder=folder)
    sweep.warn(*(f"{entry['folder']} failed: {entry['error']}" for entry in index if entry["error"]))
    return sweep


def _overview(index: list[dict[str, Any]]) -> Table:
    figures = [wording.figures(entry["summary"] or {}) for entry in index]
    headings = list(dict.fromkeys(heading for of_run in figures for heading in of_run))
    rows: list[list[Cell]] = [
        [entry["folder"], *map(of_run.get, headings)] for entry, of_run in zip(index, figures, strict=True)
    ]
    return Table(title="Each run", columns=["run", *headings], rows=rows)


def _paths_as_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _paths_as_text(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_paths_as_text(each) for each in value]
    return os.fspath(value) if isinstance(value, PathLike) else value


class _Keeper:
    """Its folder is removed once nothing refers to it."""

    def __init__(self, folder: Path) -> None:
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)


def _remove_after(folder: Path, report: Report) -> None:
    """A gallery may outlive its report, and still needs its pictures."""
    keeper = _Keeper(folder)
    for each in [report, *(report.runs.values() if isinstance(report, Sweep) else ())]:
        for holder in [each, *each.results.values()]:
            weakref.finalize(holder, id, keeper)
