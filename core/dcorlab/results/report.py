"""All that one analysis found, whether a function or a job made it."""

import shutil
from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field
from pydantic_core import from_json, to_json

from dcorlab.base.errors import InputError
from dcorlab.base.folders import output_folder, result_files
from dcorlab.results import page, plain_text
from dcorlab.results.showable import Result, Table, Text
from dcorlab.results.stored import RESULTS
from dcorlab.results.types import attach_files


class Report(BaseModel):
    """`results` by name, in reading order, and a `summary` of headline figures for scripts.

    Examples:
        >>> report.summary["n"]
        >>> report.results["similarity"].save("similarity.pdf")
        >>> report.save("my-comparison")
    """

    results: dict[str, Result]
    summary: dict[str, Any]
    files: dict[str, bytes] = Field(
        default_factory=dict, repr=False, exclude=True, description="What the results refer to, by path."
    )
    folder: Path | None = Field(None, repr=False, exclude=True, description="Where a job left its files.")

    def model_post_init(self, context: Any) -> None:
        attach_files(self.results, partial(_read, self.files, self.folder))

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        """The report that `save`, `dcorlab run` or `dcorlab jobs download` left in `folder`."""
        folder = Path(folder).expanduser()
        if not (folder / "results.json").is_file():
            raise InputError(f"{folder} has no results.json. Name the folder of a job that has succeeded.")
        results = RESULTS.validate_json((folder / "results.json").read_bytes())
        return cls(results=results, summary=from_json((folder / "summary.json").read_bytes()), folder=folder)

    @property
    def warnings(self) -> list[str]:
        shown = self.results.get("warnings")
        return shown.text.splitlines() if isinstance(shown, Text) else []

    def warn(self, *messages: str) -> None:
        """Add to the warnings that stand above the results. Each is shown once."""
        if messages:
            text = "\n".join(dict.fromkeys([*messages, *self.warnings]))
            others = {name: result for name, result in self.results.items() if name != "warnings"}
            self.results = {"warnings": Text(title="Warnings", text=text, level="warning"), **others}

    def describe(self, name: str, facts: Mapping[str, str]) -> None:
        """Add to `results["inputs"]`, which says how each dataset, file and model was read."""
        table = self.results.pop("inputs", None)
        known = {(row[0], row[1]): row[2] for row in table.rows} if isinstance(table, Table) else {}
        known |= {(name, fact): value for fact, value in facts.items()}
        order = list(dict.fromkeys(owner for owner, _ in known))
        rows = sorted(([*key, value] for key, value in known.items()), key=lambda row: order.index(row[0]))
        self.results["inputs"] = Table(
            title="What was read", section="Inputs", columns=["input", "fact", "value"], rows=rows
        )

    def contents(self) -> dict[str, bytes]:
        """Its files by path, with `summary.json` and `results.json`. Not those that lie in `folder`."""
        summary = to_json(self.summary, indent=2, inf_nan_mode="null")
        return {**self.files, "summary.json": summary, "results.json": RESULTS.dump_json(self.results)}

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write `summary.json`, `results.json` and every file that belongs to them.

        Args:
            folder: A report that was saved there before is replaced. No other file is overwritten or removed.
        """
        folder, contents = Path(folder).expanduser(), self.contents()
        with output_folder(folder) as out:
            for path in dict.fromkeys([*(result_files(self.folder) if self.folder else ()), *contents]):
                (file := out.draft / path).parent.mkdir(parents=True, exist_ok=True)
                if path in contents:
                    file.write_bytes(contents[path])
                elif self.folder:
                    shutil.copyfile(self.folder / path, file)
            out.replace_result()
        return folder

    def to_html(self, title: str = "dcorlab report") -> str:
        """One page with every result, which needs no server and no network."""
        return page.render_page(title, self.results)

    def __str__(self) -> str:
        return plain_text.answer(self.results)

    def __repr__(self) -> str:
        return f"Report(summary={self.summary}, results={list(self.results)})"

    def _repr_html_(self) -> str:
        return page.for_notebook(self.results)


def _read(files: Mapping[str, bytes], folder: Path | None, path: str) -> bytes:
    if path in files:
        return files[path]
    if folder and (folder / path).resolve().is_relative_to(folder.resolve()):
        return (folder / path).read_bytes()
    raise InputError(f"The report has no file {path!r}.")
