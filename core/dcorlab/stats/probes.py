"""Held-out probes: what can be read from features, and what one set of features adds to another.

Distance correlation describes geometry, which an invertible map changes, so a claim about information needs
probes too. Every row is scored by a probe that saw neither it nor its group.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress, silent, steps
from dcorlab.stats._copies import find_copies
from dcorlab.stats._pairing import pair_by_index
from dcorlab.stats._probe_network import fit_networks
from dcorlab.stats._samples import Sample, as_matrix
from dcorlab.stats._scores import Score, difference_of_shares, ratio_of_sums, share_of
from dcorlab.stats.ridge import (
    FOLDS,
    Fit,
    Ridge,
    best_of,
    fitting_cost,
    kernel_features,
    standardized,
    unit_features,
)

PROBE_ROWS = 5000

_LANDMARKS = 320
_REBUILDING_PENALTIES = (1e-13, 1e-10, 1e-7, 1e-4, 1e-2, 0.1, 1.0, 10.0)


class Gain(NamedTuple):
    """What one model adds to another."""

    score: Score  # that of both together minus that of `baseline`
    baseline: Fit  # the best probe that reads only the other model
    clear: bool  # above zero, and above what an invertible change of the model could explain
    copy: bool = False  # the other model is an image of this one that loses nothing


class HeldOutPredictions(NamedTuple):
    """A probe's answer for each sample that was used. All are on the CPU."""

    rows: Tensor  # [m]: which samples, in ascending order
    predictions: np.ndarray  # [m] of the classes' own values, or [m, columns] in the targets' units
    merits: Tensor  # [m]: 1 for a right class and 0 for a wrong one, or minus the scaled squared error
    score: Score


@dataclass(frozen=True)
class Probed:
    """A model's features on the probes' rows, and the best probe of them."""

    values: Tensor
    features: Tensor
    fit: Fit


class Probes:
    """One target and one split into folds, so that the scores of all models are paired.

    `targets` is [n] integers for classes, or [n, ...] floats. `groups` is [n] integers.
    Past `max_rows`, a seeded draw of the rows is used: `rows`.
    """

    def __init__(
        self,
        targets: Tensor,
        groups: Tensor | np.ndarray | None = None,
        seed: int = 0,
        max_rows: int = PROBE_ROWS,
    ) -> None:
        self._seed, self._random = seed, torch.Generator().manual_seed(seed)
        self.rows = torch.randperm(len(targets), generator=self._random)[:max_rows].sort().values
        targets = targets.detach().cpu()[self.rows]
        units = self.rows if groups is None else torch.as_tensor(groups).cpu()[self.rows]
        _, self._groups, self._sizes = units.unique(return_inverse=True, return_counts=True)
        if len(self._sizes) < FOLDS:
            raise InputError(f"Probes need {FOLDS} independent samples, but there are {len(self._sizes)}.")
        self.classes = None if targets.is_floating_point() else targets.unique(return_inverse=True)[1]
        if self.classes is None:
            centred = (moved := (targets.double() - targets[0]).reshape(len(targets), -1)) - moved.mean(dim=0)
            self.wanted = centred / centred.square().mean().sqrt().clamp(min=1e-300)
        else:
            self.wanted = torch.nn.functional.one_hot(self.classes).double()
        self._folds = self._deal_folds()
        self._order = torch.randperm(len(self.rows), generator=self._random)

    @property
    def metric(self) -> str:
        return "explained variance" if self.classes is None else "accuracy"

    def probe(self, values: Tensor, known: Fit | None = None, progress: Progress = silent) -> Probed:
        """The best of a linear and two kernel probes on [n, d] features, unless that is `known`."""
        values = values.detach().cpu()[self.rows]
        features = unit_features(values)
        return Probed(values, features, known or self._fit(features, progress=progress))

    def linear(self, values: Tensor) -> Fit:
        return Ridge(unit_features(values.detach().cpu()[self.rows]), self.wanted, self._folds).fit()

    def thorough(self, values: Tensor) -> Fit:
        """`probe`, or a two-layer network in the folds where that does better on its stopping rows."""
        probed = self.probe(values)
        networks = fit_networks(
            probed.features, self.wanted, self._folds, self.classes is not None, self._seed
        )
        # The ridge errors are sums over two folds, and the networks' over one.
        return best_of([probed.fit, Fit(networks.predictions, 2 * networks.errors)], self._folds)

    def merits(self, fit: Fit) -> Tensor:
        """[rows]: 1 for a right class and 0 for a wrong one, or minus the squared error."""
        if self.classes is None:
            return -(self.wanted - fit.predictions).square().sum(dim=1)
        return (fit.predictions.argmax(dim=1) == self.classes).double()

    def score(self, fit: Fit) -> Score:
        if self.classes is None:
            return Score(*(1 + part for part in self.difference(self.merits(fit))))
        return share_of(self.merits(fit), self._groups)

    def difference(self, merits: Tensor, level: float = 0.95) -> Score:
        """The mean of a paired difference of `merits`, in the metric's units."""
        if self.classes is None:
            return ratio_of_sums(merits, self.wanted.square().sum(dim=1), self._groups, level)
        return difference_of_shares(merits, self._groups, level)

    def both(self, x: Probed, y: Probed, progress: Progress = silent) -> Fit:
        """The best probe of two models together, which may be that of one alone."""
        joined = self._fit(_joined(x.features, y.features), progress=progress)
        return best_of([x.fit, y.fit, joined], self._folds)

    def gain(self, x: Probed, y: Probed, both: Fit, level: float = 0.95, progress: Progress = silent) -> Gain:
        """What x adds to y: the score of `both` minus that of the best probe of y alone.

        Regularized probes favour some geometries. So y may also feed the probe of both with its own linear
        reconstruction of x, and where the models are too wide for that, the gain must exceed what x loses
        when it is distorted to y's spectrum.
        """
        merits, baseline = self.merits(both), y.fit
        on_both, on_x, on_distorted = steps(progress, [4, 1, 1])
        wide = 2 * min(x.values.shape[1], y.values.shape[1]) >= len(self._sizes)
        rebuilt = self._rebuild(x.features, y.features)
        unexplained = (x.features - rebuilt).square().sum(dim=0)
        if (
            (unexplained <= 1e-4 * x.features.square().sum(dim=0)).all()
            or _is_monotone_image(x.values, y.values)
            or (wide and _has_the_axes_of(x.values, y.values))
        ):
            return Gain(self.difference(torch.zeros_like(merits), level), both, clear=False, copy=True)
        if self.difference(merits - self.merits(baseline), level).low > 0:
            joined = self._fit(_joined(x.features, y.features), _joined(rebuilt, y.features), on_both)
            helped = best_of([self._fit(x.features, rebuilt, on_x), y.fit, joined], self._folds)
            baseline = max(baseline, helped, key=lambda fit: self.merits(fit).sum().item())
        gained = merits - self.merits(baseline)
        score = self.difference(gained, level)
        clear = score.low > 0 and score.value >= 1e-3
        if clear and wide:
            distorted = self._fit(self._distort(x.features, y.features), progress=on_distorted)
            clear = self.difference(gained - self.merits(x.fit) + self.merits(distorted), level).low > 0
        return Gain(score, baseline, clear)

    def _deal_folds(self) -> Tensor:
        """Whole groups are dealt in turn, class by class, so that the folds are alike."""
        order = torch.randperm(len(self._sizes), generator=self._random)
        if self.classes is not None:
            of_group = torch.zeros_like(order).scatter_reduce(0, self._groups, self.classes, "amax")
            order = order[of_group[order].argsort(stable=True)]
        return (order.argsort() % FOLDS)[self._groups]

    def _fit(self, features: Tensor, stand_ins: Tensor | None = None, progress: Progress = silent) -> Fit:
        rows = features if stand_ins is None else torch.cat([features, stand_ins])
        maps, fits = [rows, *kernel_features(rows, self._order[:_LANDMARKS])], []
        costs = [fitting_cost(len(features), self.wanted.shape[1], mapped.shape[1]) for mapped in maps]
        for mapped, advance in zip(maps, steps(progress, costs), strict=True):
            own, *others = mapped.split(len(features))
            fits.append(Ridge(own, self.wanted, self._folds).fit(*others, progress=advance))
        return best_of(fits, self._folds)

    def _rebuild(self, wanted: Tensor, given: Tensor) -> Tensor:
        """The best held-out linear prediction of `wanted`. No label takes part."""
        ridge, rebuilt = Ridge(given, wanted, self._folds), torch.empty_like(wanted)
        first = self._folds == 0
        errors = [(guess - wanted[first]).norm() for guess in ridge.predict(first, _REBUILDING_PENALTIES)]
        penalty = _REBUILDING_PENALTIES[int(torch.stack(errors).argmin())]
        for fold in range(FOLDS):
            (rebuilt[self._folds == fold],) = ridge.predict(self._folds == fold, [penalty])
        return rebuilt

    def _distort(self, features: Tensor, model: Tensor) -> Tensor:
        """An invertible linear image of `features` that has the singular values of `model`.

        As far as those are more uneven than its own, that is taken to come from a random mixing.
        """
        axes, own, _ = torch.linalg.svd(features, full_matrices=False)
        wanted = torch.linalg.svdvals(model)
        rank = min(len(own), len(wanted), len(self._sizes) - 1)
        own, wanted = (values[:rank].clamp(min=1e-7 * values[0].item() + 1e-300) for values in (own, wanted))
        mixed = (1 - own.log().var() / wanted.log().var().clamp(min=1e-12)).clamp(min=0).sqrt()
        random = torch.Generator().manual_seed(self._seed)
        rotation = torch.linalg.qr(torch.randn(rank, rank, generator=random, dtype=own.dtype)).Q
        remixed = (axes[:, :rank] * own) @ rotation * wanted**mixed
        return torch.linalg.svd(remixed, full_matrices=False).U * wanted


def probe_score(
    features: Sample, targets: Sample, *, groups: Sample = None, nonlinear: bool = True, seed: int = 0
) -> Score:
    """How well `targets` can be read from `features` [n, ...], on held-out rows, with a 95% interval.

    Args:
        features: At most 5,000 of the rows are used.
        targets: `[n]` integers or strings are classes, and the score is an accuracy. Floats, `[n, ...]`, give
            the share of their variance that is explained.
        groups: `[n]` labels. Rows with one label stay in one fold. By default, copies do.
        nonlinear: Take the best of ridge regression, two Gaussian kernels and a two-layer network, chosen
            within the training folds. Otherwise ridge regression alone.
        seed: Of the draw, the folds and the network.

    Returns:
        The value, and the low and high ends of its interval.
    """
    return held_out_predictions(features, targets, groups=groups, nonlinear=nonlinear, seed=seed).score


def held_out_predictions(
    features: Sample, targets: Sample, *, groups: Sample = None, nonlinear: bool = True, seed: int = 0
) -> HeldOutPredictions:
    """What the probe of `probe_score`, whose arguments it takes, says of each sample that it did not see.

    The rows and the folds follow from `targets`, `groups` and `seed` alone. So two models' `merits` are
    paired, and their difference is the change in score.

    Examples:
        >>> x = torch.linspace(-1, 1, 40)
        >>> held_out_predictions(x, 7 * (x > 0), nonlinear=False).predictions[[0, -1]].tolist()
        [0, 7]
    """
    given, _ = pair_by_index({"features": features, "targets": targets, "groups": groups})
    features, targets, groups = given.values()
    values, (wanted, classes) = as_matrix(features, "features"), _as_targets(targets)
    codes = None if groups is None else _as_codes(groups)[0]
    for name, other in (("targets", wanted), ("groups", wanted if codes is None else codes)):
        if len(other) != len(values):
            raise InputError(f"features has {len(values)} rows but {name} has {len(other)}.")
    if not (values.isfinite().all() and wanted.isfinite().all()):
        raise InputError("features or targets hold NaN or infinite values.")
    copies = find_copies(values, classes=None if classes is None else wanted) if codes is None else None
    probes = Probes(wanted, copies if codes is None else codes, seed)
    fit, used = probes.thorough(values) if nonlinear else probes.linear(values), wanted[probes.rows]
    if classes is None:
        centred = used - used.mean(dim=0)
        predictions = (used.mean(dim=0) + fit.predictions * centred.square().mean().sqrt()).numpy()
    else:
        predictions = classes[used.unique()[fit.predictions.argmax(dim=1)].numpy()]
    return HeldOutPredictions(probes.rows, predictions, probes.merits(fit), probes.score(fit))


def probing_cost(rows: int, targets: int, width: int) -> float:
    """Rough seconds for one probe on a laptop, to share out a progress bar."""
    return fitting_cost(rows, targets, width) + 2 * fitting_cost(rows, targets, _LANDMARKS)


def _joined(first: Tensor, second: Tensor) -> Tensor:
    return torch.cat([first, second], dim=1) / 2**0.5


def _as_codes(values: Sample) -> tuple[Tensor, np.ndarray]:
    """Each row's place among the distinct values, and those."""
    flat = np.asarray(values.cpu() if isinstance(values, Tensor) else values).ravel()
    distinct, codes = np.unique(flat, return_inverse=True)
    return torch.from_numpy(codes), distinct


def _as_targets(targets: Sample) -> tuple[Tensor, np.ndarray | None]:
    values = targets.detach().cpu() if isinstance(targets, Tensor) else np.asarray(targets)
    floats = values.is_floating_point() if isinstance(values, Tensor) else values.dtype.kind == "f"
    return (as_matrix(values, "targets").double(), None) if floats or values.ndim > 1 else _as_codes(values)


def _is_monotone_image(x: Tensor, y: Tensor) -> bool:
    """Whether each column of y orders the rows as that column of x does, or the other way round."""

    def holds(first: Tensor, second: Tensor) -> bool:
        rising, order = standardized(first.double()).sort(dim=0)
        steps = second.gather(0, order).diff(dim=0)
        monotone = (steps >= 0).all(dim=0) | (steps <= 0).all(dim=0)
        merged = (steps == 0) & (rising.diff(dim=0) > 1e-3)
        return bool(monotone.all() and not merged.any())

    return x.shape == y.shape and all(map(holds, x.split(256, dim=1), y.split(256, dim=1)))


def _has_the_axes_of(x: Tensor, y: Tensor) -> bool:
    """Whether y is x rotated, or wholly or partly whitened: then their Gram matrices commute."""

    def times_gram(values: Tensor, vectors: Tensor) -> Tensor:
        parts = (part.double() - part.double().mean(dim=0) for part in values.split(1024, dim=1))
        return torch.stack([part @ (part.T @ vectors) for part in parts]).sum(dim=0)

    start = torch.randn(len(x), 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    one_way, other_way = (times_gram(a, times_gram(b, start)) for a, b in ((x, y), (y, x)))
    commute = (one_way - other_way).norm() < 1e-5 * one_way.norm()
    return bool(commute) and y.shape[1] >= min(x.shape[1], len(x) - 1)
