"""The Python that fetches one result, prints it and saves it."""

from collections.abc import Sequence

from dcorlab.results import export
from dcorlab.results.types import ResultData


def python_for(
    url: str, job_id: str, name: str, result: ResultData, job_title: str = "", shown: Sequence[int | str] = ()
) -> str:
    """A script that runs as it stands. Every name in it is quoted, so none can become code.

    `shown` holds what is on the screen: the positions of a gallery's rows, or the ids of neighbours' queries.
    """
    lines = [
        "import dcorlab",
        "from dcorlab.client.report import named_results",
        "",
        f"client = dcorlab.Client({url!r})  # reads DCORLAB_TOKEN, if the service has one",
        f"result = named_results(client, {job_id!r})[{name!r}]",
    ]
    if shown and result.type == "gallery":
        lines.append(f"result.rows = [result.rows[at] for at in {list(shown)!r}]  # this page")
    if shown and result.type == "neighbors":
        lines.append("frame = result.to_frame()")
        lines.append(
            f"print(frame[frame['query'].isin({list(shown)!r})].to_string(index=False))  # this page"
        )
    else:
        lines.append("print(result)  # result.to_frame(intervals=True) is the same as a data frame")
    offered = [suffix for suffix in export.formats(result) if suffix in (".pdf", ".tex")]
    lines += [f"result.save({export.file_name(job_title or job_id, name, suffix)!r})" for suffix in offered]
    return "\n".join(lines) + "\n"
