"""Jobs' metrics as results, so that they are drawn and exported like any other."""

from collections.abc import Mapping

from dcorlab.results import Curves, Series
from dcorlab.results.wording import label
from dcorlab.service.schemas import Metrics

_READINGS = {
    "reconstruction_error": "Higher is less predictable from the rest. Weak predictors raise it too.",
    "mean_dcor_sq": "Held-out dependence of each dimension on the rest. It ignores accuracy.",
    "mean_abs_pearson": "Lower is less linear redundancy. It misses nonlinear dependence.",
    "embedding_norm": "A norm that keeps growing means the encoder is cheating by scale.",
    "task_loss": "Lower fits the training batches better. It is not a held-out score.",
    "learning_rate": "The schedule's rate at each step.",
}


def overlay(runs: Mapping[str, Metrics]) -> dict[str, Curves]:
    """One chart for each metric, with a line for each run. `runs` maps a run's label to its metrics."""
    charts: dict[str, Curves] = {}
    for run, metrics in runs.items():
        for name, curve in metrics.curves.items():
            line, _, metric = name.rpartition("/")
            chart = charts.setdefault(
                metric,
                Curves(title=label(metric), caption=_READINGS.get(metric, ""), x_title="step", series=[]),
            )
            legend = ", ".join(filter(None, [run, line])) or metric
            chart.series.append(Series(name=legend, x=list(map(float, curve.steps)), y=curve.values))
    order = [*_READINGS]
    return dict(sorted(charts.items(), key=lambda item: order.index(item[0]) if item[0] in order else 4.5))
