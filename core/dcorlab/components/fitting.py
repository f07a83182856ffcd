"""Fit the components and their three rivals on the same rows, and score all four on held-out ones."""

import warnings
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from dcorlab.analysis.neighbors.search import knn_predict
from dcorlab.analysis.paired import Paired
from dcorlab.analysis.shares import share, share_difference
from dcorlab.base.errors import InputError
from dcorlab.components.network import Autoencoder, ComponentMap, PrincipalAxes, in_blocks
from dcorlab.components.objective import FEWEST_FOR_DCOR, ComponentsObjective, RowBatches, ValidationRows
from dcorlab.data.samples import LabelColumn, Samples
from dcorlab.features.sources import Array, loaded
from dcorlab.nn.dependence_game import standardize
from dcorlab.results import Measurement
from dcorlab.stats import Estimate, estimate_dimension_dependence, ratio_of_sums
from dcorlab.training.loop import History, Monitor, fit

COMPONENTS, PCA, ICA, CONTROL = "independent components", "PCA", "FastICA", "control"
KNN_VOTERS = 20

_MOST_VALIDATION, _MOST_HELD_OUT, _MOST_REFERENCES = 1000, 2000, 20_000
_VALUES_FOR_AXES = 2**24

# The monitor of a run, from its name, its greatest number of steps and its share of the progress.
Monitors = Callable[[str, int, tuple[float, float]], Monitor]


@dataclass(frozen=True)
class ComponentSettings:
    n_components: int
    hidden: int
    adversarial_weight: float
    max_epochs: int
    seed: int


@dataclass(frozen=True)
class MethodScores:
    """On held-out rows: one method's figures, or the components' minus another's."""

    mean_dcor_sq: Measurement | None
    variance_kept: Measurement | None
    knn: dict[str, Measurement]  # by label column


@dataclass(frozen=True)
class ComponentFindings:
    settings: ComponentSettings
    map: ComponentMap
    total_variance: float
    converged: bool
    histories: dict[str, History]
    scores: dict[str, MethodScores]
    differences: dict[str, MethodScores]  # by rival
    row_counts: dict[str, int]


@dataclass(frozen=True)
class _Readings:
    """What one method makes of each held-out row."""

    dependence: Estimate | None
    kept: Tensor  # the part of its squared distance from the mean that is rebuilt
    hits: dict[str, Tensor]


def draw_at_random(paired: Paired, count: int | None, seed: int) -> Paired:
    """At most `count` samples. An even draw from the classes would tie the components to the labels."""
    if count is None or count >= len(paired):
        return paired
    rows = np.sort(np.random.default_rng(seed).choice(len(paired), count, replace=False))
    return paired.select(rows, used=f"{count:,} of {len(paired):,} samples, drawn at random")


def fit_components(
    name: str,
    values: Array,
    samples: Samples,
    settings: ComponentSettings,
    device: torch.device,
    monitors: Monitors,
) -> ComponentFindings:
    """Row i of `values` is sample i. The labels of `samples` serve only the kNN accuracy."""
    groups = np.arange(len(samples)) if samples.groups is None else samples.groups
    training, validation, held_out = _split(samples, groups, settings.seed)
    for_axes = loaded(values, np.sort(training[: max(_VALUES_FOR_AXES // values.shape[1], 2000)]))
    principal = PrincipalAxes.fitted_to(for_axes, settings.n_components, name).to(device)
    total_variance = for_axes.double().var(dim=0).sum().item()
    del for_axes
    coordinates = in_blocks(lambda rows: principal.coordinates(rows).float(), values)

    watched = loaded(values, validation).to(principal.mean)
    beyond = (principal.rows(principal.coordinates(watched)) - watched).square().sum(dim=1).mean().item()
    watched_rows = ValidationRows(coordinates[validation], groups[validation], beyond / total_variance)
    batches = RowBatches(coordinates[training], settings.seed)
    references = training[:_MOST_REFERENCES]
    torch.manual_seed(settings.seed)
    start = Autoencoder(len(principal.axes), settings.n_components, settings.hidden).to(device)

    maps, histories, converged = {}, {}, {}
    runs = (COMPONENTS, settings.adversarial_weight, (0.0, 0.8)), (CONTROL, 0.0, (0.8, 1.0))
    for run, weight, span in runs:
        scales, epochs = principal.scales / total_variance**0.5, settings.max_epochs
        objective = ComponentsObjective(deepcopy(start), scales, watched_rows, weight, epochs)
        monitor = monitors(run.removeprefix(COMPONENTS), epochs * len(batches), span)
        histories[run] = fit(objective, batches, epochs, monitor=monitor)
        maps[run], converged[run] = ComponentMap(principal, objective.best), objective.has_converged
    maps[PCA] = ComponentMap(principal, start)
    for each in maps.values():
        each.calibrate(coordinates[references])

    scoring = _Scoring(loaded(values, held_out).to(principal.mean), samples, held_out, references, groups)
    readings = {method: scoring.of_map(each, coordinates) for method, each in maps.items()}
    sources = _fast_ica(coordinates[:, : settings.n_components], references, held_out, settings.seed)
    readings[ICA] = scoring.read(*sources, kept=readings[PCA].kept)  # it only rotates PCA's subspace
    total = (scoring.rows - principal.mean).square().sum(dim=1)
    scores = {method: scoring.scores(readings[method], total) for method in (COMPONENTS, PCA, ICA, CONTROL)}
    differences = {
        rival: scoring.scores(readings[COMPONENTS], total, readings[rival]) for rival in (PCA, ICA, CONTROL)
    }
    counts = {"training": len(training), "validation": len(validation), "held out": len(held_out)}
    found = maps[COMPONENTS].cpu()
    return ComponentFindings(
        settings, found, total_variance, converged[COMPONENTS], histories, scores, differences, counts
    )


def _split(samples: Samples, groups: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows to train on (in random order), to stop on and to report on. No group is in two of them."""
    random = np.random.default_rng(seed)
    rest, held_out = (random.permutation(np.flatnonzero(samples.held_out == side)) for side in (False, True))
    units = random.permutation(np.unique(groups[rest]))
    if len(units) < 4 or not len(held_out):
        raise InputError(
            f"{samples.name} has {len(units)} independent samples to train on and {len(held_out)} held out. "
            "Components need at least 4 and 1, and do well from about 500."
        )
    count = max(round(len(units) * min(0.1, _MOST_VALIDATION / len(rest))), 1)
    is_validation = np.isin(groups[rest], units[:count])
    return rest[~is_validation], np.sort(rest[is_validation]), np.sort(held_out[:_MOST_HELD_OUT])


def _fast_ica(whitened: Tensor, references: np.ndarray, held_out: np.ndarray, seed: int) -> list[Tensor]:
    known, asked = (whitened[rows].cpu().double().numpy() for rows in (references, held_out))
    # Among Gaussian directions any rotation is as good as another, so FastICA never settles there.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        ica = FastICA(whiten_solver="eigh", max_iter=400, random_state=seed).fit(known)
    return [torch.from_numpy(ica.transform(rows)).to(whitened.device) for rows in (asked, known)]


@dataclass(frozen=True)
class _Scoring:
    rows: Tensor  # the held-out features
    samples: Samples
    held_out: np.ndarray
    references: np.ndarray
    groups: np.ndarray

    @property
    def _has_intervals(self) -> bool:
        return len(np.unique(self.groups[self.held_out])) >= FEWEST_FOR_DCOR

    @property
    def _labels(self) -> Mapping[str, LabelColumn]:
        return {
            name: column
            for name, column in self.samples.labels.items()
            if all((column.codes[rows] >= 0).any() for rows in (self.held_out, self.references))
        }

    def of_map(self, method: ComponentMap, coordinates: Tensor) -> _Readings:
        asked, known = (method.of_coordinates(coordinates[rows]) for rows in (self.held_out, self.references))
        kept = (self.rows - method.principal.mean).square() - (self.rows - method.inverse(asked)).square()
        return self.read(asked, known, kept=kept.sum(dim=1))

    def read(self, asked: Tensor, known: Tensor, *, kept: Tensor) -> _Readings:
        hits, dependence = {}, None
        for name, column in self._labels.items():
            truth = torch.tensor(column.codes[self.held_out])
            votes = knn_predict(asked, known, column.codes[self.references], KNN_VOTERS).cpu()
            hits[name] = (votes == truth)[truth >= 0]
        if asked.shape[1] > 1 and self._has_intervals:
            scores = standardize(asked, epsilon=1e-300).float()
            dependence = estimate_dimension_dependence(scores, groups=self.groups[self.held_out]).mean()
        return _Readings(dependence, kept, hits)

    def scores(self, own: _Readings, total: Tensor, rival: _Readings | None = None) -> MethodScores:
        groups, knn = torch.from_numpy(self.groups[self.held_out]), {}
        for name, column in self._labels.items():
            labelled = groups[column.codes[self.held_out] >= 0]
            hits = own.hits[name]
            knn[name] = share_difference(hits, rival.hits[name], labelled) if rival else share(hits, labelled)
        dependence = own.dependence
        if dependence is not None and rival and rival.dependence is not None:
            dependence = dependence - rival.dependence
        kept = None
        if self._has_intervals:
            kept = Measurement(*ratio_of_sums(own.kept - rival.kept if rival else own.kept, total, groups))
            kept = replace(kept, high=min(kept.high, 1.0))
        return MethodScores(None if dependence is None else Measurement.of(dependence), kept, knn)
