"""Jobs' metrics as results, so that they are drawn and exported like any other."""

from collections.abc import Mapping

from dcorlab.client import naming
from dcorlab.results import Curves, Series
from dcorlab.service.schemas import Metrics

_READINGS = {
    "reconstruction_error": "Higher is less predictable from the rest. Weak predictors raise it too.",
    "mean_dcor_sq": "Held-out dependence of each dimension on the rest. It ignores accuracy.",
    "mean_abs_pearson": "Lower is less linear redundancy. It misses nonlinear dependence.",
    "embedding_norm": "A length that keeps growing means the encoder is cheating by scale.",
    "task_loss": "Lower fits the training batches better. It is not a held-out score.",
    "learning_rate": "The schedule's rate at each step.",
}


def overlay(runs: Mapping[str, Metrics]) -> dict[str, Curves]:
    """One chart for each metric. `runs` maps a run's label to its metrics.

    A run keeps its colour from chart to chart, and so does each network of a single run.
    """
    charts: dict[str, Curves] = {}
    colors = {run: position for position, run in enumerate(runs) if len(runs) > 1}
    for run, metrics in runs.items():
        for name, curve in metrics.curves.items():
            network, _, metric = name.rpartition("/")
            title, reading = naming.metric(metric), _READINGS.get(metric, "")
            chart = charts.setdefault(metric, Curves(title=title, caption=reading, x_title="step", series=[]))
            legend, panel = (run, network) if len(runs) > 1 else (network or run, "")
            series = Series(name=legend or title, panel=panel, x=[*map(float, curve.steps)], y=curve.values)
            series.color = colors.setdefault(legend, len(colors))
            chart.series.append(series)
    order = [*_READINGS]
    return dict(sorted(charts.items(), key=lambda item: order.index(item[0]) if item[0] in order else 4.5))
