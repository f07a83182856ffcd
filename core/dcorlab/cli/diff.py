"""`dcorlab diff`: a `diff` job in one line, as a gate for CI."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from dcorlab.results import Report

REQUIREMENT_FAILED = 3

_MODEL = "A file of embeddings, a model's name or folder, or ARCHITECTURE=FILE for safetensors weights."
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#@$:]")


def diff(
    before: Annotated[str, typer.Argument(help=f"The old model. {_MODEL}")],
    after: Annotated[str, typer.Argument(help="The new one.")],
    data: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="A folder, an archive, a table of texts or a built-in set."),
    ] = None,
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
    samples: Annotated[
        int | None, typer.Option(help="At most this many samples.", show_default="2000, or every row")
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Use every pair, also past 20,000 rows.")] = False,
    seed: int = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep results and the linear map here.")
    ] = None,
    home: Annotated[
        Path | None, typer.Option(metavar="DIR", envvar="DCORLAB_HOME", help="Holds the cache.")
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a summary for a pull request.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Say what changed between two models, and whether the old search index can stay."""
    from dcorlab.cli import display
    from dcorlab.specs.sweep import expand

    given: dict[str, Any] = {"kind": "diff", "dataset": data, "models": [before, after], "k": k, "seed": seed}
    given |= {
        "require": require or [],
        "label": label,
        "slices": slices or [],
        "groups": groups,
        "exact": exact,
    }
    (spec,) = expand(given | ({} if samples is None else {"samples": samples}))
    with TemporaryDirectory() as scratch, display.progress_bar() as update:
        from dcorlab.jobs.local import run

        report = run(
            spec, out or scratch, cache=home.expanduser() / "cache" if home else None, on_progress=update
        )
    if as_json:
        display.print_json(report.summary)
    else:
        display.console.print(as_markdown(report) if markdown else str(report), soft_wrap=True)
    if not report.summary["passed"]:
        raise typer.Exit(REQUIREMENT_FAILED)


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
