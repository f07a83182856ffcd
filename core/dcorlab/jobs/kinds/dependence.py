"""The `dependence` runner."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from dcorlab import stats
from dcorlab.analysis import redundancy
from dcorlab.analysis.predictability import MIN_ROWS, held_out_errors
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import open_inputs
from dcorlab.results import Cell, Matrix, Outcome, Result, Table
from dcorlab.specs.dependence import DependenceSpec
from dcorlab.stats._jackknife import INTERVAL_ROWS

MAX_DIMENSIONS = 8192
MAX_VALUES = 2**25

_OVERVIEW = (
    "Lower R² and Pearson, and higher rank and errors, mean less redundancy; compare each with what "
    "independent dimensions would give at this n. Pearson, rank and the linear error miss non-linear "
    "dependence. None of them says whether the embedding is useful."
)


@dataclass
class _Report:
    """One model's findings."""

    name: str
    summary: dict[str, Any] = field(default_factory=dict)
    overview: list[list[Cell]] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)

    def add(
        self, key: str, label: str, value: float, low: float | None, high: float | None, chance: float | None
    ) -> None:
        self.summary[key] = value
        self.overview.append([self.name, label, value, low, high, chance])

    def add_estimate(self, key: str, label: str, estimate: stats.Estimate, chance: float) -> None:
        low, high = estimate.interval()
        self.add(key, label, estimate.value.item(), low.item(), high.item(), chance)


def run(spec: DependenceSpec, context: JobContext) -> Outcome:
    inputs = open_inputs(spec, context)
    if len(inputs) < INTERVAL_ROWS:
        raise InputError(f"There are {len(inputs)} samples; this job needs at least {INTERVAL_ROWS}.")
    for model in inputs.models:
        model.check_layers([spec.layer])

    method: dict[str, Cell] = {"n": len(inputs), "layer": spec.layer, "pooling": spec.pooling}
    reports, share = [], 1 / len(inputs.models)
    for index, model in enumerate(inputs.models):
        start, middle, end = ((index + part) * share for part in (0, 0.5, 1))
        progress = context.stage(f"Running {model.name}", start, middle)
        z = inputs.features(model, [spec.layer], spec.pooling, progress)[spec.layer]
        _check_size(z, model.name)
        progress = context.stage(f"Measuring {model.name}", middle, end)
        reports.append(_measure(model.name, z.to(context.device), spec, method, context, progress))

    results: dict[str, Result] = {
        "redundancy": Table(
            title="Redundancy",
            caption=_OVERVIEW,
            method={
                "estimator": "over the live dimensions; R² is unbiased",
                **method,
                "interval": "95%, jackknife",
            },
            columns=["model", "measure", "value", "low", "high", "if independent"],
            rows=[row for report in reports for row in report.overview],
        )
    }
    for number, report in enumerate(reports, start=1):
        for name, result in report.results.items():
            result.section = report.name if len(reports) > 1 else ""
            results[name if number == 1 else f"{name}_{number}"] = result
    by_model = {"models": {report.name: report.summary for report in reports}}
    return Outcome(
        results=results, summary={"n": len(inputs), **(reports[0].summary if len(reports) == 1 else by_model)}
    )


def _check_size(z: Tensor, name: str) -> None:
    n, d = z.shape
    if not 2 <= d <= MAX_DIMENSIONS:
        raise InputError(f"The width of {name} is {d}; this job needs 2 to {MAX_DIMENSIONS} dimensions.")
    if n * d > MAX_VALUES:
        raise InputError(f"With the {d} dimensions of {name}, 'samples' can be at most {MAX_VALUES // d}.")


def _measure(
    name: str,
    z: Tensor,
    spec: DependenceSpec,
    method: dict[str, Cell],
    context: JobContext,
    progress: Progress,
) -> _Report:
    report = _Report(name, {"dimensions": z.shape[1]})
    wide = z.double()
    is_live = redundancy.live_dimensions(wide)
    live = wide[:, is_live]
    independent = redundancy.shuffle_each_dimension(live, spec.seed)
    report.add(
        "dead_dimensions", f"Dead dimensions, of {z.shape[1]}", int((~is_live).sum()), None, None, None
    )
    if live.shape[1] < 2:
        report.add("effective_rank", "Effective rank", float(live.shape[1]), None, None, None)
        context.warnings.append(f"{name} has collapsed: fewer than two of its dimensions vary.")
        return report

    dependence = stats.estimate_dimension_dependence(z[:, is_live])
    report.add_estimate("mean_dcor_sq", "Mean R² of a dimension against the rest", dependence.mean(), 0.0)
    progress(0.5)
    for key, label, statistic in (
        ("mean_abs_pearson", "Mean absolute Pearson correlation", redundancy.mean_absolute_pearson),
        ("effective_rank", "Effective rank", redundancy.effective_rank),
    ):
        report.add(key, label, *redundancy.with_interval(statistic, live, spec.seed), statistic(independent))

    if len(z) >= MIN_ROWS:
        errors = held_out_errors(
            live, spec.hidden, spec.seed, lambda fraction: progress(0.6 + 0.4 * fraction)
        )
        scope = "" if errors.dimensions == live.shape[1] else f" for {errors.dimensions} random dimensions"
        report.add_estimate("linear_error", f"Held-out error, linear networks{scope}", errors.linear, 1.0)
        report.add_estimate(
            "two_layer_error", f"Held-out error, two-layer networks{scope}", errors.two_layer, 1.0
        )
    else:
        context.warnings.append(
            f"Fitting dependence networks needs {MIN_ROWS} samples, so their errors are left out."
        )

    report.results["pearson"] = _pearson_heatmap(wide, is_live, spec.heatmap_dimensions, method)
    report.results["dimensions"] = _dimension_table(wide, is_live, dependence, method)
    return report


def _pearson_heatmap(z: Tensor, is_live: Tensor, limit: int, method: dict[str, Cell]) -> Matrix:
    shown = z.std(dim=0).topk(min(limit, z.shape[1])).indices.sort().values
    columns = z[:, shown] * is_live[shown]
    names = [str(dimension) for dimension in shown.tolist()]
    dead = [name for name, alive in zip(names, is_live[shown].tolist(), strict=True) if not alive]
    low, high = redundancy.pearson_interval(columns)
    part = "" if len(shown) == z.shape[1] else f" These are the {len(shown)} of {z.shape[1]} that vary most."
    return Matrix(
        title="Pearson correlation between dimensions",
        caption=f"Linear relations between pairs only: a blank map does not show independence.{part}",
        method={"estimator": "Pearson's r", **method, "interval": "95%, delta method"},
        rows=names,
        columns=names,
        values=redundancy.pearson(columns).round(decimals=7).tolist(),
        low=low.round(decimals=7).tolist(),
        high=high.round(decimals=7).tolist(),
        row_title="Dimension",
        column_title="Dimension",
        value_title="r",
        value_range=(-1, 1),
        diverging=True,
        constant_rows=dead,
        constant_columns=dead,
    )


def _dimension_table(
    z: Tensor, is_live: Tensor, dependence: stats.Estimate, method: dict[str, Cell]
) -> Table:
    numbers = z.new_zeros(z.shape[1], 4)
    numbers[is_live, :3] = torch.stack([dependence.value, *dependence.interval()], dim=1)
    numbers[:, 3] = (z - z[0]).std(dim=0)
    return Table(
        title="Each dimension against the rest",
        caption="R² is 0 for a dimension that is independent of all the others. In a wide embedding it stays "
        "far below 1 even for a dimension that the others determine.",
        method={"estimator": "unbiased squared distance correlation", **method, "interval": "95%, jackknife"},
        columns=["dimension", "R²", "low", "high", "standard deviation", "dead"],
        rows=[
            [dimension, *row, not alive]
            for dimension, (row, alive) in enumerate(zip(numbers.tolist(), is_live.tolist(), strict=True))
        ],
    )
