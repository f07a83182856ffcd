"""All that one analysis found, whether a function or a job made it."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field
from pydantic_core import to_json

from dcorlab.results.types import RESULTS, Result, Table, Text


class Report(BaseModel):
    """Results in reading order, and headline figures for lists and scripts."""

    results: dict[str, Result]
    summary: dict[str, Any]
    files: dict[str, bytes] = Field(
        default_factory=dict, repr=False, exclude=True, description="What the results refer to, by path."
    )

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

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write `summary.json`, `results.json` and the files that the results refer to."""
        folder = Path(folder)
        summary = to_json(self.summary, indent=2, inf_nan_mode="null")
        contents = {**self.files, "summary.json": summary, "results.json": RESULTS.dump_json(self.results)}
        for path, content in contents.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        return folder


Outcome = Report  # its name in 0.1.0
