"""A running job's view of the world."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch

from dcorlab.base.progress import Progress
from dcorlab.data.catalogue import open_dataset
from dcorlab.data.samples import Samples
from dcorlab.features.store import FeatureStore
from dcorlab.jobs.host import Host


@dataclass
class JobContext:
    host: Host
    device: torch.device
    # What the job runs on, beyond the spec. Add to it with `record`.
    provenance: dict[str, Any] = field(default_factory=dict)
    # Shown above the results.
    warnings: list[str] = field(default_factory=list)
    # What was read: facts in words, by input. Add to it with `describe`.
    read: dict[str, dict[str, str]] = field(default_factory=dict)
    # The share of the progress that reading large files has taken. Stages divide the rest.
    opened: float = 0.0

    def describe(self, name: str, facts: Mapping[str, str]) -> None:
        """Say how the dataset, file or model `name` was read. Every result ends with these facts."""
        self.read.setdefault(name, {}).update(facts)

    @property
    def feature_store(self) -> FeatureStore:
        return FeatureStore(self.host.cache_dir / "features")

    def record(self, **facts: Any) -> None:
        """Store `facts` with the job at once, so that a job that fails has them too."""
        self.provenance.update(facts)
        self.host.report_provenance(self.provenance)

    def record_fingerprint(self, kind: Literal["model", "file"], name: str, fingerprint: str) -> None:
        if (earlier := self.provenance.get(f"{kind}_fingerprints", {})).get(name) != fingerprint:
            self.record(**{f"{kind}_fingerprints": {**earlier, name: fingerprint}})

    def dataset(self, name: str) -> Samples:
        """Open a dataset by name, and record its fingerprint, how it was read and what it leaves out."""

        def report(checked: float) -> None:
            self.stage(f"Checking files: {checked:.0%}", 0, 0)

        path, options = self.host.find_dataset(name), self.host.find_options("dataset", name)
        samples = open_dataset(name, path, self.host.cache_dir, report, options)
        self.record(dataset_fingerprint=samples.fingerprint)
        self.describe(samples.heading, samples.facts)
        self.warnings.extend(samples.warnings)
        return samples

    def artifact(self, path: str) -> Path:
        """Where to write the artifact `path`."""
        file = self.host.output_dir / path
        file.parent.mkdir(parents=True, exist_ok=True)
        return file

    def stage(self, message: str, start: float, end: float) -> Progress:
        """Begin a stage that spans `start` to `end` of the job. Returns a callback for its own 0 to 1."""

        def report(fraction: float) -> None:
            done = start + (end - start) * fraction
            self.host.report_progress(self.opened + (1 - self.opened) * done, message)

        report(0.0)
        return report
