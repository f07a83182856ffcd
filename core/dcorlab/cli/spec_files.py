"""What the commands that take a spec share: its argument, and the exit status."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from dcorlab.cli.diff import REQUIREMENT_FAILED

SpecFile = Annotated[
    Path, typer.Argument(metavar="SPEC", help="A YAML or JSON file, or - for standard input.")
]


def exit_with_outcome(summaries: Iterable[Mapping[str, Any]], *, all_succeeded: bool) -> None:
    if not all_succeeded:
        raise typer.Exit(1)
    if any(summary.get("passed") is False for summary in summaries):
        raise typer.Exit(REQUIREMENT_FAILED)
