"""What a runner needs from whoever runs it: the worker, or `dcorlab run`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Protocol

from dcorlab.data.weights_file import WeightsFile
from dcorlab.specs.reading import ReadOptions


class Host(Protocol):
    """Reporting, checkpoints and the user's named inputs. Under torchrun only rank 0 reports and saves."""

    @property
    def output_dir(self) -> Path:
        """A local folder. Each file in it becomes an artifact, by its relative path."""

    @property
    def cache_dir(self) -> Path:
        """A local folder that outlives the job. Anything in it may be pruned."""

    def report_progress(self, fraction: float, message: str) -> None:
        """Cheap enough to call at every step; the host thins the calls out."""

    def report_metrics(self, step: int, values: Mapping[str, float]) -> None:
        """Add a point to each named curve. A job's steps only rise; `a/b` is curve `a` on chart `b`."""

    def report_provenance(self, provenance: Mapping[str, Any]) -> None:
        """Replace the record of what the job runs on."""

    def discard_metrics_after(self, step: int) -> None:
        """Forget the points that an earlier attempt reported beyond its checkpoint."""

    def keep_checkpoint(self, name: str, file: Path) -> None:
        """Take `file` and atomically make it the checkpoint called `name`."""

    def find_checkpoint(self, name: str) -> Path | None:
        """A local copy of the checkpoint that an earlier attempt kept."""

    def find_dataset(self, name: str) -> Path | None:
        """The local folder of a user's dataset; None for a built-in or unknown name."""

    def find_weights(self, name: str) -> WeightsFile | None:
        """Uploaded weights, or `encoder.safetensors` of the job with this id."""

    def find_embeddings(self, name: str) -> Path | None:
        """A user's file of embeddings, with its own suffix."""

    def find_options(self, type: Literal["dataset", "embeddings"], name: str) -> ReadOptions:
        """What the user has said about reading that dataset or file."""

    def find_parts(self) -> list[Path | str]:
        """For each part of the job that ran elsewhere, the folder of its artifacts, or why it failed."""
