"""How well freshly fitted networks predict each dimension of an embedding from the others."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dcorlab.analysis.shares import grouped_mean
from dcorlab.base.progress import Progress, silent, steps
from dcorlab.data.splits import random_parts
from dcorlab.nn.dependence_networks import DependenceNetworks
from dcorlab.stats import Estimate, standardized

MIN_ROWS = 25

_WEIGHTS_PER_UNIT = 2**16  # all predictors of d dimensions take d² per hidden unit: too many past d = 256
_RIDGES = [10 ** (exponent / 2) for exponent in range(-12, 7)]
_BATCH, _STEPS_PER_ROUND, _ROUNDS, _PATIENCE = 128, 25, 80, 6
_MEMORIZING_BELOW = 0.8  # of the training error at the best round so far


@dataclass(frozen=True)
class Predictability:
    """Held-out mean squared errors on standardized dimensions: 1 is unpredictable, 0 is fully redundant."""

    linear: Estimate
    two_layer: Estimate
    dimensions: int  # how many were predicted, each from all the others


@torch.inference_mode(False)
@torch.enable_grad()
def held_out_errors(
    z: Tensor,
    hidden: int = 32,
    seed: int = 0,
    progress: Progress = silent,
    groups: Tensor | np.ndarray | None = None,
) -> Predictability:
    """Fit on 60% of the rows or groups, choose the penalty and the stopping point on 20%, and score 20%."""
    n, d = z.shape
    random = torch.Generator().manual_seed(seed)
    codes = np.arange(n) if groups is None else torch.as_tensor(groups).cpu().numpy()
    fifths, rows = random_parts(codes, 5, seed), standardized(z.detach())
    sides = [np.flatnonzero(side) for side in (fifths > 1, fifths == 1, fifths == 0)]
    rows -= rows[sides[0]].mean(dim=0)
    train, validation, test = (rows[side] for side in sides)
    targets = torch.randperm(d, generator=random)[: _WEIGHTS_PER_UNIT // d].to(z.device)

    on_linear, on_networks = steps(progress, _costs(n, d, hidden))
    residual = _linear_residual_map(train, validation, targets)
    on_linear(1.0)
    networks = _networks_at_zero(d, targets, hidden, seed).to(z.device, torch.float32)
    examples = [(side.float(), (side @ residual).float()) for side in (train, validation)]
    _fit(networks, *examples[0], *examples[1], random, on_networks)
    with torch.no_grad():
        left_by_linear = test @ residual
        left_by_both = left_by_linear - _predict(networks, test.float())
    linear, two_layer = (
        grouped_mean(left.square().mean(dim=1), codes[sides[2]]) for left in (left_by_linear, left_by_both)
    )
    return Predictability(linear, two_layer, len(targets))


def predicting_cost(n: int, d: int, hidden: int) -> float:
    """Rough seconds for `held_out_errors` on a laptop."""
    return sum(_costs(n, d, hidden))


def _costs(n: int, d: int, hidden: int) -> list[float]:
    step = 2e-3 + 4e-6 * d + min(d * d, _WEIGHTS_PER_UNIT) * hidden * 8e-9
    rank = min(0.6 * n, d)
    return [d * rank * (rank / 5e9 + n / 5e10), _usual_rounds(0.6 * n) * _STEPS_PER_ROUND * step]


def _usual_rounds(rows: float) -> float:
    return 2 + rows / 1000


def _linear_residual_map(train: Tensor, validation: Tensor, targets: Tensor) -> Tensor:
    """[d, targets]: takes a row to the errors of the best ridge regressions.

    Column i of (C + λI)⁻¹, scaled to 1 at place i, gives the residual of dimension i on all the others.
    """
    n, d = train.shape
    variances, vectors = torch.linalg.eigh(train @ train.T / n if n < d else train.T @ train / n)
    variances = variances.clamp(min=0)
    axes = train.T @ vectors / n**0.5 if n < d else vectors * variances.sqrt()  # C is axes @ axes.T
    own = functional.one_hot(targets, d).T

    def at(ridge: float) -> Tensor:
        precision = own - axes @ (axes[targets] / (variances + ridge)).T
        return precision / precision[targets].diagonal()

    return min(map(at, _RIDGES), key=lambda residual: (validation @ residual).square().mean().item())


def _networks_at_zero(d: int, targets: Tensor, hidden: int, seed: int) -> DependenceNetworks:
    """They predict 0 at first, so that the fit begins from the linear predictors' error."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        networks = DependenceNetworks(d, hidden, targets=targets)
    for parameter in networks.input_bias, networks.output_weight, networks.output_bias:
        nn.init.zeros_(parameter)
    return networks


@torch.no_grad()
def _predict(networks: DependenceNetworks, rows: Tensor) -> Tensor:
    return torch.cat([networks(part) for part in rows.split(1024)])


def _fit(
    networks: DependenceNetworks,
    rows: Tensor,
    wanted: Tensor,
    validation_rows: Tensor,
    validation_wanted: Tensor,
    random: torch.Generator,
    progress: Progress,
) -> None:
    """Train until the validation error stops falling, and go back to the weights where it was lowest."""
    # Adam moves every weight by about the same step, so more inputs need a smaller one.
    optimizer = torch.optim.AdamW(networks.parameters(), lr=0.03 / math.sqrt(rows.shape[1]), fused=True)
    best_error, best_round, best_weights, trained_at_best = math.inf, 0, {}, math.inf
    for done in range(_ROUNDS + 1):
        error = functional.mse_loss(_predict(networks, validation_rows), validation_wanted).item()
        trained = functional.mse_loss(_predict(networks, rows[:256]), wanted[:256]).item()
        if error < best_error:
            best_error, best_round, trained_at_best = error, done, trained
            best_weights = {name: weight.clone() for name, weight in networks.state_dict().items()}
        is_memorizing = done - best_round >= 2 and trained < _MEMORIZING_BELOW * trained_at_best
        if done == _ROUNDS or done - best_round >= _PATIENCE or is_memorizing:
            break
        for batch in torch.randint(len(rows), (_STEPS_PER_ROUND, _BATCH), generator=random).to(rows.device):
            optimizer.zero_grad()
            functional.mse_loss(networks(rows[batch]), wanted[batch]).backward()
            optimizer.step()
        progress(1 - math.exp(-2 * (done + 1) / _usual_rounds(len(rows))))
    networks.load_state_dict(best_weights)
