"""The probe that is not closed-form: it finds a few telling columns among many, where a kernel cannot."""

import torch
from torch import Tensor
from torch.nn import functional

from dcorlab.stats.ridge import FOLDS, Fit

_HIDDEN, _BATCH, _STEPS_PER_ROUND, _ROUNDS, _PATIENCE = 64, 96, 25, 30, 4


@torch.inference_mode(False)
@torch.enable_grad()
def fit_networks(features: Tensor, targets: Tensor, folds: Tensor, classes: bool, seed: int) -> Fit:
    """A two-layer network for each fold, trained on three other folds and stopped on the fourth."""
    random, width = torch.Generator().manual_seed(seed), features.shape[1]
    inputs, wanted = (features * width**0.5).float(), targets.float()
    scored = folds == torch.arange(FOLDS)[:, None]
    stopping = scored.roll(-1, dims=0)
    training = (~scored & ~stopping).float()

    first = torch.randn(FOLDS, width, _HIDDEN, generator=random, dtype=inputs.dtype) / (4 * width**0.5)
    shapes = [(1, _HIDDEN), (_HIDDEN, wanted.shape[1]), (1, wanted.shape[1])]
    weights = [part.requires_grad_() for part in (first, *(first.new_zeros(FOLDS, *s) for s in shapes))]
    optimizer = torch.optim.AdamW(weights, lr=min(0.02, 0.08 / width**0.5), weight_decay=0.5, fused=True)

    def forward(rows: Tensor) -> Tensor:
        return (rows @ weights[0] + weights[1]).relu() @ weights[2] + weights[3]

    loss = functional.cross_entropy if classes else functional.mse_loss
    predictions, errors, last_gain = torch.zeros_like(targets), targets.new_full((FOLDS,), torch.inf), 0
    for done in range(_ROUNDS):
        drawn = training.multinomial(_STEPS_PER_ROUND * _BATCH, replacement=True, generator=random)
        for batch in drawn.split(_BATCH, dim=1):
            optimizer.zero_grad()
            loss(forward(inputs[batch]).flatten(0, 1), wanted[batch].flatten(0, 1)).backward()
            optimizer.step()
        with torch.no_grad():
            answers = (forward(inputs).softmax(dim=2) if classes else forward(inputs)).double()
        now = ((answers - targets).square().sum(dim=2) * stopping).sum(dim=1)
        if (now < errors - 1e-3 * stopping.sum(dim=1)).any():
            last_gain = done
        for fold in (now < errors).nonzero().flatten():
            errors[fold], predictions[scored[fold]] = now[fold], answers[fold, scored[fold]]
        if done - last_gain >= _PATIENCE:
            break
    return Fit(predictions, errors)
