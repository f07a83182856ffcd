"""`dcorlab export` and `dcorlab jobs export`: the figures, tables and page that the dashboard offers."""

import re
from collections.abc import Callable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dcorlab.cli.remote import Url, connect

if TYPE_CHECKING:
    from dcorlab.results import Result

Format = StrEnum("Format", "pdf svg png csv tex html")
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where the files go.")]
Formats = Annotated[
    list[Format] | None,
    typer.Option("--format", help="Repeat it for several. html is one page of all results."),
]


def export_folder(
    folder: Annotated[Path, typer.Argument(metavar="RUN", help="A folder that `dcorlab run` wrote.")],
    out: Out,
    formats: Formats = None,
) -> None:
    """Write a run's figures, tables and report. By default, in every format."""
    from dcorlab.results import Report

    report, title = Report.load(folder), folder.resolve().name
    _write(report.results, title, out, formats or list(Format), lambda: report.to_html(title))


def export(
    job_id: Annotated[str, typer.Argument(metavar="ID")], out: Out, formats: Formats = None, url: Url = None
) -> None:
    """Write a job's figures, tables and report. With no --format, only plain CSV files."""
    from dcorlab.client.report import build_report, job_title
    from dcorlab.results.export import to_csv

    client = connect(url)
    results = client.results(job := client.job(job_id))
    if formats:
        _write(results, job_title(job), out, formats, lambda: build_report(client, job))
        return
    for name, result in results.items():
        if result.type in ("matrix", "table", "curves"):
            _save(
                out / (re.sub(r"[^\w-]", lambda found: f"%{ord(found[0]):02X}", name) + ".csv"),
                to_csv(result),
            )


def _write(
    results: Mapping[str, "Result"], title: str, out: Path, formats: list[Format], page: Callable[[], str]
) -> None:
    from dcorlab.results import export

    taken: set[str] = set()
    for number, (name, result) in enumerate(results.items(), start=1):
        # Names that differ only in punctuation or case would share a file.
        name = f"{name} {number}" if export.file_name(title, name, "").lower() in taken else name
        taken.add(export.file_name(title, name, "").lower())
        for suffix in export.formats(result):
            if suffix[1:] in formats:
                _save(out / export.file_name(title, name, suffix), export.render(result, suffix))
    if "html" in formats:
        _save(out / export.file_name(title, "report", ".html"), page().encode())


def _save(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    print(file)
