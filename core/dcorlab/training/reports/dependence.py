"""How dependent an encoder's dimensions are: while it trains, and at the end."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor, nn

from dcorlab.analysis.predictability import MIN_ROWS, held_out_errors
from dcorlab.nn.dependence_game import DependenceGame
from dcorlab.nn.encoder import Encoder
from dcorlab.results import Cell, Matrix, Measurement, Table
from dcorlab.specs.train import TrainSpec
from dcorlab.stats import INTERVAL_ROWS, dimension_dependence, estimate_dimension_dependence
from dcorlab.stats.moments import live_dimensions, mean_absolute_pearson, pearson
from dcorlab.training.batches import Batches
from dcorlab.training.encoder import encode_finite
from dcorlab.training.loop import History
from dcorlab.training.reports.common import TRAINED, random_rows

BACKBONE, HEAD = "backbone", "projection head"

_HEATMAP_DIMENSIONS = 64
_HELD_OUT_ERROR = "held-out/reconstruction_error"


def has_head(encoder: Encoder) -> bool:
    return not isinstance(encoder.projection, nn.Identity)


@dataclass
class Watcher:
    """Follows an encoder's dependence on one fixed sample of the held-out images."""

    spec: TrainSpec
    batches: Batches

    @property
    def rows(self) -> np.ndarray:
        return random_rows(len(self.batches.images), self.spec.dependence_samples, self.spec.seed)

    @property
    def groups(self) -> np.ndarray | None:
        return self.batches.images.select(self.rows).groups

    def measure(self, encoder: Encoder, game: DependenceGame | None = None) -> dict[str, float]:
        """Beside a control that has no head, the backbones get curves of their own."""
        features, embeddings, _ = encode_finite(encoder, self.batches.in_order(self.rows))
        places = {"": embeddings}
        if self.spec.control_lacks_head:
            places = {**(places if has_head(encoder) else {}), "backbone_": features}
        figures = {_HELD_OUT_ERROR: game(embeddings).item()} if game else {}
        for prefix, values in places.items():
            figures[f"{prefix}mean_dcor_sq"] = dimension_dependence(values, groups=self.groups).mean().item()
            figures[f"{prefix}mean_abs_pearson"] = mean_absolute_pearson(values)
        return figures


@dataclass(frozen=True)
class RedundancyFigures:
    """Of one network's backbone or head. Too few images leave dCor² without an interval."""

    mean_dcor_sq: Measurement | float
    mean_abs_pearson: float
    norm: float
    constant_dimensions: int

    @classmethod
    def of(cls, values: Tensor, watcher: Watcher) -> Self:
        """`values` are of all the held-out images."""
        watched, groups = values[watcher.rows], watcher.groups
        return cls(
            Measurement.of(estimate_dimension_dependence(watched, groups=groups).mean())
            if (len(watched) if groups is None else groups.max() + 1) >= INTERVAL_ROWS
            else dimension_dependence(watched, groups=groups).mean().item(),
            mean_absolute_pearson(watched),
            watched.norm(dim=1).mean().item(),
            int((~live_dimensions(values)).sum()),
        )


@dataclass(frozen=True)
class PredictionErrors:
    """Of predicting each dimension of the trained embedding from the others. The names are summary keys."""

    probe_error: Measurement | None  # by predictors that were fitted afresh
    reconstruction_error: float | None
    held_out_reconstruction_error: float | None

    @classmethod
    def of(cls, embeddings: Tensor, watcher: Watcher, history: History) -> Self:
        groups, live, probe = watcher.groups, embeddings[:, live_dimensions(embeddings)], None
        if groups is not None:
            live = live[np.unique(groups, return_index=True)[1]]
        if len(live) >= MIN_ROWS and live.shape[1] > 1:
            probe = Measurement.of(held_out_errors(live.double(), seed=watcher.spec.seed).two_layer)
        last = history.last_epoch_mean("reconstruction_error") if watcher.spec.game != "none" else None
        return cls(probe, last, history.points[-1][1].get(_HELD_OUT_ERROR))


def dependence_table(
    watcher: Watcher, found: Mapping[str, Mapping[str, RedundancyFigures]], errors: PredictionErrors
) -> Table:
    """`found` is by place, then by network. A row holds one place, so that it compares like with like."""
    networks, rows = list(found[BACKBONE]), list[list[Cell]]()
    for place, by_network in found.items():
        cells: dict[str, list[Cell]] = {
            name: [each.mean_dcor_sq, each.mean_abs_pearson, each.norm, each.constant_dimensions]
            for name, each in by_network.items()
        }
        measures = [
            "mean dCor² of a dimension with the rest",
            "mean absolute Pearson correlation",
            "mean length",
            f"dimensions that are constant on {len(watcher.batches.images):,} images",
        ]
        columns = (cells.get(name, [None] * len(measures)) for name in networks)
        rows += [[measure, place, *row] for measure, *row in zip(measures, *columns, strict=True)]
    error = "standardized squared error" if watcher.spec.standardizes else "absolute error"
    of_trained: dict[str, Cell] = {
        f"predictors' {error}, last training epoch": errors.reconstruction_error,
        f"predictors' {error}, held out": errors.held_out_reconstruction_error,
        "nonlinear probe's error (1 if independent)": errors.probe_error,
    }
    place = HEAD if HEAD in found else BACKBONE
    rows += [
        [measure, place, *(value if name == TRAINED else None for name in networks)]
        for measure, value in of_trained.items()
        if value is not None
    ]
    return Table(
        title="Dependence between the dimensions",
        caption="Lower dCor² means less redundancy, not that the dimensions are useful. Independent "
        f"dimensions would still show a mean absolute correlation of about "
        f"{(2 / np.pi / len(watcher.rows)) ** 0.5:.3f} on this many images.",
        method={"estimator": "unbiased dCor²", "n": len(watcher.rows)},
        columns=["measure", "of the", *networks],
        rows=rows,
    )


def correlation_matrix(embeddings: Tensor, when: str) -> Matrix:
    shown = embeddings[:, :_HEATMAP_DIMENSIONS]
    names = [str(dimension) for dimension in range(shown.shape[1])]
    return Matrix(
        title=f"Correlation {when} training",
        caption="Pearson's r of two dimensions on held-out images. It sees only linear, pairwise dependence.",
        method={"n": len(shown), "dimensions": f"the first {len(names)} of {embeddings.shape[1]}"},
        section="Correlation",
        rows=names,
        columns=names,
        values=pearson(shown).round(decimals=4).tolist(),
        row_title="dimension",
        column_title="dimension",
        value_title="Pearson r",
        value_range=(-1, 1),
        diverging=True,
    )
