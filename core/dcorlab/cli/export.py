"""`dcorlab export` and `dcorlab jobs export`: the figures, tables and page that the dashboard offers."""

import re
from collections.abc import Callable, Iterator, Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dcorlab.base.folders import output_folder
from dcorlab.cli.options import JobId, Url, connect

if TYPE_CHECKING:
    from dcorlab.results import Result

Files = Iterator[tuple[str, bytes]]  # names and contents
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
    _write(out, _files(report.results, title, formats or list(Format), lambda: report.to_html(title)))


def export(job_id: JobId, out: Out, formats: Formats = None, url: Url = None) -> None:
    """Write a job's figures, tables and report. With no --format, only plain CSV files."""
    from dcorlab.client.report import build_report, named_results

    client = connect(url)
    job = client.job(job_id)
    if formats:
        _write(out, _files(named_results(client, job), job.title, formats, lambda: build_report(client, job)))
    else:
        _write(out, _plain_tables(client.results(job)))


def _plain_tables(results: Mapping[str, "Result"]) -> Files:
    from dcorlab.results.export import to_csv

    for name, result in results.items():
        if result.type in ("matrix", "table", "curves"):
            yield re.sub(r"[^\w-]", lambda found: f"%{ord(found[0]):02X}", name) + ".csv", to_csv(result)


def _files(
    results: Mapping[str, "Result"], title: str, formats: list[Format], page: Callable[[], str]
) -> Files:
    from dcorlab.results import export

    taken: set[str] = set()
    for number, (name, result) in enumerate(results.items(), start=1):
        # Names that differ only in punctuation or case would share a file.
        name = f"{name} {number}" if export.file_name(title, name, "").lower() in taken else name
        taken.add(export.file_name(title, name, "").lower())
        for suffix in export.formats(result):
            if suffix[1:] in formats:
                yield export.file_name(title, name, suffix), export.render(result, suffix)
    if "html" in formats:
        yield export.file_name(title, "report", ".html"), page().encode()


def _write(out: Path, files: Files) -> None:
    """All or none, and over no file of the user's."""
    with output_folder(out) as folder:
        for name, content in files:
            (folder.draft / name).write_bytes(content)
        for file in folder.add():
            print(file)
