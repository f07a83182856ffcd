"""`dcorlab run`: jobs in this process, with none of the service's packages."""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dcorlab.cli.remote import AsJson
from dcorlab.cli.spec_files import SpecFile, read_spec
from dcorlab.service.failures import explain

if TYPE_CHECKING:
    from dcorlab.specs.base import Spec


def run(
    spec: SpecFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where results go. Run again to resume.")],
    home: Annotated[
        Path | None, typer.Option(metavar="DIR", envvar="DCORLAB_HOME", help="Holds the cache.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a job here. Datasets and models may be paths; a sweep gets a folder for each job."""
    from dcorlab.cli import display
    from dcorlab.specs.sweep import differences, expand

    specs = expand(read_spec(spec))
    cache = home.expanduser() / "cache" if home else None
    speaks = os.environ.get("RANK", "0") == "0"  # under torchrun
    if len(specs) == 1:
        summary = _run_one(specs[0], out, cache, speaks)
        if speaks:
            (display.print_json if as_json else display.print_fields)(summary)
            display.notes.print(f"Results are in {out / 'results.json'}")
        return

    index = []
    settings = differences([each.model_dump(mode="json") for each in specs])
    for number, (each, setting) in enumerate(zip(specs, settings, strict=True), start=1):
        folder = out / _folder_name(number, setting)
        entry: dict[str, Any] = {"folder": folder.name, "settings": setting, "summary": None, "error": None}
        if speaks:
            display.notes.print(f"Job {number} of {len(specs)}: {folder}")
        try:
            entry["summary"] = _run_one(each, folder, cache, speaks)
        except Exception as error:
            # One diverging setting need not cost the others, but ranks cannot carry on out of step.
            if (message := explain(error)) is None or "RANK" in os.environ:
                raise
            entry["error"] = message
        index.append(entry)
        if speaks and not as_json:
            display.print_fields(entry["summary"] or {"error": entry["error"]})
    if speaks:
        _finish_sweep(index, out, as_json)


def _run_one(spec: "Spec", out: Path, cache: Path | None, speaks: bool) -> dict[str, Any]:
    from dcorlab.cli.display import notes, progress_bar
    from dcorlab.jobs import local
    from dcorlab.results import Text

    if not speaks:
        return local.run(spec, out, cache=cache).summary
    with progress_bar() as update:
        logging.basicConfig(
            format="%(levelname)s: %(message)s", force=True
        )  # above the bar, now that it is up
        finished = local.run(spec, out, cache=cache, on_progress=update)
    for result in finished.results.values():
        if isinstance(result, Text) and result.level == "warning":
            notes.print(f"Warning: {result.text}")
    return finished.summary


def _finish_sweep(index: list[dict[str, Any]], out: Path, as_json: bool) -> None:
    from pydantic_core import to_json

    from dcorlab.cli.display import notes, print_json

    out.mkdir(parents=True, exist_ok=True)
    (out / "sweep.json").write_bytes(to_json(index, indent=2))
    if as_json:
        print_json(index)
    notes.print(f"The summaries are in {out / 'sweep.json'}")
    if any(entry["error"] for entry in index):
        raise typer.Exit(1)


def _folder_name(number: int, setting: Mapping[str, Any]) -> str:
    label = ",".join(f"{name}={value}" for name, value in setting.items())
    return re.sub(r"[^\w=,.-]", "_", f"{number:03}-{label}")[:60].rstrip("-")
