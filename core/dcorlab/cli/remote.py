"""Options of the commands that talk to a running service."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from dcorlab.client import Client

Url = Annotated[
    str | None,
    typer.Option(
        "--url", envvar="DCORLAB_URL", help="The service's address.", show_default="http://127.0.0.1:8000"
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Force = Annotated[bool, typer.Option("--force", help="Even if jobs need it in order to finish or resume.")]


def connect(url: str | None) -> "Client":
    """The token comes from DCORLAB_TOKEN alone, since anyone on the machine can read a command line."""
    from dcorlab.client import Client

    return Client(url)
