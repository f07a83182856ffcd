"""`dcorlab diff`: a `diff` job in one line, as a gate for CI."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dcorlab.cli.local import run_fields
from dcorlab.cli.options import MODEL_HELP, Data, Exact, Home, SampleCount, exit_with_outcome

if TYPE_CHECKING:
    from dcorlab.results import Report

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#@$:]")


def diff(
    before: Annotated[str, typer.Argument(help=f"The old model. {MODEL_HELP}")],
    after: Annotated[str, typer.Argument(help="The new one.")],
    data: Data = None,
    require: Annotated[
        list[str] | None,
        typer.Option(metavar="FIGURE>=VALUE", help="Exit with 3 unless this holds. May be repeated."),
    ] = None,
    label: Annotated[str | None, typer.Option(help="The column to measure accuracy on.")] = None,
    slices: Annotated[
        list[str] | None, typer.Option("--slice", help="A column to look at value by value. May be repeated.")
    ] = None,
    groups: Annotated[
        str | None, typer.Option(help="The column that says which samples belong together.")
    ] = None,
    k: Annotated[int, typer.Option(help="How many neighbours a search returns.")] = 10,
    samples: SampleCount = None,
    exact: Exact = False,
    seed: int = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep results and the linear map here.")
    ] = None,
    home: Home = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a summary for a pull request.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Say what changed between two models, and whether the old search index can stay."""
    from dcorlab.cli import display

    given: dict[str, Any] = {"kind": "diff", "dataset": data, "models": [before, after], "k": k, "seed": seed}
    given |= {
        "require": require or [],
        "label": label,
        "slices": slices or [],
        "groups": groups,
        "exact": exact,
    }
    report = run_fields(given, samples, out, home)
    if as_json:
        display.print_json(report.summary)
    else:
        display.console.print(as_markdown(report) if markdown else str(report), soft_wrap=True)
    exit_with_outcome([report.summary])


def as_markdown(report: "Report") -> str:
    """The verdict and the figures. Names from the user's data stay plain text."""
    from dcorlab.results import Table, tables

    figures = report.results["figures"]
    assert isinstance(figures, Table)
    lines = [*report.summary["verdict"].splitlines(), *report.warnings]
    decision, *reasons = (_MARKUP.sub(r"\\\g<0>", line) for line in lines)
    rows = [["Figure", "Value (95% interval)"], ["---", "---"], *tables.shown(figures).rows]
    return "\n".join(
        [
            f"**{decision}**",
            "",
            *(f"- {line}" for line in reasons),
            "",
            *(f"| {' | '.join(row)} |" for row in rows),
        ]
    )
