"""A job's runs of the training loop, each with its own checkpoint, curves and share of the progress."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dcorlab.jobs.context import JobContext
from dcorlab.specs.base import Spec
from dcorlab.specs.training import FREE_TO_CHANGE
from dcorlab.training.checkpoints import Origin
from dcorlab.training.loop import Monitor
from dcorlab.training.objective import Clock


@dataclass
class JobMonitors:
    """Add to `origin` whatever else the job trains from, before the run that reads it."""

    spec: Spec
    context: JobContext
    origin: dict[str, Any] = field(default_factory=dict)
    _first_steps: dict[str, int] = field(default_factory=dict)
    _next_step: int = 0

    def next_run(self, name: str, steps: int, span: tuple[float, float], checkpoint: str = "") -> Monitor:
        """For a run of at most `steps`. `name` labels its curves, and by default its checkpoint."""
        settings = self.spec.model_dump(mode="json", exclude=set(FREE_TO_CHANGE))
        origin = {f"the setting {key!r}": value for key, value in settings.items()} | self.origin
        # A job's stored steps only rise, so each run reports after the one before. Charts shift it back.
        first_step = self._first_steps[name] = self._next_step
        self._next_step += steps + 1
        self.context.record(first_steps={run: step for run, step in self._first_steps.items() if step})
        return _JobMonitor(
            self.context, name, f"{checkpoint or name or 'training'}.pt", origin, first_step, span
        )


@dataclass
class _JobMonitor(Monitor):
    context: JobContext
    name: str
    checkpoint: str
    trained_from: Origin
    first_step: int
    span: tuple[float, float]

    def origin(self) -> Origin:
        return self.trained_from

    def find_checkpoint(self) -> Path | None:
        return self.context.host.find_checkpoint(self.checkpoint)

    def keep_checkpoint(self, content: memoryview) -> None:
        with tempfile.TemporaryDirectory(dir=self.context.host.cache_dir) as folder:
            file = Path(folder, self.checkpoint)
            with file.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            self.context.host.keep_checkpoint(self.checkpoint, file)

    def start(self, step: int) -> None:
        # A run from the beginning reports its step 0 anew.
        self.context.host.discard_metrics_after(self.first_step + (step or -1))

    def progress(self, clock: Clock) -> None:
        start, end = self.span
        run = f" ({self.name})" if self.name else ""
        message = f"Training{run}: epoch {clock.epoch + 1} of {clock.epochs}"
        self.context.host.report_progress(start + (end - start) * clock.progress, message)

    def report(self, step: int, values: Mapping[str, float]) -> None:
        curves = {self._curve(name): value for name, value in values.items()}
        self.context.host.report_metrics(self.first_step + step, curves)

    def _curve(self, name: str) -> str:
        if not self.name:
            return name
        return f"{self.name} {name}" if "/" in name else f"{self.name}/{name}"
