"""`dcorlab run`: jobs in this process, with none of the service's packages."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dcorlab.cli.options import AsJson, Home, SpecFile, cache_in, exit_with_outcome
from dcorlab.specs.files import read_spec

if TYPE_CHECKING:
    from dcorlab.results import Report


def run(
    spec: SpecFile,
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR", help="A new or empty folder, or one that dcorlab wrote. Run there again to resume."
        ),
    ],
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Run a job here, with no service. Datasets and models may be paths.

    A sweep gets a folder for each job. Exits 1 if a job fails, and 3 if a diff's requirement is not met.
    """
    from dcorlab.cli import display
    from dcorlab.jobs import local
    from dcorlab.specs.sweep import expand

    specs = expand(given := read_spec(spec))
    given = given if len(specs) > 1 else specs[0]
    cache = cache_in(home)
    if os.environ.get("RANK", "0") != "0":  # under torchrun, only the first process speaks
        local.run(given, out, cache=cache)
        return
    with display.progress_bar() as update:
        # Once the bar is up, so that log lines go above it.
        logging.basicConfig(format="%(levelname)s: %(message)s", force=True)
        report = local.run(given, out, cache=cache, on_progress=update)

    runs = list(report.runs.values()) if isinstance(report, local.Sweep) else [report]
    if as_json:
        display.print_json(report.summary["runs"] if isinstance(report, local.Sweep) else report.summary)
        for warning in dict.fromkeys(warning for each in [report, *runs] for warning in each.warnings):
            display.notes.print(f"Warning: {warning}")
    elif isinstance(report, local.Sweep):
        for folder, each in report.runs.items():
            print(f"{folder}\n{each}\n")
        for warning in report.warnings:
            display.notes.print(f"Warning: {warning}")
        display.print_over_seeds(report.results.get("seeds"))
    else:
        print(report)
    display.notes.print(f"The results are in {out}. `dcorlab export` makes figures and tables from them.")
    exit_with_outcome([each.summary for each in runs], all_succeeded=len(runs) == len(specs))


def run_fields(fields: dict[str, Any], samples: int | None, out: Path | None, home: Path | None) -> "Report":
    """The job that a command's options spell out. With no `samples`, the spec's own default holds."""
    from dcorlab.cli import display
    from dcorlab.specs.sweep import expand

    (spec,) = expand(fields if samples is None else fields | {"samples": samples})
    with display.progress_bar() as update:
        from dcorlab.jobs import local  # once the bar is up, since torch is slow to load

        return local.run(spec, out, cache=cache_in(home), on_progress=update)
