"""Jobs' metrics as results, so that they are drawn and exported like any other."""

from collections.abc import Mapping

from dcorlab.results import Curves, Series, wording
from dcorlab.service.schemas import Job, Metrics
from dcorlab_dashboard import api

_READINGS = {
    "reconstruction_error": "Higher is less predictable from the rest. Weak predictors raise it too.",
    "mean_dcor_sq": "Held-out dependence of each dimension on the rest. It ignores accuracy.",
    "mean_abs_pearson": "Lower is less linear redundancy. It misses nonlinear dependence.",
    "embedding_norm": "A length that keeps growing means the encoder is cheating by scale.",
    "task_loss": "Lower fits the training batches better. It is not a held-out score.",
    "variance_kept": "The share of the features' variance that the components give back, on held-out rows.",
    "learning_rate": "The schedule's rate at each step.",
}


def of_job(job: Job, points: int) -> Metrics:
    return from_own_start(
        api.client().metrics(job, points=points), (job.provenance or {}).get("first_steps", {})
    )


def from_own_start(metrics: Metrics, first_steps: Mapping[str, int]) -> Metrics:
    """Networks train one after another, and stored steps keep rising. Count each from its own start."""
    for name, curve in metrics.curves.items():
        network = name.rpartition("/")[0].removesuffix("held-out").strip()
        curve.steps = [step - first_steps.get(network, 0) for step in curve.steps]
    return metrics


def overlay(runs: Mapping[str, Metrics]) -> dict[str, Curves]:
    """One chart for each metric. `runs` maps a run's label to its metrics.

    A run keeps its colour from chart to chart, and so does each network of a single run.
    """
    charts: dict[str, Curves] = {}
    colors = {run: position for position, run in enumerate(runs) if len(runs) > 1}
    for run, metrics in runs.items():
        for name, curve in metrics.curves.items():
            network, _, metric = name.rpartition("/")
            title, reading = wording.figure_label([metric]), _READINGS.get(metric, "")
            chart = charts.setdefault(metric, Curves(title=title, caption=reading, x_title="step", series=[]))
            beside = any(other.endswith(f"/{metric}") for other in metrics.curves)
            legend, panel = (run, network or "training" * beside) if len(runs) > 1 else (network or run, "")
            series = Series(
                name=legend or "this run", panel=panel, x=[*map(float, curve.steps)], y=curve.values
            )
            series.color = colors.setdefault(legend, len(colors))
            chart.series.append(series)
    order = [*_READINGS]
    return dict(sorted(charts.items(), key=lambda item: order.index(item[0]) if item[0] in order else 4.5))
