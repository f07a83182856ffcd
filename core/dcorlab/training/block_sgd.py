"""Block stochastic gradient (Xu and Yin 2015), as in section 1 of Zhen et al.'s supplement."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from dcorlab.stats import distance_covariance_sq


class BlockStochasticGradient(torch.optim.Optimizer):
    """Steps one block of parameters after another, each on a gradient taken after the earlier blocks moved.

    The step is `lr / √total_steps` when `total_steps` is given, and `lr / √t` at step t when it is not.
    The method's output is the step-weighted mean of its iterates: call `load_average` when done.

    >>> x, y = (torch.ones((), requires_grad=True) for _ in range(2))
    >>> optimizer = BlockStochasticGradient([[x], [y]], lr=0.5)
    >>> optimizer.step(lambda block: (x * y).backward())
    >>> x.item(), y.item()
    (0.5, 0.75)
    """

    def __init__(
        self,
        blocks: Iterable[Iterable[Tensor]],
        lr: float,
        total_steps: int | None = None,
        weight_decay: float = 0.0,
    ) -> None:
        if not lr > 0:
            raise ValueError(f"lr must be positive, not {lr}.")
        if total_steps is not None and total_steps < 1:
            raise ValueError(f"total_steps must be at least 1, not {total_steps}.")
        # The counters live in the groups, so that `state_dict` carries them.
        defaults = {
            "lr": lr,
            "total_steps": total_steps,
            "weight_decay": weight_decay,
            "t": 0,
            "step_sum": 0.0,
        }
        super().__init__([{"params": list(block)} for block in blocks], defaults)

    @torch.no_grad()
    def step(self, closure: Callable[[int], object]) -> None:  # type: ignore[override]
        """One step on one batch. `closure(block)` computes that block's loss afresh and calls `backward`."""
        for block, group in enumerate(self.param_groups):
            self.zero_grad()
            with torch.enable_grad():
                closure(block)
            group["t"] += 1
            step_size = group["lr"] / math.sqrt(group["total_steps"] or group["t"])
            group["step_sum"] += step_size
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.sub_(
                        parameter.grad.add(parameter, alpha=group["weight_decay"]), alpha=step_size
                    )
                state = self.state[parameter]
                if "average" in state:
                    state["average"].lerp_(parameter, step_size / group["step_sum"])
                else:
                    state["average"] = parameter.detach().clone()

    @torch.no_grad()
    def load_average(self) -> None:
        """Replace the parameters by their averaged iterates. BatchNorm's statistics then need recomputing."""
        for parameter, state in self.state.items():
            parameter.copy_(state["average"])


def constrained_covariance(own: Tensor, others: Sequence[Tensor], penalty: float = 1.0) -> Tensor:
    """One block's share of equation 5, over m: Σ ⟨A, B⟩ + penalty · max(0, ⟨A, A⟩ − m).

    A and each B are the double-centred distance matrices of `own` [m, p] and of one of `others`. Only `own`
    gets a gradient. Where the constraints are tight, ⟨A, B⟩ / m is the biased dCor².
    """
    m = len(own)

    def inner_product(other: Tensor) -> Tensor:
        return m**2 * distance_covariance_sq(own, other, unbiased=False)

    excess = (inner_product(own) - m).clamp(min=0)
    return (sum(inner_product(other.detach()) for other in others) + penalty * excess) / m
