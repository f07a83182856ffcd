"""The one training loop. It knows of steps, curves and checkpoints, and nothing of what is learned."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.allocator import reusing_memory
from dcorlab.base.errors import InputError
from dcorlab.training import checkpoints, distributed
from dcorlab.training.checkpoints import Origin, RunState
from dcorlab.training.objective import Clock, Objective

logger = logging.getLogger(__name__)

_MAX_TIME_SPENT_SAVING = 0.02
_DIVERGENCE_HINT = (
    "Lower 'learning_rate' or raise 'warmup_epochs'. The last good checkpoint, if any, is kept."
)


class BatchSource(Protocol):
    """Batches that follow from the seed and the step."""

    seed: int
    device: torch.device

    @property
    def fingerprint(self) -> str:
        """Changes with the data."""

    def __len__(self) -> int:
        """Steps in an epoch."""

    def from_step(self, step: int) -> Iterator[Any]: ...


class Monitor:
    """Where a run reports and keeps its checkpoint. Only rank 0 calls it; this base class keeps nothing."""

    def origin(self) -> Origin:
        """What the run is trained from, beside its batches. A checkpoint of another origin is refused."""
        return {}

    def find_checkpoint(self) -> Path | None:
        return None

    def keep_checkpoint(self, content: memoryview) -> None:
        """Replace the checkpoint atomically."""

    def start(self, step: int) -> None:
        """Training goes on from `step`: any later report of an earlier attempt is void."""

    def progress(self, clock: Clock) -> None:
        pass

    def report(self, step: int, values: Mapping[str, float]) -> None:
        pass


@dataclass(frozen=True)
class History:
    """Every curve of a run, from its first step even if it was resumed."""

    points: list[tuple[int, dict[str, float]]]
    steps_per_epoch: int

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for _, values in self.points for name in values))

    def curve(self, name: str) -> tuple[list[float], list[float]]:
        """The epochs and the values of one curve."""
        found = [(step, values[name]) for step, values in self.points if name in values]
        return [step / self.steps_per_epoch for step, _ in found], [value for _, value in found]

    def last_epoch_mean(self, name: str) -> float:
        """The mean over the last epoch's steps; each point stands for the steps since the one before."""
        epochs, values = np.array(self.curve(name))
        starts = np.concatenate([[0], epochs[:-1]]).clip(min=epochs[-1] - 1)
        return float(np.average(values, weights=(epochs - starts).clip(min=0)))


def fit(
    objective: Objective,
    batches: BatchSource,
    epochs: int,
    *,
    monitor: Monitor | None = None,
    checkpoint_seconds: float = 10.0,
) -> History:
    """Train `objective`, from the monitor's checkpoint if there is one, and leave it in eval mode."""
    monitor = monitor if monitor and distributed.rank() == 0 else Monitor()
    steps_per_epoch = len(batches)
    origin = distributed.from_main_rank(dict(monitor.origin()))
    state = RunState(batches.seed, epochs * steps_per_epoch, batches.fingerprint, origin)
    distributed.replicate(objective, batches.device)
    file = monitor.find_checkpoint()
    if checkpoint := distributed.from_main_rank(checkpoints.read(file) if file else None):
        state = checkpoints.restore(checkpoint, state, objective)
        logger.info("Resuming at step %d of %d", state.step, state.total_steps)
    del checkpoint
    run = _Run(objective, batches, epochs, monitor, state, checkpoint_seconds)
    if not run.has_ended:
        with reusing_memory():
            run.finish()
    objective.eval()
    return History(state.history, steps_per_epoch)


@dataclass
class _Run:
    objective: Objective
    batches: BatchSource
    epochs: int
    monitor: Monitor
    state: RunState
    checkpoint_seconds: float

    @property
    def has_ended(self) -> bool:
        return self.state.step >= self.state.total_steps or self.objective.stops_early()

    def finish(self) -> None:
        """Train in stretches of a few steps. The host waits for the device only between stretches."""
        state, steps_per_epoch = self.state, len(self.batches)
        stretch = min(max(state.total_steps // 200, 10), 100)
        first_step = state.step
        self.monitor.start(first_step)
        if first_step == 0:
            self._report(self._evaluate())
        self._next_save = time.monotonic() + self.checkpoint_seconds
        stream = self.batches.from_step(first_step)

        while not self.has_ended:
            epoch, steps_into_epoch = divmod(state.step, steps_per_epoch)
            if steps_into_epoch == 0 or state.step == first_step:
                self.objective.train()
                self.objective.begin_epoch(epoch)
            _seed_torch(state.seed, state.step)
            scalars = []
            for _ in range(min(stretch, steps_per_epoch - steps_into_epoch)):
                clock = Clock(state.step, steps_per_epoch, self.epochs)
                values = self.objective.step(next(stream), clock)
                scalars.append({name: _detached(value) for name, value in values.items()})
                state.step += 1
                self.monitor.progress(clock)
            self._end_stretch(scalars)

    def _end_stretch(self, scalars: list[dict[str, Tensor | float]]) -> None:
        values = self._finite_means(scalars)
        epoch, steps_into_epoch = divmod(self.state.step, len(self.batches))
        if steps_into_epoch == 0:
            self._check_weights()
            values |= self._evaluate()
            figures = ", ".join(f"{name} {value:.4g}" for name, value in values.items())
            logger.info("Epoch %d of %d: %s", epoch, self.epochs, figures)
        self._report(values)
        if distributed.from_main_rank(self.has_ended or time.monotonic() >= self._next_save):
            self._save()

    def _finite_means(self, scalars: list[dict[str, Tensor | float]]) -> dict[str, float]:
        by_name = {}
        for name in scalars[0]:
            values = torch.stack([torch.as_tensor(each[name], dtype=torch.float64) for each in scalars])
            by_name[name] = distributed.average(values.to(self.batches.device)).tolist()
        for offset in range(len(scalars)):
            for name, series in by_name.items():
                if not math.isfinite(series[offset]):
                    step = self.state.step - len(scalars) + offset + 1
                    raise InputError(f"{name} became {series[offset]} at step {step}. {_DIVERGENCE_HINT}")
        return {name: sum(series) / len(series) for name, series in by_name.items()}

    def _check_weights(self) -> None:
        """A step's loss comes before its update, so the last update of a stretch needs a check of its own."""
        tensors = (*self.objective.parameters(), *self.objective.buffers())
        if not torch.stack([tensor.isfinite().all().to(self.batches.device) for tensor in tensors]).all():
            raise InputError(
                f"The weights stopped being finite by step {self.state.step}. {_DIVERGENCE_HINT}"
            )

    @torch.no_grad()
    def _evaluate(self) -> dict[str, float]:
        self.objective.eval()
        return dict(self.objective.evaluate()) if distributed.rank() == 0 else {}

    def _report(self, values: dict[str, float]) -> None:
        if values:
            self.state.history.append((self.state.step, values))
            self.monitor.report(self.state.step, values)

    def _save(self) -> None:
        self._check_weights()
        began = time.monotonic()
        if distributed.rank() == 0:
            self.monitor.keep_checkpoint(checkpoints.serialize(self.state, self.objective))
        affordable = (time.monotonic() - began) / _MAX_TIME_SPENT_SAVING if self.checkpoint_seconds else 0
        self._next_save = time.monotonic() + max(self.checkpoint_seconds, affordable)


def _detached(value: Tensor | float) -> Tensor | float:
    return value.detach() if isinstance(value, Tensor) else value


def _seed_torch(seed: int, step: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence([seed, step, distributed.rank()]).generate_state(1)[0]))
