"""Run a job in this process with no service. Datasets and models may be paths."""

import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from dcorlab.base.errors import InputError
from dcorlab.base.home import default_home
from dcorlab.data.weights_file import WeightsFile
from dcorlab.jobs.execute import execute
from dcorlab.results import RESULTS, Result
from dcorlab.specs.base import Spec
from dcorlab.specs.kinds import parse_spec
from dcorlab.training.distributed import is_main_rank

# Fields that do not change what a run computes, so a resumed run may set them anew.
_FREE_TO_CHANGE = ("name", "tags", "device", "processes", "loader_workers", "checkpoint_seconds")


@dataclass(frozen=True)
class LocalRun:
    folder: Path
    summary: dict[str, Any]
    results: dict[str, Result]


def run(
    spec: Spec | Mapping[str, Any],
    out: str | PathLike[str],
    *,
    cache: str | PathLike[str] | None = None,
    on_progress: Callable[[float, str], None] | None = None,
) -> LocalRun:
    """Run `spec` into the folder `out`. Running it there again resumes from its checkpoints."""
    parsed = spec if isinstance(spec, Spec) else parse_spec(spec)
    host = LocalHost(Path(out), Path(cache) if cache else default_home() / "cache", on_progress)
    host.cache_dir.mkdir(parents=True, exist_ok=True)
    if is_main_rank():
        host.begin(parsed)
    summary = execute(parsed, host)
    results = RESULTS.validate_json((host.output_dir / "results.json").read_bytes()) if is_main_rank() else {}
    return LocalRun(host.output_dir, summary, results)


@dataclass
class LocalHost:
    output_dir: Path
    cache_dir: Path
    on_progress: Callable[[float, str], None] | None = None

    @property
    def _checkpoints(self) -> Path:
        return self.output_dir / "checkpoints"

    @property
    def _metrics(self) -> Path:
        return self.output_dir / "metrics.jsonl"

    def begin(self, spec: Spec) -> None:
        """Claim the folder for `spec`, so that no run resumes from another's checkpoints."""
        self.output_dir.mkdir(parents=True, exist_ok=True)
        record = self.output_dir / "spec.json"
        if self._checkpoints.exists() and record.exists():
            earlier = parse_spec(json.loads(record.read_bytes())).model_dump()
            changed = [name for name, value in spec.model_dump().items() if earlier.get(name) != value]
            if changed := [name for name in changed if name not in _FREE_TO_CHANGE]:
                raise InputError(
                    f"{self.output_dir} holds checkpoints of a run with another {changed[0]!r}. "
                    "Choose another folder."
                )
        else:
            self._metrics.unlink(missing_ok=True)
        record.write_text(spec.model_dump_json(indent=2), encoding="utf-8")

    def report_progress(self, fraction: float, message: str) -> None:
        if self.on_progress:
            self.on_progress(fraction, message)

    def report_metrics(self, step: int, values: Mapping[str, float]) -> None:
        with self._metrics.open("a", encoding="utf-8") as lines:
            lines.write(json.dumps({"step": step, **values}) + "\n")

    def report_provenance(self, provenance: Mapping[str, Any]) -> None:
        (self.output_dir / "provenance.json").write_text(json.dumps(provenance, indent=2), encoding="utf-8")

    def discard_metrics_after(self, step: int) -> None:
        if self._metrics.exists():
            lines = self._metrics.read_text(encoding="utf-8").splitlines(keepends=True)
            # A killed run may have left half a line.
            kept = [line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= step]
            self._metrics.write_text("".join(kept), encoding="utf-8")

    def keep_checkpoint(self, name: str, file: Path) -> None:
        self._checkpoints.mkdir(exist_ok=True)
        # A move between file systems is a copy, so only the rename is atomic.
        Path(shutil.move(file, self._checkpoints / f"{name}.part")).replace(self._checkpoints / name)

    def find_checkpoint(self, name: str) -> Path | None:
        file = self._checkpoints / name
        return file if file.exists() else None

    def find_dataset(self, name: str) -> Path | None:
        path = Path(name).expanduser()
        return path if path.exists() else None

    def find_weights(self, name: str) -> WeightsFile | None:
        """`ARCHITECTURE=FILE`, a training run's folder, or the encoder file in it."""
        architecture, _, file = name.partition("=")
        if file and Path(file).expanduser().is_file():
            return WeightsFile(Path(file).expanduser(), architecture)
        path = Path(name).expanduser()
        path = path / "encoder.safetensors" if path.is_dir() else path
        return WeightsFile(path) if _names_its_architecture(path) else None

    def find_embeddings(self, name: str) -> Path | None:
        path = Path(name).expanduser()
        return path if path.is_file() and not _names_its_architecture(path) else None


def _names_its_architecture(path: Path) -> bool:
    try:
        with safe_open(path, "np") as file:
            return "architecture" in (file.metadata() or {})
    except (OSError, SafetensorError):
        return False
