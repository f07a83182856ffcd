"""`dcorlab jobs export`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from dcorlab.cli.remote import Url, connect


def export(
    job_id: Annotated[str, typer.Argument(metavar="ID")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the files go.")],
    url: Url = None,
) -> None:
    """Write a job's matrices, tables and curves as CSV files that are safe to open in a spreadsheet."""
    from dcorlab.results.export import to_csv

    results = connect(url).results(job_id)
    out.mkdir(parents=True, exist_ok=True)
    for name, result in results.items():
        if result.type in ("matrix", "table", "curves"):
            file = out / (re.sub(r"[^\w-]", lambda found: f"%{ord(found[0]):02X}", name) + ".csv")
            file.write_bytes(to_csv(result))
            print(file)
