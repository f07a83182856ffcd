"""The report of `train`: what the encoder's features tell of the labels, and how dependent they are."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.neighbors import neighbor_gallery
from dcorlab.analysis.predictability import MIN_ROWS, held_out_errors
from dcorlab.analysis.redundancy import live_dimensions, mean_absolute_pearson, pearson
from dcorlab.analysis.uncertain import Uncertain
from dcorlab.data.samples import Samples
from dcorlab.nn.dependence_game import DependenceGame
from dcorlab.nn.encoder import Encoder
from dcorlab.results import Cell, Matrix, Report, Result, Table, Text
from dcorlab.specs.train import TrainSpec
from dcorlab.stats import dimension_dependence, estimate_dimension_dependence
from dcorlab.training.batches import Batches
from dcorlab.training.encoder import encode_finite
from dcorlab.training.loop import History
from dcorlab.training.reports._accuracy import TRAINED, Accuracies
from dcorlab.training.reports._shared import (
    CONTROL,
    ONE_SEED,
    UNTRAINED,
    curves,
    embedding_warnings,
    judgement,
)
from dcorlab.training.splits import groups_of

_HEATMAP_DIMENSIONS = 64
_MIN_INTERVAL_SAMPLES = 5
# A standardized error above the first figure claims independence, which an R² above the second denies.
_CONVERGED_ERROR, _DEPENDENT_R2 = 0.9, 0.05
_HELD_OUT_ERROR = "held-out/reconstruction_error"


@dataclass
class Watcher:
    """Follows an encoder's dependence on one fixed sample of the held-out images."""

    spec: TrainSpec
    batches: Batches

    @property
    def rows(self) -> np.ndarray:
        return _random_rows(len(self.batches.images), self.spec.dependence_samples, self.spec.seed)

    @property
    def groups(self) -> Tensor | None:
        return groups_of(self.batches.images.select(self.rows))

    def measure(self, encoder: Encoder, game: DependenceGame | None = None) -> dict[str, float]:
        embeddings = encode_finite(encoder, self.batches.in_order(self.rows)).embeddings
        return self.figures(embeddings) | ({_HELD_OUT_ERROR: game(embeddings).item()} if game else {})

    def figures(self, embeddings: Tensor) -> dict[str, float]:
        return {
            "mean_dcor_sq": dimension_dependence(embeddings, groups=self.groups).mean().item(),
            "mean_abs_pearson": mean_absolute_pearson(embeddings.double()),
        }


def report(
    watcher: Watcher,
    encoders: Mapping[str, Encoder],
    training: Batches,
    histories: Mapping[str, History],
    label: str | None,
) -> tuple[Report, Tensor]:
    """Of `encoders`: the trained one, its control if any, and the untrained. With the first's features."""
    spec, held_out = watcher.spec, watcher.batches.images
    chosen = _random_rows(len(training.images), spec.reference_samples, spec.seed)
    references = training.images.select(chosen)
    queries = {name: encode_finite(each, watcher.batches.in_order()) for name, each in encoders.items()}
    banks = {name: encode_finite(each, training.in_order(chosen)).features for name, each in encoders.items()}
    embeddings = {name: each.embeddings[watcher.rows] for name, each in queries.items()}
    features, _, logits = queries[TRAINED]

    accuracies = Accuracies(spec.k, held_out, references)
    figures: dict[str, dict[str, Any]] = {
        name: {
            **accuracies.add(name, queries[name].features, banks[name]),
            **watcher.figures(embeddings[name]),
            "embedding_norm": embeddings[name].norm(dim=1).mean().item(),
            "dead_dimensions": int((~live_dimensions(queries[name].features)).sum()),
        }
        for name in encoders
    }
    summary = {"method": spec.method, "label": label, **figures.pop(TRAINED), **figures}
    if label and label in summary["knn"] and logits is not None:
        summary["accuracy"] = accuracies.hits(logits.argmax(dim=1), label).double().mean().item()
    dependence = _dependence(watcher, embeddings[TRAINED], histories[TRAINED], summary)

    results: dict[str, Result] = {"verdict": _verdict(spec, summary, accuracies)}
    if summary["knn"]:
        results |= {"gain": accuracies.gain_table(), "knn": accuracies.table(label)}
    results["dependence"] = dependence
    results["convergence"] = curves(
        {name.removeprefix(TRAINED): history for name, history in histories.items()},
        title="Convergence",
        caption="Mean R² and mean |Pearson| are held-out figures; the rest are means over training batches "
        "unless marked. A standardized error near 1 shows independence only if mean R² is near 0 too.",
        method={"held-out n": len(watcher.rows), "steps per epoch": histories[TRAINED].steps_per_epoch},
        section="Curves",
    )
    results["correlation_before"] = _correlations(embeddings[UNTRAINED], "before")
    results["correlation_after"] = _correlations(embeddings[TRAINED], "after")
    results["neighbors"], files = _gallery(spec, features, held_out, banks[TRAINED], references)

    found = Report(results=results, summary=summary, files=files)
    found.warn(
        *outrun_warnings(spec, summary),
        *embedding_warnings("the encoder", features, held_out.column(label).codes if label else None),
        *(embedding_warnings("the projection head", embeddings[TRAINED]) if spec.projection_dim else ()),
    )
    return found, features


def outrun_warnings(spec: TrainSpec, summary: Mapping[str, Any]) -> list[str]:
    error, mean_dcor_sq = summary["reconstruction_error"], summary["mean_dcor_sq"]
    if not (spec.standardizes and error > _CONVERGED_ERROR and mean_dcor_sq > _DEPENDENT_R2):
        return []
    remedy = "Raise 'predictor_steps' or 'predictor_learning_rate'"
    if spec.predictor == "linear":
        remedy += ", or use 'predictor: two-layer'"
    elif not spec.predict_magnitudes:
        remedy += ", or set 'predict_magnitudes'"
    return [
        f"The reconstruction error of {error:.2f} suggests independent dimensions, but their mean R² is "
        f"{mean_dcor_sq:.2f}: the encoder has outrun the predictors, or they cannot see what is left. "
        f"{remedy}."
    ]


def _random_rows(available: int, wanted: int, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).permutation(available)[:wanted])


def _verdict(spec: TrainSpec, summary: Mapping[str, Any], accuracies: Accuracies) -> Text:
    start = "the untrained network" if spec.model.endswith(":random") else f"{spec.model} before training"
    rivals = {CONTROL: "the control without the game"} if spec.control else {}
    lines = []
    for rival, described in (rivals | {UNTRAINED: start}).items():
        if gains := accuracies.gains(rival):
            listed = "; ".join(f"{name} {gain.points}" for name, gain in gains.items())
            subject = "The game" if rival == CONTROL else f"Training by {spec.method}"
            lines.append(
                f"{subject} {judgement(*gains.values())} against {described}. kNN accuracy: {listed}."
            )
    line = (
        f"A dimension's mean R² with the rest went from {summary[UNTRAINED]['mean_dcor_sq']:.3f} to "
        f"{summary['mean_dcor_sq']:.3f}{' on the projection head' * bool(spec.projection_dim)}."
    )
    if (error := summary["probe_error"]) is not None:
        line += (
            f" A nonlinear probe predicts {max(1 - error, 0):.0%} of a dimension's variance from the rest."
        )
    caption = ONE_SEED
    if spec.can_have_control and not spec.control:
        caption += " Set 'control: true' to compare with training without the game."
    lines.insert(0 if spec.task == "none" else len(lines), line)  # the pure game aims at nothing else
    return Text(title="Verdict", text="\n".join(lines), caption=caption)


def _dependence(watcher: Watcher, embeddings: Tensor, history: History, summary: dict[str, Any]) -> Table:
    """The table, whose further figures join `summary`."""
    spec, groups, live = watcher.spec, watcher.groups, embeddings[:, live_dimensions(embeddings)]
    if groups is not None:  # the probe splits rows, so it takes one of each group
        live = live[np.unique(groups, return_index=True)[1]]
    interval: list[Any] = [None, None]
    if len(live) >= _MIN_INTERVAL_SAMPLES:
        interval = Uncertain.of(estimate_dimension_dependence(embeddings, groups=groups).mean()).cells[1:]
    probe: list[Any] = [None] * 3
    if len(live) >= MIN_ROWS and live.shape[1] > 1:
        probe = Uncertain.of(held_out_errors(live.double(), seed=spec.seed).two_layer).cells
    played = spec.game != "none"
    summary |= {
        "mean_dcor_sq_interval": interval,
        "probe_error": probe[0],
        "reconstruction_error": history.last_epoch_mean("reconstruction_error") if played else None,
        "held_out_reconstruction_error": history.points[-1][1].get(_HELD_OUT_ERROR),
    }
    rivals = [name for name in (UNTRAINED, CONTROL) if name in summary]

    def row(measure: str, key: str, low: Cell = None, high: Cell = None) -> list[Cell]:
        return [measure, summary[key], low, high, *(summary[name].get(key) for name in rivals)]

    rows = [
        row("mean R² of a dimension against the rest", "mean_dcor_sq", *interval),
        row("mean |Pearson| of two dimensions", "mean_abs_pearson"),
        row("mean embedding norm", "embedding_norm"),
    ]
    if played:
        error = "standardized squared error" if spec.standardizes else "absolute error"
        rows.append(row(f"{error}, last training epoch", "reconstruction_error"))
        rows.append(row(f"{error}, held out", "held_out_reconstruction_error"))
    rows.append(row("nonlinear probe's error (1 if independent)", "probe_error", *probe[1:]))
    rows.append(row("dead dimensions of the backbone", "dead_dimensions"))
    pearson_by_chance = (2 / np.pi / len(embeddings)) ** 0.5
    return Table(
        title="Dependence between the dimensions",
        caption="Lower R² means less redundancy, not that the dimensions are useful. The probe is a freshly "
        "fitted two-layer predictor of each live dimension. Independent dimensions would still show a mean "
        f"|Pearson| of about {pearson_by_chance:.3f} at this n.",
        method={
            "estimator": "unbiased R²",
            "n": len(embeddings),
            "dimensions": embeddings.shape[1],
            "of": "the projection head's output" if spec.projection_dim else "the backbone's features",
        },
        columns=["measure", "value", "low", "high", *rivals],
        rows=rows,
    )


def _correlations(embeddings: Tensor, when: str) -> Matrix:
    shown = embeddings[:, :_HEATMAP_DIMENSIONS]
    names = [str(dimension) for dimension in range(shown.shape[1])]
    return Matrix(
        title=f"Correlation {when} training",
        caption="Pearson's r of two dimensions on held-out images. It sees only linear, pairwise dependence.",
        method={"n": len(shown), "dimensions": f"the first {len(names)} of {embeddings.shape[1]}"},
        section="Correlation",
        rows=names,
        columns=names,
        values=pearson(shown.double()).round(decimals=4).tolist(),
        row_title="dimension",
        column_title="dimension",
        value_title="Pearson r",
        value_range=(-1, 1),
        diverging=True,
    )


def _gallery(
    spec: TrainSpec, queries: Tensor, held_out: Samples, bank: Tensor, references: Samples
) -> tuple[Result, dict[str, bytes]]:
    labels = {
        name: replace(column, codes=np.concatenate([column.codes, references.labels[name].codes]))
        for name, column in held_out.labels.items()
    }
    is_query = np.arange(len(queries) + len(bank)) < len(queries)
    features, ids = {"encoder": torch.cat([queries, bank])}, held_out.ids + references.ids
    gallery, files = neighbor_gallery(
        features, ids, labels, is_query, ~is_query, dataset=spec.dataset, k=spec.k, seed=spec.seed
    )
    return gallery.model_copy(update={"section": "Neighbours"}), files
