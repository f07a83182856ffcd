"""The tables, heatmap and verdict on one embedding's redundancy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dcorlab.analysis.predictability import MIN_ROWS, held_out_errors
from dcorlab.analysis.redundancy import linear
from dcorlab.analysis.redundancy._culprits import CHANCE, COPY, NEAR_COPY, Pair, find_copies, strongest_pairs
from dcorlab.analysis.uncertain import Uncertain
from dcorlab.base.progress import Progress
from dcorlab.results import Cell, Matrix, Report, Result, Table, Text
from dcorlab.specs.dependence import DependenceSpec
from dcorlab.stats import Estimate, estimate_dimension_dependence

_NAMED = 4  # culprits of each kind in a verdict
_OVERVIEW = (
    "Lower R² and Pearson, and higher rank and errors, mean less redundancy; compare each with what "
    "independent dimensions would give at this n. Pearson, rank and the linear error miss non-linear "
    "dependence. None of them says whether the embedding is useful."
)


@dataclass(frozen=True)
class Embedding:
    name: str
    layer: str
    values: Tensor
    columns: Sequence[str] | None
    groups: Tensor | None

    @property
    def units(self) -> int:
        return len(self.values) if self.groups is None else int(self.groups.max()) + 1

    @cached_property
    def is_live(self) -> Tensor:
        return linear.live_dimensions(self.values.double())

    def labels(self, chosen: Tensor) -> list[str]:
        """The names of the dimensions where `chosen` is true."""
        return [self.columns[at] if self.columns else str(at) for at in chosen.nonzero().flatten().tolist()]

    def method(self, spec: DependenceSpec, estimator: str, interval: str | None = None) -> dict[str, Cell]:
        facts: dict[str, Cell] = {"model": self.name, "estimator": estimator, "n": len(self.values)}
        facts |= {} if self.groups is None else {"groups": self.units}
        facts |= {"layer": self.layer, "pooling": spec.pooling}
        return facts | ({"interval": f"95%, {interval}"} if interval else {})


def report_on(embedding: Embedding, spec: DependenceSpec, progress: Progress) -> Report:
    name, is_live, groups = embedding.name, embedding.is_live, embedding.groups
    live, width = embedding.values[:, is_live].double(), len(is_live)
    names, dead = embedding.labels(is_live), embedding.labels(~is_live)
    overview = Table(
        title="Redundancy",
        caption=_OVERVIEW,
        method=embedding.method(spec, "over the live dimensions; R² is unbiased", "jackknife"),
        columns=["model", "measure", "value", "low", "high", "if independent"],
        rows=[],
    )
    summary: dict[str, Any] = {"n": len(live), "dimensions": width}
    warnings = []
    if (embedding.values[:, ~is_live] != embedding.values[0, ~is_live]).any():
        warnings.append(
            f"Some dimensions of {name} count as dead because they vary less than a millionth as much as the "
            "widest. If its columns are in different units, standardize them first."
        )

    def add(key: str, label: str, cells: Sequence[float | None], chance: float | None = None) -> None:
        summary[key] = cells[0]
        overview.rows.append([name, label, *cells, chance])

    add("dead_dimensions", f"Dead dimensions, of {width}", [len(dead), None, None])
    if len(names) < 2:
        add("effective_rank", "Effective rank", [float(len(names)), None, None])
        summary["verdict"] = verdict = f"{name} has collapsed: fewer than two of its dimensions vary."
        report = Report(results={"verdict": _verdict(verdict), "redundancy": overview}, summary=summary)
        report.results["culprits"] = _culprit_table(embedding, spec, [])
        report.results["pairs"] = _pair_table(embedding, spec, [])
        report.warn(verdict, *warnings)
        return report

    correlations = linear.pearson(live)
    copies = find_copies(correlations)
    pairs = strongest_pairs(live, correlations, copies, groups, spec.seed)
    add("copied_dimensions", f"Copied dimensions, of {width}", [len(copies), None, None])
    progress(0.1)
    dependence = estimate_dimension_dependence(embedding.values[:, is_live], groups=groups)
    add("mean_dcor_sq", "Mean R² of a dimension against the rest", Uncertain.of(dependence.mean()).cells, 0.0)
    progress(0.5)
    independent = linear.shuffle_each_dimension(live, spec.seed, groups)
    for key, label, statistic in (
        ("mean_abs_pearson", "Mean absolute Pearson correlation", linear.mean_absolute_pearson),
        ("effective_rank", "Effective rank", linear.effective_rank),
    ):
        add(key, label, linear.with_interval(statistic, live, spec.seed, groups), statistic(independent))
    rank = f"Its effective rank is {summary['effective_rank']:.1f} of {width}"
    rank += f", where independent dimensions would give {overview.rows[-1][-1]:.1f}."

    if embedding.units >= MIN_ROWS:
        errors = held_out_errors(
            live, spec.hidden, spec.seed, lambda done: progress(0.6 + 0.4 * done), groups
        )
        scope = "" if errors.dimensions == len(names) else f" for {errors.dimensions} random dimensions"
        for kind, error in ("linear", errors.linear), ("two-layer", errors.two_layer):
            label = f"Held-out error, {kind} networks{scope}"
            add(f"{kind.replace('-', '_')}_error", label, Uncertain.of(error).cells, 1.0)
    else:
        warnings.append(
            f"Fitting dependence networks needs {MIN_ROWS} samples, so their errors are left out."
        )

    summary["constant_columns"] = dead
    summary["copied_columns"] = {names[copy]: names[first] for copy, first in copies.items()}
    spoken = [[f"#{label}" if label.isdigit() else label for label in labels] for labels in (dead, names)]
    summary["verdict"] = " ".join([*_findings(name, spoken[0], spoken[1], pairs), rank])
    results: dict[str, Result] = {
        "verdict": _verdict(summary["verdict"]),
        "culprits": _culprit_table(embedding, spec, pairs),
        "redundancy": overview,
        "pairs": _pair_table(embedding, spec, pairs),
        "pearson": _pearson_heatmap(embedding, spec),
        "dimensions": _dimension_table(embedding, spec, dependence),
    }
    if not (dead or any(pair.relation in (COPY, NEAR_COPY) for pair in pairs)):
        del results["culprits"]
    report = Report(results=results, summary=summary)
    report.warn(*warnings)
    return report


def combine_reports(reports: Mapping[str, Report]) -> Report:
    """Several models' reports as one: a shared verdict and overview, and a section for each model."""
    first, *others = reports.values()
    if not others:
        return first
    verdict = "\n".join(report.summary["verdict"] for report in reports.values())
    overview = first.results["redundancy"].model_copy(deep=True)
    assert isinstance(overview, Table)
    overview.rows, overview.method["model"] = [], ", ".join(reports)
    models = {
        name: {key: value for key, value in report.summary.items() if key not in ("n", "verdict")}
        for name, report in reports.items()
    }
    results: dict[str, Result] = {"verdict": _verdict(verdict), "redundancy": overview}
    facts: list[list[Cell]] = []
    for number, (name, report) in enumerate(reports.items(), start=1):
        for key, result in report.results.items():
            if key in ("redundancy", "inputs") and isinstance(result, Table):
                (overview.rows if key == "redundancy" else facts).extend(result.rows)
            elif key not in ("verdict", "warnings"):
                results[key if number == 1 else f"{key}_{number}"] = result.model_copy(
                    update={"section": name}
                )
    combined = Report(
        results=results, summary={"n": first.summary["n"], "models": models, "verdict": verdict}
    )
    for owner, fact, value in facts:
        combined.describe(str(owner), {str(fact): str(value)})
    combined.warn(*(warning for report in reports.values() for warning in report.warnings))
    return combined


def _verdict(text: str) -> Text:
    return Text(title="Verdict", text=text)


def _findings(model: str, dead: list[str], names: list[str], pairs: list[Pair]) -> list[str]:
    def listed(items: list[str], one: str, many: str) -> str:
        more = f" and {len(items) - _NAMED:,} more" if len(items) > _NAMED else ""
        return f"{len(items):,} {one if len(items) == 1 else many} ({', '.join(items[:_NAMED])}{more})"

    copied, near = (
        [f"{names[pair.second]} {verb} {names[pair.first]}" for pair in pairs if pair.relation == relation]
        for relation, verb in ((COPY, "copies"), (NEAR_COPY, "nearly copies"))
    )
    kinds = [
        (copied, "copied dimension", "copied dimensions"),
        (near, "near copy", "near copies"),
        (dead, "constant dimension", "constant dimensions"),
    ]
    found = " and ".join(listed(*kind) for kind in kinds if kind[0])
    sentences = [f"{model} has {found or 'no copied or constant dimension'}."]
    other = "other " if copied or near else ""
    if top := next((pair for pair in pairs if pair.relation not in (COPY, NEAR_COPY, CHANCE)), None):
        both = f"{names[top.first]} and {names[top.second]}"
        sentences.append(f"The most dependent {other}pair is {both}, with R² {top.dcor_sq}.")
    elif any(pair.relation == CHANCE for pair in pairs):
        sentences.append(f"No {other}pair is more dependent than chance allows.")
    return sentences


def _culprit_table(embedding: Embedding, spec: DependenceSpec, pairs: list[Pair]) -> Table:
    names, dead = embedding.labels(embedding.is_live), ~embedding.is_live
    rows: list[list[Cell]] = [
        [names[pair.second], f"{pair.relation} of {names[pair.first]}"]
        for pair in pairs
        if pair.relation in (COPY, NEAR_COPY)
    ]
    for name, column in zip(embedding.labels(dead), embedding.values[:, dead].T, strict=True):
        rows.append([name, f"dead: {'always' if column.min() == column.max() else 'about'} {column[0]:.4g}"])
    return Table(
        title="Dead and copied dimensions",
        caption="A copy may be shifted, scaled or negated; a near copy has Pearson's r beyond ±0.99. "
        "A dead dimension is constant, or varies less than a millionth as much as the widest.",
        method=embedding.method(spec, "Pearson's r and standard deviations"),
        columns=["dimension", "finding"],
        rows=rows,
    )


def _pair_table(embedding: Embedding, spec: DependenceSpec, pairs: list[Pair]) -> Table:
    names = embedding.labels(embedding.is_live)
    return Table(
        title="Most dependent pairs of dimensions",
        caption="Strongest first. R² also sees relations that are not linear. The highest of many pairs look "
        "stronger than they are: the relation allows for that choice, and the intervals do not.",
        method=embedding.method(spec, "unbiased squared distance correlation", "jackknife"),
        columns=["first", "second", "R²", "low", "high", "Pearson", "relation"],
        rows=[[names[p.first], names[p.second], *p.dcor_sq.cells, p.pearson, p.relation] for p in pairs],
    )


def _pearson_heatmap(embedding: Embedding, spec: DependenceSpec) -> Matrix:
    z, is_live = embedding.values, embedding.is_live
    shown = torch.zeros_like(is_live)
    shown[z.double().std(dim=0).topk(min(spec.heatmap_dimensions, len(shown))).indices] = True
    columns = z[:, shown].double() * is_live[shown]
    names, dead = embedding.labels(shown), embedding.labels(shown & ~is_live)
    low, high = linear.pearson_interval(columns, embedding.groups)
    part = "" if shown.all() else f" These are the {len(names)} of {len(shown)} that vary most."
    return Matrix(
        title="Pearson correlation between dimensions",
        caption=f"Linear relations between pairs only: a blank map does not show independence.{part}",
        method=embedding.method(spec, "Pearson's r", "delta method"),
        rows=names,
        columns=names,
        values=linear.pearson(columns).round(decimals=7).tolist(),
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


def _dimension_table(embedding: Embedding, spec: DependenceSpec, dependence: Estimate) -> Table:
    z, is_live = embedding.values.double(), embedding.is_live
    numbers = z.new_zeros(z.shape[1], 4)
    numbers[is_live, :3] = torch.stack([dependence.value, *dependence.interval()], dim=1).to(z)
    numbers[:, 3] = (z - z[0]).std(dim=0)
    names: Sequence[Cell] = embedding.columns or range(len(numbers))
    return Table(
        title="Each dimension against the rest",
        caption="R² is 0 for a dimension that is independent of all the others. In a wide embedding it stays "
        "far below 1 even for a copy of another, which the pairs show instead.",
        method=embedding.method(spec, "unbiased squared distance correlation", "jackknife"),
        columns=["dimension", "R²", "low", "high", "standard deviation", "dead"],
        rows=[
            [name, *row, not alive]
            for name, row, alive in zip(names, numbers.tolist(), is_live.tolist(), strict=True)
        ],
    )
