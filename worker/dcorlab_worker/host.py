"""The `Host` that a job sees when a worker runs it."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from dcorlab.data.weights_file import WeightsFile
from dcorlab.service.store import artifacts, inputs, jobs
from dcorlab.service.store.attempts import Attempt
from dcorlab.service.store.database import patiently
from dcorlab.specs.reading import ReadOptions
from dcorlab_worker.reporter import Reporter


class WorkerHost:
    """Ranks other than the first have no `reporter`."""

    def __init__(self, attempt: Attempt, scratch: Path, reporter: Reporter | None) -> None:
        self._attempt, self._store, self._scratch, self._reporter = attempt, attempt.store, scratch, reporter
        self.cache_dir = attempt.store.settings.cache_dir
        self.output_dir = scratch / "artifacts"
        self.output_dir.mkdir(exist_ok=True)

    def report_progress(self, fraction: float, message: str) -> None:
        if self._reporter:
            self._reporter.progress(fraction, message)

    def report_metrics(self, step: int, values: Mapping[str, float]) -> None:
        if self._reporter:
            self._reporter.metrics(step, values)

    def report_provenance(self, provenance: Mapping[str, Any]) -> None:
        if self._reporter:
            patiently(lambda: self._attempt.record_provenance(provenance))

    def discard_metrics_after(self, step: int) -> None:
        if self._reporter:
            self._reporter.send()
            patiently(lambda: self._attempt.discard_metrics_after(step))

    def keep_checkpoint(self, name: str, file: Path) -> None:
        if self._reporter:
            # Points first: an attempt that resumes from here will not report them again.
            self._reporter.send()
            key = self._attempt.store_checkpoint(file)
            patiently(lambda: self._attempt.adopt_checkpoint(name, key))

    def find_checkpoint(self, name: str) -> Path | None:
        key = patiently(lambda: artifacts.checkpoint_keys(self._store, self._attempt.job_id)).get(name)
        if key is None:
            return None
        copy = self._scratch / f"checkpoint-{uuid.uuid4().hex}"
        self._store.files.download(key, copy)
        return copy

    def find_dataset(self, name: str) -> Path | None:
        return patiently(lambda: inputs.find_dataset(self._store, name))

    def find_weights(self, name: str) -> WeightsFile | None:
        uploaded = patiently(lambda: inputs.find_weights(self._store, name))
        if uploaded is None and jobs.is_job_id(name):
            return patiently(lambda: artifacts.find_encoder(self._store, name))
        return uploaded

    def find_embeddings(self, name: str) -> Path | None:
        return patiently(lambda: inputs.find_embeddings(self._store, name))

    def find_parts(self) -> list[Path | str]:
        return patiently(lambda: artifacts.find_parts(self._store, self._attempt.job_id))

    def find_options(self, type: Literal["dataset", "embeddings"], name: str) -> ReadOptions:
        return patiently(lambda: inputs.find_options(self._store, type, name))
