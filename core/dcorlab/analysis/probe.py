"""A linear classifier on frozen features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def linear_probe(features: Tensor, labels: Tensor, classes: int) -> nn.Linear:
    """Logistic regression on standardised features with an L2 penalty of ½‖W‖², as a layer on raw ones."""
    mean, spread = features.mean(dim=0), features.std(dim=0, correction=0)
    # A feature that barely moves on these images would otherwise give attacks an enormous lever.
    spread = spread.clamp(min=0.1 * spread.mean().item() + 1e-12)
    standardised = (features - mean) / spread
    probe = nn.Linear(features.shape[1], classes, device=features.device)
    nn.init.zeros_(probe.weight)
    nn.init.zeros_(probe.bias)
    optimizer = torch.optim.LBFGS(probe.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(probe(standardised), labels) + probe.weight.square().sum() / (2 * len(labels))
        value.backward()
        return value.detach()

    optimizer.step(loss)
    with torch.no_grad():
        probe.weight.div_(spread)
        probe.bias.sub_(probe.weight @ mean)
    return probe.requires_grad_(False)
