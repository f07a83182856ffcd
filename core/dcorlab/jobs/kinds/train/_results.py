"""What a `train` job measures on held-out images, and how it presents that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.neighbors import knn_predict
from dcorlab.analysis.probe import linear_probe
from dcorlab.analysis.redundancy import live_dimensions, mean_absolute_pearson, pearson
from dcorlab.analysis.uncertain import Uncertain
from dcorlab.data.samples import Samples
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import save_features
from dcorlab.jobs.neighbor_index import neighbor_gallery
from dcorlab.jobs.training import curves
from dcorlab.models.backbones import EMBEDDING
from dcorlab.nn.dependence_game import DependenceGame
from dcorlab.results import Bars, Cell, Matrix, Outcome, Result, Table
from dcorlab.specs.train import TrainSpec
from dcorlab.stats import dimension_dependence, estimate_dimension_dependence
from dcorlab.training.batches import Batches
from dcorlab.training.encoder import Encoder, encode
from dcorlab.training.loop import History

_HEATMAP_DIMENSIONS = 64
_MIN_INTERVAL_SAMPLES = 5
# A standardized error above the first figure claims independence, which an R² above the second denies.
_CONVERGED_ERROR, _DEPENDENT_R2 = 0.9, 0.05
_HELD_OUT_ERROR = "held-out/reconstruction_error"


@dataclass
class HeldOut:
    """Follows the encoder's dependence on one fixed sample of the held-out images."""

    spec: TrainSpec
    encoder: Encoder
    batches: Batches

    def embeddings(self) -> Tensor:
        chosen = _random_rows(len(self.batches.images), self.spec.dependence_samples, self.spec.seed)
        return encode(self.encoder, self.batches.in_order(chosen)).embeddings

    def measure(self, game: DependenceGame | None) -> dict[str, float]:
        embeddings = self.embeddings()
        return {
            "mean_dcor_sq": dimension_dependence(embeddings).mean().item(),
            "mean_abs_pearson": mean_absolute_pearson(embeddings.double()),
            **({_HELD_OUT_ERROR: game(embeddings).item()} if game else {}),
        }


def describe(
    spec: TrainSpec,
    context: JobContext,
    probe: HeldOut,
    training: Batches,
    history: History,
    untrained: Tensor,
    label: str | None,
) -> Outcome:
    held_out = probe.batches.images
    chosen = _random_rows(len(training.images), spec.reference_samples, spec.seed)
    references = training.images.select(chosen)
    bank = encode(probe.encoder, training.in_order(chosen)).features
    queries, _, logits = encode(probe.encoder, probe.batches.in_order())
    trained = probe.embeddings()

    summary: dict[str, Any] = {"method": spec.method, "label": label}
    results: dict[str, Result] = {}
    results["knn"], accuracies = _accuracies(spec, queries, held_out, bank, references, label)
    summary |= accuracies
    if label in summary["knn"] and logits is not None:
        summary["accuracy"] = _accuracy(logits.argmax(dim=1), held_out.column(label).codes).value
    results["dependence"], dependence = _dependence(spec, trained, history)
    summary |= dependence
    context.warnings.extend(dependence_warnings(spec, summary, trained))

    results["convergence"] = curves(
        {"": history},
        title="Convergence",
        caption="Mean R² and mean |Pearson| are held-out figures; the rest are means over training batches "
        "unless marked. A standardized error near 1 shows independence only if mean R² is near 0 too.",
        method={"held-out n": len(trained), "steps per epoch": history.steps_per_epoch},
        section="Curves",
    )
    results["correlation_before"] = _correlations(untrained, "before")
    results["correlation_after"] = _correlations(trained, "after")
    results["neighbors"] = _gallery(spec, context, queries, held_out, bank, references)
    save_features(context, "encoder", EMBEDDING, queries.cpu(), held_out.ids, held_out.labels)
    if not accuracies["knn"]:
        del results["knn"]
    return Outcome(results=results, summary=summary)


def dependence_warnings(spec: TrainSpec, summary: Mapping[str, Any], embeddings: Tensor) -> list[str]:
    warnings = []
    error, mean_dcor_sq = summary["reconstruction_error"], summary["mean_dcor_sq"]
    if spec.game == "standardized" and error > _CONVERGED_ERROR and mean_dcor_sq > _DEPENDENT_R2:
        remedy = "Raise 'predictor_steps' or 'predictor_learning_rate'"
        if spec.predictor == "linear":
            remedy += ", or use 'predictor: two-layer'"
        elif not spec.predict_magnitudes:
            remedy += ", or set 'predict_magnitudes'"
        warnings.append(
            f"The reconstruction error of {error:.2f} suggests independent dimensions, but their mean R² is "
            f"{mean_dcor_sq:.2f}: the encoder has outrun the predictors, or they cannot see what is left. "
            f"{remedy}."
        )
    if constant := int((~live_dimensions(embeddings)).sum()):
        warnings.append(
            f"{constant} of the {embeddings.shape[1]} dimensions are constant on the held-out images. "
            "Each counts as uncorrelated, which lowers the means."
        )
    return warnings


def _random_rows(available: int, wanted: int, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).permutation(available)[:wanted])


def _accuracy(predictions: Tensor, codes: np.ndarray) -> Uncertain:
    truth = torch.tensor(codes)
    return Uncertain.share((predictions.cpu() == truth)[truth >= 0])


def _accuracies(
    spec: TrainSpec,
    queries: Tensor,
    held_out: Samples,
    bank: Tensor,
    references: Samples,
    label: str | None,
) -> tuple[Table, dict[str, dict[str, Any]]]:
    rows: list[list[Cell]] = []
    summary: dict[str, dict[str, Any]] = {"knn": {}, "linear_probe": {}}
    for name, column in held_out.labels.items():
        truth, known = column.codes, torch.tensor(references.labels[name].codes, device=bank.device)
        if not (truth >= 0).any() or not (known >= 0).any():
            continue
        knn = _accuracy(knn_predict(queries, bank, known, spec.k), truth)
        classifier = linear_probe(bank[known >= 0], known[known >= 0], len(column.classes))
        probe = _accuracy(classifier(queries).argmax(dim=1), truth)
        commonest = float(np.bincount(truth[truth >= 0]).max() / (truth >= 0).sum())
        rows.append([name, name == label, *knn.cells, *probe.cells, commonest])
        summary["knn"][name], summary["linear_probe"][name] = knn.value, probe.value
    table = Table(
        title="Accuracy on each label",
        caption="High accuracy on a label that was not trained on means that the backbone kept it. The 95% "
        "intervals cover the choice of held-out images, not of the training seed.",
        method={"held-out n": len(queries), "references": len(bank), "kNN": f"weighted cosine, k={spec.k}"},
        columns=[
            "label",
            "trained on",
            "kNN",
            "kNN low",
            "kNN high",
            "linear probe",
            "probe low",
            "probe high",
            "largest class",
        ],
        rows=rows,
        bars=Bars(label="label", value="kNN", low="kNN low", high="kNN high"),
    )
    return table, summary


def _dependence(spec: TrainSpec, embeddings: Tensor, history: History) -> tuple[Table, dict[str, Any]]:
    interval: list[float | None] = [None, None]
    if len(embeddings) >= _MIN_INTERVAL_SAMPLES:
        interval = [bound.item() for bound in estimate_dimension_dependence(embeddings).mean().interval()]
    last = history.points[-1][1]
    played = spec.game != "none"
    summary = {
        "mean_dcor_sq": last["mean_dcor_sq"],
        "mean_dcor_sq_interval": interval,
        "mean_abs_pearson": last["mean_abs_pearson"],
        "embedding_norm": embeddings.norm(dim=1).mean().item(),
        "reconstruction_error": history.last_epoch_mean("reconstruction_error") if played else None,
        "held_out_reconstruction_error": last.get(_HELD_OUT_ERROR),
    }
    rows: list[list[Cell]] = [
        ["mean R² of a dimension against the rest", summary["mean_dcor_sq"], *interval],
        ["mean |Pearson| of two dimensions", summary["mean_abs_pearson"], None, None],
        ["mean embedding norm", summary["embedding_norm"], None, None],
    ]
    if played:
        error = "standardized squared error" if spec.game == "standardized" else "absolute error"
        rows.append([f"{error}, last training epoch", summary["reconstruction_error"], None, None])
        rows.append([f"{error}, held out", summary["held_out_reconstruction_error"], None, None])
    pearson_by_chance = (2 / np.pi / len(embeddings)) ** 0.5
    table = Table(
        title="Dependence between the dimensions",
        caption="Lower R² means less redundancy, not that the dimensions are useful. Independent dimensions "
        f"would still show a mean |Pearson| of about {pearson_by_chance:.3f} at this n.",
        method={
            "estimator": "unbiased R²",
            "n": len(embeddings),
            "dimensions": embeddings.shape[1],
            "of": "the projection head's output" if spec.projection_dim else "the backbone's features",
        },
        columns=["measure", "value", "low", "high"],
        rows=rows,
    )
    return table, summary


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
    spec: TrainSpec,
    context: JobContext,
    queries: Tensor,
    held_out: Samples,
    bank: Tensor,
    references: Samples,
) -> Result:
    labels = {
        name: replace(column, codes=np.concatenate([column.codes, references.labels[name].codes]))
        for name, column in held_out.labels.items()
    }
    is_query = np.concatenate([held_out.held_out, references.held_out])
    features = {"encoder": torch.cat([queries, bank]).cpu()}
    ids = held_out.ids + references.ids
    gallery = neighbor_gallery(
        context, spec.dataset, ids, labels, is_query, features, k=spec.k, seed=spec.seed
    )
    return gallery.model_copy(update={"section": "Neighbours"})
