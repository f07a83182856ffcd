"""What the training kinds share: from a spec and its context to the loop, and from there to curves."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from dcorlab.base.errors import InputError
from dcorlab.data.samples import Samples
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.host import Host
from dcorlab.results import Curves, Series
from dcorlab.specs.training import TrainingSpec
from dcorlab.training.batches import Batches, View
from dcorlab.training.loop import History, Monitor, fit
from dcorlab.training.objective import Clock, Objective
from dcorlab.training.optimizers import Optimization

_Network = TypeVar("_Network", bound=torch.nn.Module)

_MIN_HELD_OUT = 4


@dataclass
class Trainer:
    """Runs a job's trainings one after another, each with its own checkpoint and curves."""

    spec: TrainingSpec
    context: JobContext
    _next_step: int = field(default=0, init=False)

    def split(self, images: Samples, column: str | None = None) -> tuple[Samples, Samples]:
        """The training images, cut to `samples` evenly over `column`, and the held-out images."""
        training, held_out = images.split()
        if len(held_out) < _MIN_HELD_OUT:
            raise InputError(
                f"{images.name} has {len(held_out)} held-out images, and evaluation needs {_MIN_HELD_OUT}. "
                "Add images."
            )
        return training.sample(self.spec.samples, self.spec.seed, column), held_out

    def batches(self, images: Samples, *views: View) -> Batches:
        return Batches(
            images,
            views,
            self.spec.batch_size,
            self.context.device,
            seed=self.spec.seed,
            workers=self.spec.loader_workers,
            cache_dir=self.context.host.cache_dir,
        )

    def place(self, network: _Network) -> _Network:
        """Move `network` to the job's device, in the batches' channels-last layout."""
        return network.to(self.context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def optimization(self, **changes: Any) -> Optimization:
        """The spec's optimizer and schedule, with any field of `Optimization` changed."""
        spec = self.spec
        given = Optimization(
            spec.optimizer,
            spec.learning_rate,
            spec.weight_decay,
            spec.momentum,
            spec.schedule,
            warmup=min(spec.warmup_epochs / spec.epochs, 0.5),
            mixed_precision=spec.precision == "auto",
        )
        return replace(given, **changes)

    def fit(
        self,
        objective: Objective,
        batches: Batches,
        *,
        name: str = "",
        epochs: int | None = None,
        span: tuple[float, float] = (0.0, 1.0),
    ) -> History:
        """Train over `span` of the job's progress. `name` tells this run's checkpoint and curves apart."""
        torch.backends.cudnn.benchmark = True  # every step has the same shapes
        epochs = epochs or self.spec.epochs
        monitor = _HostMonitor(self.context.host, name, self._next_step, span)
        # A job's steps only rise, so each run reports after the one before.
        self._next_step += epochs * len(batches) + 1
        return fit(
            objective, batches, epochs, monitor=monitor, checkpoint_seconds=self.spec.checkpoint_seconds
        )


def curves(histories: Mapping[str, History], names: Sequence[str] | None = None, **fields: Any) -> Curves:
    """The named runs' curves by epoch, with a panel for each quantity. `fields` are those of `Curves`."""
    series = []
    for run, history in histories.items():
        for name in history.names:
            if names is None or name in names:
                line, _, panel = name.rpartition("/")
                epochs, values = history.curve(name)
                label = " ".join(filter(None, (run, line))) or panel
                series.append(Series(name=label, x=epochs, y=list(values), panel=panel))
    return Curves(series=series, x_title="epoch", **fields)


@dataclass
class _HostMonitor(Monitor):
    host: Host
    name: str
    first_step: int
    span: tuple[float, float]

    @property
    def _checkpoint(self) -> str:
        return f"{self.name or 'training'}.pt"

    def find_checkpoint(self) -> Path | None:
        return self.host.find_checkpoint(self._checkpoint)

    def keep_checkpoint(self, content: memoryview) -> None:
        with tempfile.TemporaryDirectory(dir=self.host.cache_dir) as folder:
            file = Path(folder, self._checkpoint)
            with file.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            self.host.keep_checkpoint(self._checkpoint, file)

    def start(self, step: int) -> None:
        # A run from the beginning reports its step 0 anew.
        self.host.discard_metrics_after(self.first_step + (step or -1))

    def progress(self, clock: Clock) -> None:
        start, end = self.span
        message = f"Training{self.name and ' '}{self.name}: epoch {clock.epoch + 1} of {clock.epochs}"
        self.host.report_progress(start + (end - start) * clock.progress, message)

    def report(self, step: int, values: Mapping[str, float]) -> None:
        self.host.report_metrics(self.first_step + step, {self._curve(name): values[name] for name in values})

    def _curve(self, name: str) -> str:
        if not self.name:
            return name
        return f"{self.name} {name}" if "/" in name else f"{self.name}/{name}"
