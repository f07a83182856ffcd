"""A linear classifier on frozen features."""

from collections import deque

import torch
from torch import Tensor, nn

_ROUNDS, _STEPS_PER_ROUND, _HISTORY, _LINE_STEPS = 10, 20, 20, 3
_FLAT_BELOW, _LONGEST_STEP = 1e-6, 100.0


@torch.no_grad()
def linear_probe(features: Tensor, labels: Tensor, classes: int) -> nn.Linear:
    """Logistic regression on standardised features with an L2 penalty of ½‖W‖², as a layer on raw ones."""
    mean, spread = features.mean(dim=0), features.std(dim=0, correction=0)
    # A feature that barely moves on these images would otherwise give attacks an enormous lever.
    spread = spread.maximum(0.1 * spread.mean() + 1e-12)
    inputs = nn.functional.pad((features - mean) / spread, (0, 1), value=1.0)
    weights = _fit(inputs, (labels[:, None] == torch.arange(classes, device=labels.device)).to(inputs.dtype))
    probe = nn.Linear(features.shape[1], classes, device=features.device).requires_grad_(False)
    probe.weight.copy_(weights[:-1].T / spread)
    probe.bias.copy_(weights[-1] - probe.weight @ mean)
    return probe


def _fit(inputs: Tensor, wanted: Tensor) -> Tensor:
    """[columns, classes] by L-BFGS. torch's own waits for the device several times in every step."""
    n, columns = inputs.shape
    decay = nn.functional.pad(inputs.new_ones(columns - 1, 1), (0, 0, 0, 1))  # none on the bias
    weights, logits = inputs.new_zeros(columns, wanted.shape[1]), torch.zeros_like(wanted)

    def gradient_now() -> Tensor:
        return (inputs.T @ (logits.softmax(dim=1) - wanted) + decay * weights) / n

    gradient = gradient_now()
    history: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_HISTORY)
    for _ in range(_ROUNDS):
        for _ in range(_STEPS_PER_ROUND):
            direction = -_times_inverse_hessian(gradient, history)
            shift, decayed = inputs @ direction, decay * direction
            length = _best_length(logits, shift, wanted, _dot(decayed, weights), _dot(decayed, direction))
            weights += length * direction
            logits += length * shift
            earlier, gradient = gradient, gradient_now()
            step, change = length * direction, gradient - earlier
            curvature = _dot(step, change)
            history.append((step, change, torch.where(curvature > 1e-20, 1 / curvature, 0)))
        if gradient.abs().max() < _FLAT_BELOW:
            break
    return weights


def _times_inverse_hessian(vector: Tensor, history: deque[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
    """The two-loop recursion of L-BFGS, over steps, changes of gradient and 1 / their product."""
    amounts = []
    for step, change, inverse in reversed(history):
        amounts.append(inverse * _dot(step, vector))
        vector = vector.addcmul(amounts[-1], change, value=-1)
    if history:
        _, change, inverse = history[-1]
        vector = vector / torch.where(inverse > 0, inverse * _dot(change, change), 1)
    for step, change, inverse in history:
        vector = vector.addcmul(amounts.pop() - inverse * _dot(change, vector), step)
    return vector


def _best_length(logits: Tensor, shift: Tensor, wanted: Tensor, slope: Tensor, curvature: Tensor) -> Tensor:
    """How far to go along `shift`, by Newton within a bracket. `slope` and `curvature` are the penalty's."""
    length, low, high = slope.new_zeros(()), slope.new_zeros(()), slope.new_full((), _LONGEST_STEP)
    for _ in range(_LINE_STEPS):
        shares = logits.addcmul(length, shift).softmax(dim=1)
        centred = shift - (shares * shift).sum(dim=1, keepdim=True)
        first = _dot(shares - wanted, shift) + slope + length * curvature
        newton = length - first / (_dot(shares * centred, centred) + curvature)
        low, high = torch.where(first < 0, length, low), torch.where(first < 0, high, length)
        length = torch.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
    return length


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return first.flatten() @ second.flatten()
