"""The `Host` that a job sees when a worker runs it."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from dcorlab.data.hub import is_hub_dataset
from dcorlab.data.weights_file import WeightsFile
from dcorlab.service.store import artifacts, inputs, jobs
from dcorlab.service.store.attempts import Attempt
from dcorlab.service.store.database import patiently
from dcorlab.service.store.inputs import Input, InputType
from dcorlab.specs.base import ENCODER
from dcorlab.specs.reading import NO_OPTIONS, ReadOptions, split_options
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
            key = patiently(lambda: self._attempt.store_checkpoint(file))
            patiently(lambda: self._attempt.adopt_checkpoint(name, key))

    def find_checkpoint(self, name: str) -> Path | None:
        key = patiently(lambda: artifacts.checkpoint_keys(self._store, self._attempt.job_id)).get(name)
        if key is None:
            return None
        copy = self._scratch / f"checkpoint-{uuid.uuid4().hex}"
        patiently(lambda: self._store.files.download(key, copy))
        return copy

    def find_dataset(self, name: str) -> Path | None:
        entry = self._bound("dataset", name)
        return patiently(lambda: inputs.checked_folder(self._store, entry)) if entry else None

    def find_weights(self, name: str) -> WeightsFile | None:
        if entry := self._bound("weights", name):
            return WeightsFile(self._fetch(entry), entry.details["architecture"])
        trained = self._trained(name)
        return WeightsFile(trained) if trained and trained.name == ENCODER else None

    def find_embeddings(self, name: str) -> Path | None:
        if entry := self._bound("embeddings", name):
            return self._fetch(entry)
        trained = self._trained(name)
        return trained if trained and trained.name != ENCODER else None

    def find_parts(self) -> list[Path | str]:
        return patiently(lambda: artifacts.find_parts(self._store, self._attempt.job_id))

    def find_options(self, type: Literal["dataset", "embeddings"], name: str) -> ReadOptions:
        if entry := self._bound(type, name):
            return entry.options
        return split_options(name)[1] if is_hub_dataset(name) else NO_OPTIONS

    def _bound(self, type: InputType, name: str) -> Input | None:
        return patiently(lambda: inputs.bound(self._store, self._attempt.job_id, type, name))

    def _fetch(self, entry: Input) -> Path:
        return patiently(lambda: inputs.fetch(self._store, entry))

    def _trained(self, name: str) -> Path | None:
        return patiently(lambda: artifacts.find_model(self._store, name)) if jobs.is_job_id(name) else None
