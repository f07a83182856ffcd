"""The Python that fetches one result and draws it."""

from dcorlab.results import export
from dcorlab.results.types import Result


def python_for(url: str, job_id: str, name: str, result: Result, job_title: str = "") -> str:
    """A script that runs as it stands. Every name in it is quoted, so none can become code."""
    lines = [
        "import dcorlab",
        "",
        f"client = dcorlab.Client({url!r})  # reads DCORLAB_TOKEN, if the service has one",
        f"result = client.results({job_id!r})[{name!r}]",
        "print(result.to_frame(intervals=True))",
    ]
    offered: list[str] = [suffix for suffix in (".pdf", ".tex") if suffix in export.formats(result)]
    lines += [
        f"result.save({export.file_name(job_title or job_id, name, suffix)!r})"
        for suffix in offered or [".html"]
    ]
    return "\n".join(lines) + "\n"
