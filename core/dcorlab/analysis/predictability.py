"""How well freshly fitted networks predict each dimension of an embedding from the others."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcorlab.nn.dependence_networks import DependenceNetworks
from dcorlab.stats import Estimate
from dcorlab.stats._ridge import standardized

MIN_ROWS = 25

_WEIGHTS_PER_UNIT = 2**16  # all predictors of d dimensions take d² per hidden unit: too many past d = 256
_RIDGES = [10 ** (exponent / 2) for exponent in range(-12, 7)]
_BATCH, _STEPS_PER_ROUND, _ROUNDS, _PATIENCE = 128, 25, 80, 6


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
    progress: Callable[[float], None] | None = None,
    groups: Tensor | None = None,
) -> Predictability:
    """Fit on 60% of the rows or groups, choose the penalty and the stopping point on 20%, and score 20%."""
    n, d = z.shape
    random = torch.Generator().manual_seed(seed)
    codes = torch.arange(n) if groups is None else groups
    units = int(codes.max()) + 1
    places, order = torch.randperm(units, generator=random).argsort()[codes].sort(stable=True)
    ends = [int((places < units * fifths // 5).sum()) for fifths in (3, 4)]
    rows = standardized(z.detach())[order.to(z.device)]
    train, validation, test = (rows - rows[: ends[0]].mean(dim=0)).tensor_split(ends)
    scored = (places[ends[1] :] - places[ends[1]]).to(z.device)
    targets = torch.randperm(d, generator=random)[: _WEIGHTS_PER_UNIT // d].to(z.device)

    residual = _linear_residual_map(train, validation, targets)
    networks = _networks_at_zero(d, targets, hidden, seed).to(z.device, torch.float32)
    _fit(
        networks,
        train.float(),
        (train @ residual).float(),
        validation.float(),
        (validation @ residual).float(),
        random,
        progress,
    )
    with torch.no_grad():
        left_by_linear = test @ residual
        left_by_both = left_by_linear - _predict(networks, test.float())
    return Predictability(
        _mean_square(left_by_linear, scored), _mean_square(left_by_both, scored), len(targets)
    )


def _linear_residual_map(train: Tensor, validation: Tensor, targets: Tensor) -> Tensor:
    """[d, targets]: takes a row to the errors of the best ridge regressions.

    Column i of (C + λI)⁻¹, scaled to 1 at place i, gives the residual of dimension i on all the others.
    """
    variances, axes = torch.linalg.eigh(train.T @ train / len(train))

    def at(ridge: float) -> Tensor:
        precision = (axes / (variances.clamp(min=0) + ridge)) @ axes[targets].T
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
    progress: Callable[[float], None] | None,
) -> None:
    """Train until the validation error stops falling, and go back to the weights where it was lowest."""
    # Adam moves every weight by about the same step, so more inputs need a smaller one.
    optimizer = torch.optim.AdamW(networks.parameters(), lr=0.03 / math.sqrt(rows.shape[1]), fused=True)
    best_error, best_round, best_weights = math.inf, 0, {}
    for done in range(_ROUNDS + 1):
        error = functional.mse_loss(_predict(networks, validation_rows), validation_wanted).item()
        if error < best_error:
            best_error, best_round = error, done
            best_weights = {name: weight.clone() for name, weight in networks.state_dict().items()}
        if done == _ROUNDS or done - best_round >= _PATIENCE:
            break
        for batch in torch.randint(len(rows), (_STEPS_PER_ROUND, _BATCH), generator=random).to(rows.device):
            optimizer.zero_grad()
            functional.mse_loss(networks(rows[batch]), wanted[batch]).backward()
            optimizer.step()
        if progress:
            progress(done / _ROUNDS)
    networks.load_state_dict(best_weights)


def _mean_square(errors: Tensor, groups: Tensor) -> Estimate:
    totals, sizes = groups.bincount(errors.square().mean(dim=1)), groups.bincount()
    return Estimate(totals.sum() / len(errors), (totals.sum() - totals) / (len(errors) - sizes))
