"""Cross-fitted ridge regression, linear and with a Gaussian kernel: the closed-form part of the probes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dcorlab.base.progress import Progress, silent

FOLDS = 5

# For features whose variances sum to 1.
_PENALTIES = (1e-7, 1e-4, 1e-2, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
_KERNEL_SHARPNESS = (0.7, 4.0)


@dataclass(frozen=True)
class Fit:
    """One learner's answers for the rows that it did not see."""

    predictions: Tensor  # [n, c]
    errors: Tensor  # [FOLDS]: for each fold, a validation error that owes nothing to that fold's targets


def fitting_cost(rows: int, targets: int, width: int) -> float:
    """Rough seconds for `Ridge.fit` on a laptop: its products, and 50 factorizations with their solutions."""
    side = min(width, 0.7 * rows)
    return (
        0.02 + (10 * rows * side**2 + 25 * side**3 + 50 * (rows + 4 * side) * (side + 100) * targets) / 5e10
    )


def best_of(fits: Sequence[Fit], folds: Tensor) -> Fit:
    """In each fold, the learner that did best on the other folds."""
    errors, chosen = torch.stack([fit.errors for fit in fits]).min(dim=0)
    predictions = fits[0].predictions.clone()
    for fold, index in enumerate(chosen.tolist()):
        predictions[folds == fold] = fits[index].predictions[folds == fold]
    return Fit(predictions, errors)


def standardized(values: Tensor) -> Tensor:
    """Zero mean and unit variance in each column; a constant one becomes all zero."""
    moved = values - values[0]  # exact for a constant
    centred = moved - moved.mean(dim=0)
    deviations = centred.square().mean(dim=0).sqrt()
    return centred / torch.where(deviations > 0, deviations, 1)


def unit_features(values: Tensor) -> Tensor:
    """Standardized float64 columns whose variances sum to 1. More than n become n, with the same geometry."""
    n, width = values.shape
    parts = (standardized(part.double()) for part in values.split(max(n, 1024), dim=1))
    if width <= n:
        features = next(parts)
    else:
        squares, axes = torch.linalg.eigh(sum(part @ part.T for part in parts))
        features = axes * torch.where(squares > 1e-14 * squares[-1], squares, 0).sqrt()
    return features * (n / features.square().sum().clamp(min=1e-300)).sqrt().clamp(max=1)


def kernel_features(features: Tensor, landmarks: Tensor) -> Iterator[Tensor]:
    """Nyström features of a wide and a narrow Gaussian kernel, anchored at the rows `landmarks`."""
    squares = torch.cdist(features, features[landmarks]).square_()
    for sharpness in _KERNEL_SHARPNESS:
        kernel = (-sharpness * squares).exp_()
        root = torch.linalg.cholesky(kernel[landmarks] + 1e-8 * torch.eye(len(landmarks)).to(kernel))
        mapped = torch.linalg.solve_triangular(root.T, kernel, upper=True, left=False)
        yield mapped - mapped[landmarks].mean(dim=0)


def _with_constant(features: Tensor) -> Tensor:
    return torch.cat([features, features.new_ones(len(features), 1)], dim=1)


class Ridge:
    """Regressions on one set of features, with some folds left out. Products are shared between them."""

    def __init__(self, features: Tensor, targets: Tensor, folds: Tensor) -> None:
        self._features = _with_constant(features)
        self._targets, self._folds = targets, folds
        self._by_rows = features.shape[1] > 0.7 * len(features)  # solve the smaller of the two systems
        side = self._features if self._by_rows else self._features.T
        self._products = side @ side.T

    def fit(self, stand_ins: Tensor | None = None, *, progress: Progress = silent) -> Fit:
        """Each fold's penalty is the best on its two neighbours, in fits that leave the fold out too.

        With `stand_ins`, the same regressions predict from those in place of the held-out rows' features.
        """
        errors = self._targets.new_zeros(FOLDS, len(_PENALTIES))
        for first in range(FOLDS):
            second = (first + 1) % FOLDS
            unseen = (self._folds == first) | (self._folds == second)
            in_first = self._folds[unseen] == first
            for index, predicted in enumerate(self.predict(unseen, _PENALTIES)):
                squares = (predicted - self._targets[unseen]).square_().sum(dim=1)
                errors[first, index] += squares[~in_first].sum()
                errors[second, index] += squares[in_first].sum()
            progress(0.8 * (first + 1) / FOLDS)
        least, chosen = errors.min(dim=1)
        predictions = torch.empty_like(self._targets)
        for fold, index in enumerate(chosen.tolist()):
            unseen = self._folds == fold
            (predictions[unseen],) = self.predict(unseen, [_PENALTIES[index]], stand_ins)
            progress(0.8 + 0.2 * (fold + 1) / FOLDS)
        return Fit(predictions, least)

    def predict(
        self, unseen: Tensor, penalties: Sequence[float], stand_ins: Tensor | None = None
    ) -> Iterator[Tensor]:
        """The rows `unseen` (a mask) from all the others, under each penalty."""
        mean = self._targets[~unseen].mean(dim=0)
        wanted = self._targets[~unseen] - mean
        if self._by_rows:
            system, queries = self._products[~unseen][:, ~unseen], self._products[unseen][:, ~unseen]
        else:
            queries = self._features[unseen]
            system, wanted = self._products - queries.T @ queries, self._features[~unseen].T @ wanted
        if stand_ins is not None:
            queries = _with_constant(stand_ins[unseen])
            queries = queries @ self._features[~unseen].T if self._by_rows else queries
        for penalty in penalties:
            penalized = system.clone()
            penalized.diagonal().add_(penalty)
            root, failed = torch.linalg.cholesky_ex(penalized)
            # A penalty below the rounding error of a singular system is no fit at all.
            yield mean.expand(len(queries), -1) if failed else mean + queries @ wanted.cholesky_solve(root)
