"""`dcorlab reproduce`: one of the papers' tables, ours beside theirs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dcorlab.base.errors import InputError
from dcorlab.cli.options import Home, cache_in


class Size(StrEnum):
    small = "small"
    full = "full"


def reproduce(
    name: Annotated[str | None, typer.Argument(help="The table. Leave it out to list them.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where it goes. Run again to resume.")
    ] = None,
    size: Annotated[Size, typer.Option(help="`small` fits a laptop; `full` is the paper's.")] = Size.small,
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Your copy of the dataset: a folder or an archive.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="How many seeds to run.")] = 3,
    finished_only: Annotated[
        bool, typer.Option("--finished-only", help="Run nothing, and tabulate the runs that are finished.")
    ] = False,
    home: Home = None,
) -> None:
    """Run one of the papers' tables with its controls and seeds, and write ours beside theirs."""
    from dcorlab import reproduce as library
    from dcorlab.cli import display
    from dcorlab.reproduce.tables import as_text

    if name is None:
        rows = [
            [key, study.title, *(f"{plan.data}; {plan.cost}" for plan in study.plans.values()), "–"][:4]
            for key, study in library.STUDIES.items()
        ]
        display.print_table(["name", "table", "small, for each seed", "full, for each seed"], rows)
        return
    if out is None:
        raise InputError("Say where the table goes, with --out DIR.")
    with display.progress_bar() as update:
        table = library.reproduce(
            name,
            out,
            size.value,
            seeds=seeds,
            data=data and data.expanduser().resolve(),
            finished_only=finished_only,
            cache=cache_in(home),
            on_progress=update,
        )
    shown = as_text(table)
    display.print_table(shown.columns, shown.rows)
    display.notes.print(f"The table is in {out / name}.md, .tex and .csv, and its figure in .pdf and .png")
