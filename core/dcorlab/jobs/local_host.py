"""The host of a job that runs with no service: it writes to a folder, and inputs are paths."""

import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dcorlab.base.atomic import replacing
from dcorlab.base.errors import InputError
from dcorlab.base.folders import CHECKPOINTS
from dcorlab.data.weights_file import WeightsFile
from dcorlab.models.names import model_folder
from dcorlab.models.training_record import metadata_of
from dcorlab.specs.base import COMPONENTS, DISENTANGLER, ENCODER
from dcorlab.specs.reading import ReadOptions, split_options

METRICS = "metrics.jsonl"


@dataclass
class LocalHost:
    output_dir: Path
    cache_dir: Path
    on_progress: Callable[[float, str], None] | None = None

    def report_progress(self, fraction: float, message: str) -> None:
        if self.on_progress:
            self.on_progress(fraction, message)

    def report_metrics(self, step: int, values: Mapping[str, float]) -> None:
        with self._writable(METRICS).open("a", encoding="utf-8") as lines:
            lines.write(json.dumps({"step": step, **values}) + "\n")

    def report_provenance(self, provenance: Mapping[str, Any]) -> None:
        self._writable("provenance.json").write_text(json.dumps(provenance, indent=2), encoding="utf-8")

    def discard_metrics_after(self, step: int) -> None:
        if file := self._existing(METRICS):
            lines = file.read_text(encoding="utf-8").splitlines(keepends=True)
            # A killed run may have left half a line.
            kept = [line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= step]
            file.write_text("".join(kept), encoding="utf-8")

    def keep_checkpoint(self, name: str, file: Path) -> None:
        # A move between file systems is a copy, so only the rename is atomic.
        with replacing(self._writable(f"{CHECKPOINTS}/{name}")) as partial:
            shutil.move(file, partial)

    def find_checkpoint(self, name: str) -> Path | None:
        return self._existing(f"{CHECKPOINTS}/{name}")

    def find_dataset(self, name: str) -> Path | None:
        path = path_of(name)
        return path if path.exists() else None

    def find_options(self, type: str, name: str) -> ReadOptions:
        return split_options(name)[1]

    def find_parts(self) -> list[Path | str]:
        return []

    def find_weights(self, name: str) -> WeightsFile | None:
        """`ARCHITECTURE=FILE`, a `save_pretrained` folder, a training run's folder, or its encoder file."""
        if found := model_folder(name):
            return WeightsFile(*found)
        architecture, _, file = name.partition("=")
        if file and Path(file).expanduser().is_file():
            return WeightsFile(Path(file).expanduser(), architecture)
        path = Path(name).expanduser()
        if (path / DISENTANGLER).is_file():
            raise InputError(f"{name} holds a disentangler, which is no model. Name a file in its features/.")
        path = path / ENCODER if path.is_dir() else path
        return WeightsFile(path) if "architecture" in metadata_of(path) else None

    def find_embeddings(self, name: str) -> Path | None:
        """A file, or the folder of a `components` run."""
        path = path_of(name)
        path = path / COMPONENTS if path.is_dir() else path
        return path if path.is_file() and "architecture" not in metadata_of(path) else None

    def _existing(self, name: str) -> Path | None:
        """A file that an earlier attempt left."""
        return file if (file := self.output_dir / name).exists() else None

    def _writable(self, name: str) -> Path:
        """Where to write a file that a later attempt needs."""
        return self.output_dir / name


def path_of(name: str) -> Path:
    """Without its reading options, or a model's prompt."""
    whole = Path(name).expanduser()
    return whole if whole.exists() else Path(split_options(name.partition("?prompt=")[0])[0]).expanduser()
