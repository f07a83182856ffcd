"""A test of conditional independence: the covariance of what z leaves of x and of y.

It is the generalised covariance measure (Shah and Peters 2020) for many columns. One basis of functions of z
is projected out of both sides, and the null distribution comes from flipping the signs of x's residuals,
group by group, and projecting again (Hemerik, Goeman and Finos 2020).

An effect of z that the basis misses looks like dependence. So a rejection stands only if there are enough
samples to have seen such an effect, a richer learner does not explain it, and z predicts nothing of the rest.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.base.progress import progress_bar
from dcorlab.stats._confounding import has_interaction, learned_functions, predicts
from dcorlab.stats.ridge import standardized

ASSUMPTIONS = (
    "Samples, or their groups, are independent. z acts on x and y through smooth functions of its columns, "
    "of distances or of a few mixtures of its columns, or through products of up to three. Confounding "
    "that oscillates quickly across many columns looks like noise at any practical sample size: no test of "
    "conditional independence holds for every distribution."
)
MIN_UNITS = 20

_LEVEL = 0.05
# A mixture of z's columns that makes x and y correlate by r shows in this many rows a column, divided by r.
_ROWS_PER_COLUMN = 10
_WAY_OUT = "Add samples, or condition on fewer columns, such as z's leading principal components."

_COMPONENTS = 128
_KNOTS = torch.tensor([0.1, 0.3, 0.5, 0.7, 0.9], dtype=torch.float64)
_WAVES = 4
_MAX_BASIS, _ROUNDS, _ENTRIES_AT_ONCE = 768, 8, 2**22


@torch.no_grad()
def conditional_statistics(
    x: Tensor, y: Tensor, z: Tensor, groups: Tensor | None, resamples: int, seed: int
) -> tuple[Tensor, Tensor]:
    """The residuals' mean squared correlation, and [resamples] draws of it under the null, in float64."""
    x, y, z = (standardized(sample.detach().cpu().double()) for sample in (x, y, z))
    codes = torch.arange(len(x)) if groups is None else groups.cpu().unique(return_inverse=True)[1]
    units, random = int(codes.max()) + 1, torch.Generator().manual_seed(seed)
    if units < MIN_UNITS:
        raise InputError(f"A conditional test needs {MIN_UNITS} independent samples, but there are {units}.")
    signs = torch.randint(2, (resamples + 1, units), generator=random, dtype=torch.int8) * 2 - 1
    signs[0] = 1
    with torch.autocast("cpu", enabled=False), progress_bar("Regressions") as advance:
        x, y = _leading(x), _leading(y)
        basis = _fitted_basis(z, torch.cat([x, y], dim=1), units, random)
        advance(0.2)
        test = _residual_test(x, y, basis, signs, codes, random)
        advance(0.5)
        if test.rejects and len(z.unique(dim=0)) > basis.axes.shape[1]:  # else it holds every function of z
            _check_size(test, basis, units)
            # Once part of such an effect is learned, the rest may hide.
            interacts = has_interaction(z, test.shared, basis.project, codes)
            target = standardized(x @ test.of_x[: x.shape[1]] + y @ test.of_y[: y.shape[1]])
            if (functions := learned_functions(basis.whitened, target, codes, random)) is not None:
                basis.add_if_room(functions)
                test = _residual_test(x, y, basis, signs, codes, random)
            advance(0.8)
            if test.rejects:
                _check_size(test, basis, units)
                if interacts or predicts(basis.whitened, test.shared, basis.project, codes, random):
                    raise InputError(
                        f"z still predicts what x and y share after the regressions: {units:,} independent "
                        f"samples are too few to learn how it acts on them. {_WAY_OUT}"
                    )
        advance(1)
    return test.values[0], test.values[1:]


class _ResidualTest(NamedTuple):
    values: Tensor  # as the rows are, then under each flip
    # The mixtures of each side's residuals that are most related, their sum [n], and their correlation.
    of_x: Tensor
    of_y: Tensor
    shared: Tensor
    correlation: float

    @property
    def rejects(self) -> bool:
        return bool((self.values >= self.values[0]).sum() <= _LEVEL * len(self.values))


def _fitted_basis(z: Tensor, values: Tensor, units: int, random: torch.Generator) -> "_Basis":
    basis = _Basis(z, units, random)
    basis.add_indices(values)
    if z.shape[1] <= basis.room:
        basis.offer(basis.shared_curve(z, values), values, evidence=2)
    basis.offer(_products(z, basis.room), values, evidence=3)
    for sharpness in 1, 3:
        basis.offer(_bumps(z, basis.room // 3, sharpness, random), values, evidence=2)
    basis.learn(values, share=0.9)
    return basis


def _residual_test(
    x: Tensor, y: Tensor, basis: "_Basis", signs: Tensor, codes: Tensor, random: torch.Generator
) -> _ResidualTest:
    # A function of a residual is a function of x and z, so it too is unrelated to y under the null.
    shapes = [_nonlinear(basis.scaled_residuals(side), random) for side in (x, y)]
    basis.learn(torch.cat(shapes, dim=1), share=1.0)
    x, y = (
        torch.cat([basis.residuals(side), basis.residuals(shape) * 0.7], dim=1)
        for side, shape in zip((x, y), shapes, strict=True)
    )
    left, _, right = torch.linalg.svd(x.T @ y, full_matrices=False)
    first, second = standardized(x @ left[:, 0]), standardized(y @ right[0])
    values = _flipped_correlations(x, y, basis.axes, signs, codes)
    return _ResidualTest(values, left[:, 0], right[0], first + second, float((first * second).mean()))


def _check_size(test: _ResidualTest, basis: "_Basis", units: int) -> None:
    rank = basis.whitened.shape[1]
    needed = math.ceil(_ROWS_PER_COLUMN * (rank - 1) / max(test.correlation, 1e-9))
    if units < needed:
        raise InputError(
            f"What the regressions on z leave of x and y is related (r = {test.correlation:.2f}), but "
            f"{units:,} independent samples are too few to tell that from an effect of z's {rank} columns "
            f"which they missed. It takes about {needed:,}. {_WAY_OUT}"
        )


class _Basis:
    """Orthonormal functions of z: a fixed start, and then the curves that the data call for."""

    def __init__(self, z: Tensor, units: int, random: torch.Generator) -> None:
        self.axes = torch.full((len(z), 1), len(z) ** -0.5, dtype=z.dtype)
        self._units = units
        self._add(z)
        rank = self.axes.shape[1] - 1
        if 2 * rank > units:
            raise InputError(
                f"z has {rank} independent columns, so the test needs {2 * rank} independent samples, but "
                f"there are {units}. {_WAY_OUT}"
            )
        self._linear, self._limit = self.axes, rank + min((units - rank) * 2 // 3, _MAX_BASIS)
        self._curves = _splines(torch.cat([z, z.norm(dim=1, keepdim=True)], dim=1))
        if len(self._curves.flatten(0, 1)) <= units / 8:
            self._add(self._curves.flatten(0, 1).T)
        if rank <= units / 8:  # a wider z needs the room for its own columns
            self._add(_bumps(z, min(int(2 * units**0.5), units // 8), 1, random))

    @property
    def room(self) -> int:
        return max(self._limit - self.axes.shape[1], 0)

    @property
    def whitened(self) -> Tensor:
        return self._linear[:, 1:] * len(self._linear) ** 0.5

    def add_if_room(self, functions: Tensor) -> None:
        """A quarter of the samples must be left for the test."""
        if self.axes.shape[1] + functions.shape[1] <= 0.75 * self._units:
            self._add(functions)

    def add_indices(self, values: Tensor) -> None:
        """Also offer curves in each column's linear prediction, for a z that acts through its mixtures."""
        if self._linear.shape[1] > 2:
            self._curves = torch.cat([self._curves, _splines(self._linear @ (self._linear.T @ values))])

    def shared_curve(self, z: Tensor, values: Tensor) -> Tensor:
        """[n, d]: the one curve that explains most of `values` when it is applied to every column of z."""
        pooled = torch.linalg.svd(_splines(z.reshape(-1, 1))[0].T, full_matrices=False).U
        shapes, left = self.project(pooled.T.view(-1, *z.shape)), self.residuals(values)

        def solve(gram: Tensor, moments: Tensor) -> Tensor:
            return torch.linalg.pinv(gram, atol=1e-12, rtol=1e-9, hermitian=True) @ moments

        flat, fits = shapes.flatten(1), (shapes.mT @ left).flatten(1)
        squares, turns = torch.linalg.eigh(flat @ flat.T)
        turns = turns * torch.where(squares > 1e-8, squares, torch.inf).rsqrt()
        mixture = turns @ torch.linalg.eigh(turns.T @ fits @ fits.T @ turns).eigenvectors[:, -1]
        for _ in range(_ROUNDS // 2):  # alternating least squares, over the weights and the curve
            curves = torch.tensordot(mixture, shapes, dims=1)
            parts = (shapes @ solve(curves.T @ curves, curves.T @ left)).flatten(1)
            mixture = solve(parts @ parts.T, parts @ left.flatten())
        return (pooled @ mixture).view(z.shape)

    def offer(self, functions: Tensor, values: Tensor, evidence: float) -> None:
        """Add all of `functions` if together they beat noise by `evidence` standard deviations."""
        before, left = self.axes, self.residuals(values)
        self._add(functions)
        added, count = self.axes[:, before.shape[1] :], max(int(left.any(dim=0).sum()), 1)
        terms = max(added.shape[1], 1) * count
        ratio = (added.T @ left).square().sum() / terms * (1 - before.shape[1] / len(left))
        if ratio < 1 + evidence * (2 / terms) ** 0.5 or self.axes.shape[1] > self._limit:
            self.axes = before

    def learn(self, values: Tensor, share: float) -> None:
        """Add each variable's best curve, while one explains more of `values` than it would of noise."""
        for _ in range(_ROUNDS):
            room = int(share * self._limit) - self.axes.shape[1]
            left = self.residuals(values)
            if room <= 0 or not (count := int(left.any(dim=0).sum())):
                return
            # `left` is orthogonal to the axes, so the curves need projecting only in their own products.
            overlaps, fits = (self._curves @ torch.cat([self.axes, left], dim=1)).split(
                [self.axes.shape[1], left.shape[1]], dim=2
            )
            squares, turns = torch.linalg.eigh(self._curves @ self._curves.mT - overlaps @ overlaps.mT)
            turns = turns * torch.where(squares > 1e-8, squares, torch.inf).rsqrt()[:, None]
            fits = turns.mT @ fits
            strengths, mixtures = torch.linalg.eigh(fits @ fits.mT)
            noise = (
                (fits.shape[1] ** 0.5 + count**0.5 + 0.5) ** 2 * len(left) / (len(left) - self.axes.shape[1])
            )
            best = strengths[:, -1].topk(min(len(fits), (room + 1) // 2))
            chosen = best.indices[best.values > max(noise, best.values[0].item() / 4)]
            if not len(chosen):
                return
            self._add((self._curves[chosen].mT @ (turns @ mixtures)[chosen, :, -1:])[..., 0].T)

    def residuals(self, values: Tensor) -> Tensor:
        """Standardized; zero for a column that z determines."""
        left = self.project(values)
        return standardized(left * (left.square().sum(dim=0) > 1e-11 * values.square().sum(dim=0)))

    def scaled_residuals(self, values: Tensor) -> Tensor:
        """With the shrinkage undone that rows of high leverage have on both sides alike."""
        kept = (1 - self.axes.square().sum(dim=1, keepdim=True)).clamp(min=1e-6)
        return standardized(self.residuals(values) / kept.sqrt())

    def project(self, values: Tensor) -> Tensor:
        return values - self.axes @ (self.axes.T @ values)

    def _add(self, functions: Tensor) -> None:
        scaled = functions / functions.norm(dim=0).clamp(min=1e-300)
        axes, sizes, _ = torch.linalg.svd(self.project(self.project(scaled)), full_matrices=False)
        self.axes = torch.cat([self.axes, axes[:, sizes > 1e-6]], dim=1)


def _splines(variables: Tensor) -> Tensor:
    """[variables, 8, n]: a cubic spline basis of each column, with knots at its quantiles."""
    columns = standardized(variables).T.contiguous()[:, None]
    knots = columns.sort(dim=2).values[:, :, (_KNOTS * len(variables)).long()].mT
    curves = torch.cat([columns, columns**2, columns**3, (columns - knots).relu() ** 3], dim=1)
    return curves / curves.norm(dim=2, keepdim=True).clamp(min=1e-300)


def _bumps(z: Tensor, count: int, sharpness: float, random: torch.Generator) -> Tensor:
    centres = z[torch.randperm(len(z), generator=random)[: max(count, 1)]]
    return (-sharpness * torch.cdist(z, centres).square() / z.shape[1]).exp()


def _products(z: Tensor, room: int) -> Tensor:
    """Of every two of z's principal components, or of as many leading ones as fill half the room."""
    count = z.shape[1] if z.shape[1] * (z.shape[1] + 1) <= 2 * room else max(1, int(room**0.5 - 0.5))
    components = torch.linalg.svd(z, full_matrices=False).U
    first, second = torch.triu_indices(count, count)
    return components[:, first] * components[:, second]


def _leading(values: Tensor) -> Tensor:
    if values.shape[1] <= _COMPONENTS:
        return values
    if values.shape[1] > len(values):
        return standardized(torch.linalg.eigh(values @ values.T).eigenvectors[:, -_COMPONENTS:])
    return standardized(values @ torch.linalg.eigh(values.T @ values).eigenvectors[:, -_COMPONENTS:])


def _nonlinear(residuals: Tensor, random: torch.Generator) -> Tensor:
    """Each column's size, and a few waves across all of them, for dependence that is not a correlation."""
    width = residuals.shape[1]
    directions = torch.randn(width, _WAVES, generator=random, dtype=residuals.dtype)
    phases = residuals @ (directions / directions.norm(dim=0)) * torch.linspace(1, 3, _WAVES)
    waves = torch.where(torch.arange(_WAVES) % 2 == 0, phases.cos(), phases.sin())
    return standardized(torch.cat([residuals.abs(), waves], dim=1))


def _flipped_correlations(x: Tensor, y: Tensor, axes: Tensor, signs: Tensor, codes: Tensor) -> Tensor:
    """‖x'Wy‖² / (‖PWx‖² ‖y‖²) for each row W of `signs`, where P removes the span of `axes`."""
    against, values = torch.cat([y, axes], dim=1), []
    for part in signs.split(max(1, _ENTRIES_AT_ONCE // x.numel())):
        squares = ((x.T * part[:, None, codes]) @ against).square_().sum(dim=1)
        left = x.square().sum() - squares[:, y.shape[1] :].sum(dim=1)
        values.append(squares[:, : y.shape[1]].sum(dim=1) / (left * y.square().sum()).clamp(min=1e-300))
    return torch.cat(values)
