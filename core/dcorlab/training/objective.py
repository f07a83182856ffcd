"""What the loop trains: an objective owns its networks, their optimizers and the update on one batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dcorlab.base.errors import InputError
from dcorlab.training.distributed import world_size
from dcorlab.training.optimizers import Optimization


@dataclass(frozen=True)
class Clock:
    """Where a step stands in its run. Schedules are functions of it, so they need no state."""

    step: int  # steps already taken
    steps_per_epoch: int
    epochs: int

    @property
    def epoch(self) -> int:
        return self.step // self.steps_per_epoch

    @property
    def progress(self) -> float:
        """Taken at the middle of the step, so that neither the first nor the last has a rate of zero."""
        return (self.step + 0.5) / (self.steps_per_epoch * self.epochs)


class Player:
    """A network with its optimizer. Call it for the forward pass, then `descend` on the loss.

    It runs in bfloat16 on a GPU, and under DDP when there are several ranks. Each trainable
    parameter must then take part in the loss.
    """

    def __init__(self, module: nn.Module, optimization: Optimization) -> None:
        self.module = module
        self.optimization = optimization
        self.optimizer = optimization.create(module)
        self._device = next(module.parameters()).device
        capable = self._device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self._bfloat16 = capable and optimization.mixed_precision
        self._called = False

    def __call__(self, *inputs: Any) -> Any:
        learning = torch.is_grad_enabled()
        self._called |= learning
        with self.autocast():
            return (self._learner if learning else self.module)(*inputs)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16)

    def descend(self, loss: Tensor, clock: Clock) -> float:
        """Take one step down `loss`, and return its learning rate."""
        if not self._called:
            raise RuntimeError("The loss must come from calling the player, or ranks would drift apart.")
        self._called = False
        rate = self.optimization.rate_at(clock.progress)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return rate

    @cached_property
    def _learner(self) -> Callable[..., Any]:
        module = self.module
        if world_size() > 1:
            # Batch norms keep their own buffers equal; broadcasting them would break a second forward pass.
            module = DistributedDataParallel(module, broadcast_buffers=False)
        return torch.compile(module, dynamic=False) if self.optimization.compile else module


def loss_or_nan(term: Callable[..., Tensor], *samples: Tensor) -> Tensor:
    """`term(*samples)`, or NaN if it refuses them as not finite, so that the loop reports the divergence."""
    try:
        return term(*samples)
    except InputError:
        if all(sample.isfinite().all() for sample in samples):
            raise
        return torch.stack([sample.sum() for sample in samples]).sum() * torch.nan


class Objective(nn.Module):
    """Subclasses hold their networks, already on the device, as attributes and define `step`.

    Checkpoints hold `state_dict()` and `optimizers`. Draw random numbers from torch's global generator,
    which the loop seeds so that a resumed run repeats them.
    """

    def __init__(self) -> None:
        super().__init__()
        self.optimizers: dict[str, torch.optim.Optimizer] = {}

    def add_player(self, name: str, module: nn.Module, optimization: Optimization) -> Player:
        """A player for `module`, which must also be an attribute of the objective or part of one."""
        player = Player(module, optimization)
        self.optimizers[name] = player.optimizer
        return player

    def begin_epoch(self, epoch: int) -> None:
        """Called in training mode on every rank before each epoch, and again on resuming within one."""

    def step(self, batch: Any, clock: Clock) -> Mapping[str, Tensor | float]:
        """Update the networks, and return scalars to plot, under the same names throughout an epoch.

        Reading a tensor's value here would make the host wait for the GPU: return the tensor instead.
        """
        raise NotImplementedError

    def evaluate(self) -> Mapping[str, float]:
        """Figures to plot at the start and after each epoch: on rank 0 alone, in eval mode, without grad."""
        return {}

    def stops_early(self) -> bool:
        """Whether to end before the last epoch. It must follow from `state_dict()`, and so resume."""
        return False
