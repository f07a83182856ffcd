"""The report of `train`: what the encoder's features tell of the labels, and how dependent they are."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.neighbors.gallery import neighbor_gallery
from dcorlab.data.samples import Samples
from dcorlab.nn.encoder import Encoder
from dcorlab.results import Report, Result, Text
from dcorlab.results.measurement import Measurement, value_of
from dcorlab.results.parts import split
from dcorlab.specs.train import TrainSpec
from dcorlab.training.batches import Batches
from dcorlab.training.encoder import encode_finite
from dcorlab.training.loop import History
from dcorlab.training.reports._accuracy import Accuracies
from dcorlab.training.reports.common import CONTROL, TRAINED, UNTRAINED, embedding_warnings, random_rows
from dcorlab.training.reports.curves import training_curves
from dcorlab.training.reports.dependence import (
    BACKBONE,
    HEAD,
    PredictionErrors,
    RedundancyFigures,
    Watcher,
    correlation_matrix,
    dependence_table,
    has_head,
)
from dcorlab.training.reports.wording import ONE_SEED, effect_on

# A standardized error above the first figure claims independence, which a dCor² above the second denies.
_CONVERGED_ERROR, _DEPENDENT = 0.9, 0.05


def train_report(
    watcher: Watcher,
    encoders: Mapping[str, Encoder],
    training: Batches,
    histories: Mapping[str, History],
    label: str | None,
) -> tuple[Report, Tensor]:
    """Of `encoders`: the trained one, its control if any, and the untrained. With the first's features."""
    spec, held_out = watcher.spec, watcher.batches.images
    chosen = random_rows(len(training.images), spec.reference_samples, spec.seed)
    references = training.images.select(chosen)
    queries = {name: encode_finite(each, watcher.batches.in_order()) for name, each in encoders.items()}
    banks = {name: encode_finite(each, training.in_order(chosen)).features for name, each in encoders.items()}
    features, embeddings, logits = queries[TRAINED]

    dependence = {
        BACKBONE: {name: RedundancyFigures.of(each.features, watcher) for name, each in queries.items()}
    }
    if headed := [name for name, encoder in encoders.items() if has_head(encoder)]:
        dependence[HEAD] = {name: RedundancyFigures.of(queries[name].embeddings, watcher) for name in headed}
    errors = PredictionErrors.of(embeddings[watcher.rows], watcher, histories[TRAINED])
    accuracies = Accuracies(spec.k, held_out, references)
    figures = {name: accuracies.add(name, queries[name].features, banks[name]) for name in encoders}

    summary = {"method": spec.method, "label": label, **_summary(figures, dependence, errors)}
    if label and label in summary["knn"] and logits is not None:
        summary["accuracy"] = accuracies.hits(logits.argmax(dim=1), label).double().mean().item()
    results: dict[str, Result] = {
        "verdict": _verdict(spec, encoders[TRAINED], accuracies, dependence, errors)
    }
    if summary["knn"]:
        results |= {"gain": accuracies.gain_table(), "knn": accuracies.table(label)}
    results["dependence"] = dependence_table(watcher, dependence, errors)
    results["convergence"] = training_curves(
        {name.removeprefix(TRAINED): history for name, history in histories.items()},
        title="Convergence",
        caption=f"Mean dCor² and the Pearson correlation are of {len(watcher.rows):,} held-out images; the "
        "rest are means over training batches unless marked. A standardized error near 1 shows independence "
        "only if mean dCor² is near 0 too.",
        section="Curves",
    )
    for when, name in (("before", UNTRAINED), ("after", TRAINED)):
        results[f"correlation_{when}"] = correlation_matrix(queries[name].embeddings[watcher.rows], when)
    results["neighbors"], files = _gallery(spec, features, held_out, banks[TRAINED], references)

    found = Report(results=results, summary=summary, files=files)
    found.warn(
        *outrun_warnings(spec, summary),
        *embedding_warnings("the encoder", features, held_out.column(label).codes if label else None),
        *(embedding_warnings("the projection head", embeddings) if headed else ()),
    )
    return found, features


def outrun_warnings(spec: TrainSpec, summary: Mapping[str, Any]) -> list[str]:
    error, mean_dcor_sq = summary["reconstruction_error"], summary["mean_dcor_sq"]
    if not (spec.standardizes and error > _CONVERGED_ERROR and mean_dcor_sq > _DEPENDENT):
        return []
    remedy = "Raise 'predictor_steps' or 'predictor_learning_rate'"
    if spec.predictor == "linear":
        remedy += ", or use 'predictor: two-layer'"
    elif not spec.predict_magnitudes:
        remedy += ", or set 'predict_magnitudes'"
    return [
        f"The predictors fail (their error is {error:.2f}), yet the dimensions are dependent (mean dCor² is "
        f"{mean_dcor_sq:.2f}): the encoder has outrun the predictors, or they cannot see what is left. "
        f"{remedy}."
    ]


def _summary(
    accuracies: Mapping[str, Mapping[str, Any]],
    dependence: Mapping[str, Mapping[str, RedundancyFigures]],
    errors: PredictionErrors,
) -> dict[str, Any]:
    figures: dict[str, dict[str, Any]] = {}
    for name, backbone in dependence[BACKBONE].items():
        # Where the others have a head and the control has none, it has no figure to set beside theirs.
        embedding = dependence[HEAD].get(name) if HEAD in dependence else backbone
        figures[name] = {
            **accuracies[name],
            "mean_dcor_sq": embedding and value_of(embedding.mean_dcor_sq),
            "mean_abs_pearson": embedding and embedding.mean_abs_pearson,
            "embedding_norm": embedding and embedding.norm,
            "backbone_mean_dcor_sq": value_of(backbone.mean_dcor_sq),
            "dead_dimensions": backbone.constant_dimensions,
        }
    _, low, high = split(dependence.get(HEAD, dependence[BACKBONE])[TRAINED].mean_dcor_sq)
    return {
        **figures.pop(TRAINED),
        **figures,
        "mean_dcor_sq_interval": [low, high],
        **vars(errors),
        "probe_error": errors.probe_error and errors.probe_error.value,
    }


def _verdict(
    spec: TrainSpec,
    encoder: Encoder,
    accuracies: Accuracies,
    dependence: Mapping[str, Mapping[str, RedundancyFigures]],
    errors: PredictionErrors,
) -> Text:
    model, on_labels, on_dependence = encoder.backbone.name, [], []
    subjects = {CONTROL: f"Against the control, the adversarial loss on {model}"} if spec.control else {}
    for rival, subject in (subjects | {UNTRAINED: f"Against its starting weights, training {model}"}).items():
        if gains := accuracies.gains(rival):
            each = "; ".join(f"{label} {gain.points}" for label, gain in gains.items())
            on_labels += [f"{subject} {effect_on('kNN accuracy', gains)}.", f"The changes are: {each}."]
    for place, by_network in reversed(list(dependence.items())):
        rivals = {UNTRAINED: "before training", CONTROL: "in the control"}
        means = {name: f"{value_of(each.mean_dcor_sq):z.3f}" for name, each in by_network.items()}
        others = [f"{means[rival]} {where}" for rival, where in rivals.items() if rival in means]
        own = mean if isinstance(mean := by_network[TRAINED].mean_dcor_sq, Measurement) else means[TRAINED]
        on_dependence.append(
            f"In the {place}, a dimension's mean dCor² with the rest is {own}, "
            f"against {' and '.join(others)}."
        )
    if errors.probe_error:
        predicted = max(1 - errors.probe_error.value, 0)
        on_dependence[0] += f" A nonlinear probe predicts {predicted:.0%} of its variance from the rest."
    caption = ONE_SEED
    if spec.can_have_control and not spec.control:
        caption += " Set 'control: true' to compare with the same training without the adversarial loss."
    # With no task, independence is the only aim.
    lines = [*on_dependence, *on_labels] if spec.task == "none" else [*on_labels, *on_dependence]
    return Text(title="Verdict", text="\n".join(lines), caption=caption)


def _gallery(
    spec: TrainSpec, queries: Tensor, held_out: Samples, bank: Tensor, references: Samples
) -> tuple[Result, dict[str, bytes]]:
    labels = {
        name: replace(column, codes=np.concatenate([column.codes, references.labels[name].codes]))
        for name, column in held_out.labels.items()
    }
    is_query = np.arange(len(queries) + len(bank)) < len(queries)
    both = Samples.of_rows(held_out.name, (*held_out.ids, *references.ids), labels, is_query)
    features = {"encoder": torch.cat([queries, bank])}
    gallery, files = neighbor_gallery(
        features, both, is_query, ~is_query, dataset=spec.dataset, k=spec.k, seed=spec.seed
    )
    return gallery.model_copy(update={"section": "Neighbours"}), files
