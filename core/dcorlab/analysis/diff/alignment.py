"""The linear map from new vectors to old ones, and what it leaves unexplained in each sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.diff.layers import row_cosines, side_by_side
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress
from dcorlab.data.splits import random_parts
from dcorlab.features.sources import Array, loaded

FITTED_ROWS = 25_000
_FOLDS = 5
_TUNING_ROWS = 2000
_PENALTIES = 10.0 ** np.arange(-8, 5, 1.5)  # for vectors of length 1
_WIDEST = 8192


@dataclass(frozen=True, eq=False)
class Alignment:
    """Ridge regressions that shrink towards a multiple of the identity, where the widths are equal.

    A model that hardly changed then needs few samples. No sample is mapped by a matrix that was fitted on
    its group.
    """

    folds: np.ndarray  # each sample's
    without_fold: list[Tensor]
    matrix: np.ndarray  # fitted on all folds: new @ matrix is close to old

    @classmethod
    def fit(cls, old: Array, new: Array, groups: np.ndarray | None, seed: int, progress: Progress) -> Self:
        from sklearn.linear_model import Ridge, RidgeCV

        if (width := max(old.shape[1], new.shape[1])) > _WIDEST:
            raise InputError(
                f"The vectors have {width:,} dimensions; the limit is {_WIDEST:,}. Pool them first."
            )
        random = np.random.default_rng([seed, 1])
        units = np.arange(len(old)) if groups is None else groups
        folds = random_parts(units, _FOLDS, seed)
        rows = np.sort(random.permutation(len(old))[:FITTED_ROWS])
        x, y = (loaded(values, rows).cpu().numpy().astype(np.float64) for values in (new, old))
        x /= (length := np.linalg.norm(x) / len(x) ** 0.5 or 1.0)

        def fitted(model: Ridge | RidgeCV, chosen: np.ndarray) -> np.ndarray:
            inputs, targets, start = x[chosen], y[chosen], np.zeros((x.shape[1], y.shape[1]))
            if x.shape == y.shape and inputs.any():
                np.fill_diagonal(start, scale := np.vdot(inputs, targets) / np.vdot(inputs, inputs))
                targets -= scale * inputs
            return (start + model.fit(inputs, targets).coef_.reshape(y.shape[1], -1).T) / length

        one_of_each = np.unique(units[rows], return_index=True)[1]  # or a copy would predict its original
        fitted(
            tuning := RidgeCV(_PENALTIES, fit_intercept=False), random.permutation(one_of_each)[:_TUNING_ROWS]
        )
        matrices = []
        for fold in range(_FOLDS + 1):  # the last leaves nothing out
            progress((fold + 1) / (_FOLDS + 2))
            matrices.append(
                fitted(Ridge(tuning.alpha_, fit_intercept=False), folds[rows] != fold).astype(np.float32)
            )
        return cls(folds, [torch.from_numpy(matrix) for matrix in matrices[:-1]], matrices[-1])

    def apply(self, vectors: Tensor, rows: np.ndarray | slice) -> Tensor:
        """The new `vectors` of those samples, in the old space."""
        mapped = vectors.new_empty(len(vectors), self.matrix.shape[1])
        for fold, matrix in enumerate(self.without_fold):
            chosen = torch.from_numpy(np.flatnonzero(self.folds[rows] == fold))
            mapped[chosen] = vectors[chosen] @ matrix.to(vectors)
        return mapped

    def cosines(self, old: Array, new: Array, progress: Progress) -> np.ndarray:
        """Of each old vector with its mapped new one. A change that all samples share leaves it at 1."""
        cosines = np.empty(len(old))
        for rows, a, b in side_by_side(old, new, progress):
            cosines[rows] = row_cosines(a, self.apply(b, rows))
        return cosines
