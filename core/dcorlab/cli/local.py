"""`dcorlab run`: jobs in this process, with none of the service's packages."""

import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from dcorlab.cli.remote import AsJson
from dcorlab.cli.spec_files import SpecFile
from dcorlab.specs.files import read_spec


def run(
    spec: SpecFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where results go. Run again to resume.")],
    home: Annotated[
        Path | None, typer.Option(metavar="DIR", envvar="DCORLAB_HOME", help="Holds the cache.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a job here. Datasets and models may be paths; a sweep gets a folder for each job."""
    from dcorlab.cli import display
    from dcorlab.jobs import local
    from dcorlab.results import Table, Text, tables
    from dcorlab.specs.sweep import expand

    specs = expand(given := read_spec(spec))
    given = given if len(specs) > 1 else specs[0]
    cache = home.expanduser() / "cache" if home else None
    if os.environ.get("RANK", "0") != "0":  # under torchrun, only the first process speaks
        local.run(given, out, cache=cache)
        return
    with display.progress_bar() as update:
        logging.basicConfig(
            format="%(levelname)s: %(message)s", force=True
        )  # above the bar, now that it is up
        report = local.run(given, out, cache=cache, on_progress=update)

    runs = report.runs if isinstance(report, local.Sweep) else {"": report}
    for folder, each in runs.items():
        for said in each.results.values():
            if isinstance(said, Text):
                display.notes.print(
                    f"{folder}{': ' * bool(folder)}{'Warning: ' * (said.level == 'warning')}{said.text}"
                )
    if not isinstance(report, local.Sweep):
        (display.print_json if as_json else display.print_fields)(report.summary)
        display.notes.print(f"Results are in {out / 'results.json'}")
        return

    index = report.summary["runs"]
    if as_json:
        display.print_json(index)
    else:
        for entry in index:
            display.print_fields({"job": entry["folder"], **(entry["summary"] or {"error": entry["error"]})})
        if isinstance(over_seeds := report.results.get("seeds"), Table):
            display.console.print(f"\n{over_seeds.title}, with 95% intervals")
            display.print_table(*tables.shown(over_seeds)[:2])
    display.notes.print(f"The summaries are in {out / 'sweep.json'}")
    if any(entry["error"] for entry in index):
        raise typer.Exit(1)
