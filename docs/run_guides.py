"""Runs a guide's code. `python -m docs.run_guides PAGE...` writes what it prints into the page."""

import contextlib
import io
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import fill
from typing import Any

PAGES = sorted(Path(__file__).with_name("guides").glob("*.md"))
_WIDTH = 88
_BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


def shown_outputs(page: Path) -> list[str | None]:
    """The text that follows each block of code, if any does."""
    return [block[2] for block in _BLOCK.finditer(page.read_text(encoding="utf-8"))]


def run(page: Path, folder: Path) -> list[str]:
    """What each block prints, when all run in order in `folder`."""
    namespace: dict[str, Any] = {"__name__": "__main__"}
    outputs = []
    with contextlib.chdir(folder):
        for block in _BLOCK.finditer(page.read_text(encoding="utf-8")):
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(block[1], page.name, "exec"), namespace)
            outputs.append(printed.getvalue())
    return outputs


def refresh(page: Path) -> None:
    with TemporaryDirectory() as folder:
        outputs = iter(run(page.resolve(), Path(folder)))

    def with_output(block: re.Match[str]) -> str:
        # Sentences are folded to fit the page; the rows of a table, with their runs of spaces, are not.
        lines = (line if "  " in line else fill(line, _WIDTH) for line in next(outputs).splitlines())
        printed = "".join(f"{line}\n" for line in lines)
        return block[0] if block[2] is None else f"```python\n{block[1]}```\n\n```text\n{printed}```\n"

    page.write_text(_BLOCK.sub(with_output, page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        refresh(Path(name))
