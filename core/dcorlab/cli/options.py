"""What several commands share: their options, the client, and the exit status."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from dcorlab.client import Client

_REQUIREMENT_FAILED = 3

MODEL_HELP = "A file of embeddings, a model's name or folder, or ARCHITECTURE=FILE for safetensors weights."

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Home = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", envvar="DCORLAB_HOME", help="Holds state and caches.", show_default="~/.dcorlab"
    ),
]
SpecFile = Annotated[
    Path, typer.Argument(metavar="SPEC", help="A YAML or JSON file, or - for standard input.")
]

Data = Annotated[
    str | None, typer.Option(metavar="DIR", help="A folder, an archive, a table of texts or a built-in set.")
]
SampleCount = Annotated[
    int | None, typer.Option(help="At most this many samples.", show_default="2000, or every row")
]
Exact = Annotated[bool, typer.Option("--exact", help="Use every pair, also past 20,000 rows.")]

Url = Annotated[
    str | None,
    typer.Option(
        "--url", envvar="DCORLAB_URL", help="The service's address.", show_default="http://127.0.0.1:8000"
    ),
]
JobId = Annotated[str, typer.Argument(metavar="ID")]
Force = Annotated[bool, typer.Option("--force", help="Even if jobs need it in order to finish or resume.")]


def cache_in(home: Path | None) -> Path | None:
    return home / "cache" if home else None


def connect(url: str | None) -> "Client":
    """The token comes from DCORLAB_TOKEN alone, since anyone on the machine can read a command line."""
    from dcorlab.client import Client

    return Client(url)


def exit_with_outcome(summaries: Iterable[Mapping[str, Any]], *, all_succeeded: bool = True) -> None:
    if not all_succeeded:
        raise typer.Exit(1)
    if any(summary.get("passed") is False for summary in summaries):
        raise typer.Exit(_REQUIREMENT_FAILED)
