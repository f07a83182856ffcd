"""SGD, LARS and AdamW, with linear warm-up and cosine decay."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn

from dcorlab.nn.dependence_networks import DependenceNetworks


@dataclass(frozen=True)
class Optimization:
    """How one network learns. `warmup` is a fraction of the run."""

    optimizer: Literal["sgd", "lars", "adamw"]
    learning_rate: float
    weight_decay: float = 0.0
    momentum: float = 0.9
    schedule: Literal["cosine", "constant"] = "cosine"
    warmup: float = 0.0
    mixed_precision: bool = True
    compile: bool = False

    def rate_at(self, progress: float) -> float:
        """The learning rate once the fraction `progress` of the run is done."""
        if progress < self.warmup:
            return self.learning_rate * progress / self.warmup
        if self.schedule == "constant":
            return self.learning_rate
        return self.learning_rate * (1 + math.cos(math.pi * (progress - self.warmup) / (1 - self.warmup))) / 2

    def create(self, module: nn.Module) -> torch.optim.Optimizer:
        """An optimizer of the trainable parameters of `module`."""
        if self.optimizer == "lars":
            return Lars(_lars_groups(module), self.learning_rate, self.momentum, self.weight_decay)
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        shared: dict[str, Any] = {"lr": self.learning_rate, "weight_decay": self.weight_decay}
        if self.optimizer == "sgd":
            return torch.optim.SGD(parameters, momentum=self.momentum, foreach=True, **shared)
        return torch.optim.AdamW(parameters, betas=(self.momentum, 0.999), fused=True, **shared)


class Lars(torch.optim.SGD):
    """SGD whose step on each weight is `trust` times that weight's norm (You et al. 2017).

    A group's `ratio` is "tensor", "row" for a ratio per slice of the first axis, or None for plain SGD
    with no decay. timm's LARS has no "row", and would share one ratio among all the dependence networks.
    """

    def __init__(
        self, groups: Iterable[dict[str, Any]], lr: float, momentum: float, decay: float, trust: float = 0.001
    ) -> None:
        super().__init__([{**group, "decay": decay, "trust": trust} for group in groups], lr, momentum)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if group["ratio"] is None or weight.grad is None:
                    continue
                axes = tuple(range(1 if group["ratio"] == "row" else 0, weight.ndim))
                weight_norm = torch.linalg.vector_norm(weight, dim=axes, keepdim=True)
                gradient_norm = torch.linalg.vector_norm(weight.grad, dim=axes, keepdim=True)
                ratio = group["trust"] * weight_norm / (gradient_norm + group["decay"] * weight_norm)
                ratio = torch.where((weight_norm > 0) & (gradient_norm > 0), ratio, 1.0)
                weight.grad.add_(weight, alpha=group["decay"]).mul_(ratio)
        super().step()


def _lars_groups(module: nn.Module) -> list[dict[str, Any]]:
    by_ratio: dict[str | None, list[nn.Parameter]] = {"tensor": [], "row": [], None: []}
    for owner in module.modules():
        adapted = "row" if isinstance(owner, DependenceNetworks) else "tensor"
        for name, parameter in owner.named_parameters(recurse=False):
            if parameter.requires_grad:
                by_ratio[None if parameter.ndim <= 1 or name.endswith("bias") else adapted].append(parameter)
    return [{"params": parameters, "ratio": ratio} for ratio, parameters in by_ratio.items() if parameters]
