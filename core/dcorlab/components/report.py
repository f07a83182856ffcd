"""The verdict, tables, curves and gallery of a fit of components."""

from typing import Any

import numpy as np
from torch import Tensor

from dcorlab.analysis.previews import preview
from dcorlab.components.fitting import (
    COMPONENTS,
    CONTROL,
    ICA,
    KNN_VOTERS,
    PCA,
    ComponentFindings,
    MethodScores,
)
from dcorlab.data.samples import Samples
from dcorlab.results import Bars, Cell, Gallery, GalleryRow, Measurement, Report, Result, Table, Text
from dcorlab.results.wording import cell, listed
from dcorlab.training.reports.curves import training_curves

_SUMMARY_KEYS = {PCA: "pca", ICA: "ica", CONTROL: "control"}
_SHOWN_PER_END, _SHOWN_COMPONENTS = 6, 32


def components_report(name: str, found: ComponentFindings) -> Report:
    method: dict[str, Cell] = {
        "estimator": "unbiased dCor² of each standardized component with all the others",
        "n": found.row_counts["held out"],
        "held out": found.row_counts["held out"],
        "training samples": found.row_counts["training"],
    }
    method |= {"kNN": f"weighted cosine, k={KNN_VOTERS}"} if found.scores[COMPONENTS].knn else {}
    variances, verdict = found.map.explained_variance.tolist(), "\n".join(_verdict(name, found))
    results: dict[str, Result] = {
        "verdict": Text(
            title="Verdict",
            text=verdict,
            caption="On held-out samples. The intervals cover the choice of those, not of the training seed.",
        ),
        "comparison": _table(
            "Beside PCA and FastICA, on held-out samples",
            "Mean dCor² is each component's dependence on all the others: 0 is independent. The control is "
            "the same autoencoder without the adversarial loss.",
            found.scores,
            method,
        ),
        "differences": _table(
            "Independent components minus each other method",
            "Paired over the same held-out samples.",
            found.differences,
            method,
            section="Details",
        ),
        "variance": Table(
            title="Variance that each component explains",
            caption="The share of the training samples' variance that is lost when the component is held at "
            "its mean. The components act together, so the shares need not add up to the variance kept.",
            columns=["component", "share of the variance"],
            rows=[[str(number), each / found.total_variance] for number, each in enumerate(variances)],
            bars=Bars(label="component", value="share of the variance"),
            section="Details",
        ),
        "convergence": training_curves(
            {run.removeprefix(COMPONENTS): history for run, history in found.histories.items()},
            title="Convergence",
            caption="Mean dCor² and the variance kept are of the validation samples, which decide when "
            "training stops. The predictors' error is 1 where they can predict nothing.",
            section="Curves",
        ),
    }
    summary = {
        **_figures(found.scores[COMPONENTS]),
        **{key: _figures(found.scores[rival]) for rival, key in _SUMMARY_KEYS.items()},
        "n": found.row_counts["held out"],
        "n_components": found.settings.n_components,
        "converged": found.converged,
        "verdict": verdict,
    }
    return Report(results=results, summary=summary)


def ends_gallery(components: Tensor, samples: Samples) -> tuple[Gallery, dict[str, bytes]]:
    """The samples at each end of the first components, with one of each group."""
    rows, files = [], dict[str, bytes]()
    groups = np.arange(len(samples)) if samples.groups is None else samples.groups
    candidates = np.unique(groups, return_index=True)[1]
    for number, column in enumerate(components[candidates, :_SHOWN_COMPONENTS].T):
        for end in ("highest", "lowest"):
            scores, places = column.topk(min(_SHOWN_PER_END, len(column) // 2), largest=end == "highest")
            shown = [
                preview(samples, int(candidates[place]), f"{score:+.3g}")
                for score, place in zip(scores.tolist(), places.tolist(), strict=True)
            ]
            files |= {path: content for _, each in shown for path, content in each.items()}
            title = f"component {number}"
            rows.append(GalleryRow(label=f"{title}, {end}", category=title, pictures=[p for p, _ in shown]))
    cut = f" The first {_SHOWN_COMPONENTS} are shown." * (components.shape[1] > _SHOWN_COMPONENTS)
    caption = f"What sets the two rows of a component apart is what it measures. Its sign is arbitrary.{cut}"
    return Gallery(title="Each end of each component", caption=caption, rows=rows, section="Gallery"), files


def _verdict(name: str, found: ComponentFindings) -> list[str]:
    own, count = found.scores[COMPONENTS], found.settings.n_components
    if own.variance_kept is None:
        return [f"{name} has too few held-out samples to measure its components on. Add samples."]
    lines = []
    if own.mean_dcor_sq:
        dependence = {rival: _value(found.scores[rival].mean_dcor_sq) or 0.0 for rival in (PCA, ICA)}
        better = min(dependence, key=dependence.__getitem__)
        difference = found.differences[better].mean_dcor_sq
        sign = difference.sign if difference else 0
        finding = {-1: "clearly more", 0: "not clearly more", 1: "less"}[sign]
        lines.append(
            f"The {count} components of {name} are {finding} independent than those of {better}: mean dCor² "
            f"is {own.mean_dcor_sq}, against {cell(dependence[PCA])} for PCA and {cell(dependence[ICA])} for "
            "FastICA."
        )
    lines += [
        f"They keep {own.variance_kept.percent} of the variance. "
        f"Against PCA, {_changes(found.differences[PCA])}.",
        "The cost of independence, against the same autoencoder without the adversarial loss: "
        f"{_changes(found.differences[CONTROL])}.",
    ]
    if not found.converged:
        lines.insert(
            0,
            f"Training did not converge: it was still improving after {found.settings.max_epochs} epochs. "
            "Raise 'max_epochs'.",
        )
    return lines


def _changes(difference: MethodScores) -> str:
    clear = {f"kNN accuracy on {label}": change for label, change in difference.knn.items() if change.sign}
    changes = {"the variance kept": difference.variance_kept, **clear}
    said = [f"{what} {each.as_change}" for what, each in changes.items() if each]
    if unclear := [label for label, change in difference.knn.items() if not change.sign]:
        said.append(f"kNN accuracy does not clearly change on {listed(unclear)}")
    return "; ".join(said)


def _table(
    title: str, caption: str, by_method: dict[str, MethodScores], method: dict[str, Cell], section: str = ""
) -> Table:
    labels = next(iter(by_method.values())).knn
    return Table(
        title=title,
        caption=caption,
        method=method,
        section=section,
        columns=["method", "mean dCor²", "variance kept", *(f"kNN accuracy on {label}" for label in labels)],
        rows=[[name, s.mean_dcor_sq, s.variance_kept, *s.knn.values()] for name, s in by_method.items()],
        named_ends=True,
    )


def _figures(scores: MethodScores) -> dict[str, Any]:
    return {
        "mean_dcor_sq": _value(scores.mean_dcor_sq),
        "variance_kept": _value(scores.variance_kept),
        "knn": {label: accuracy.value for label, accuracy in scores.knn.items()},
    }


def _value(measurement: Measurement | None) -> float | None:
    return None if measurement is None else measurement.value
