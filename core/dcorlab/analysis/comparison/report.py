"""A comparison's numbers as maps, tables and a summary."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from dcorlab.analysis.comparison.agreement import agreement_tables, saturation_warnings
from dcorlab.analysis.comparison.findings import Comparison
from dcorlab.analysis.comparison.heatmap import SimilarityMap
from dcorlab.analysis.comparison.sensitivity import Sensitivity
from dcorlab.analysis.comparison.verdict import reservations, verdict
from dcorlab.analysis.comparison.zoo import AT_ONCE
from dcorlab.results import Cell, Curves, Matrix, Measurement, Report, Result, Series, Table, Text

_DISTANCES = "pair_distances.json"


def comparison_report(found: Comparison) -> Report:
    sides, first, families = found.sides, found.maps[0], found.families
    # A small map keeps the order that the models were given in, and has a clustered one beside it.
    order = families.order if families and len(sides.models) > AT_ONCE else None
    summary, own = _summary(found), _results_of(found, first, order)
    results: dict[str, Result] = {"similarity": own.pop("similarity")}
    results["similarity"].caption = " ".join([*reservations(found), results["similarity"].caption])
    results["verdict"] = Text(title="Verdict", text=summary["verdict"])
    if found.partial:
        results["partial"] = _similarity(found, found.partial, order)
    if found.changes:
        results |= _changes(found)
    if families:
        if not order and len(sides.xs) > 3:
            change = {"title": "Model similarity, clustered", "section": "Clusters"}
            results["clustered"] = _similarity(found, first, families.order).model_copy(update=change)
        results["zoo"] = families.picture([each.name for each in sides.xs], _method(found, first))
    results |= own
    if found.sensitivity:
        results["sensitivity"] = _sensitivity(found, found.sensitivity)
    if len(found.maps) > 1 and len(found.cells):
        results |= agreement_tables(found, _method(found))
    for heatmap in found.maps[1:]:
        for name, result in _results_of(found, heatmap, order).items():
            results[f"{name}/{heatmap.settings.measure.name}"] = result.model_copy(
                update={"section": heatmap.label}
            )

    report = Report(
        results=results, summary=summary, files={_DISTANCES: found.distances.model_dump_json().encode()}
    )
    report.warn(
        *(f"{layer.title} is the same for every sample, so its cells are 0." for layer in found.constant),
        *saturation_warnings(found),
    )
    return report


def shortcuts(found: Comparison) -> dict[str, str]:
    """For "What was read": what stood in for all pairs of rows."""
    maps = [each for each in (*found.maps, found.partial) if each and each.shortcut]
    return {f"{each.label} from": f"{each.shortcut}; 'exact' uses every pair" for each in maps}


def _summary(found: Comparison) -> dict[str, Any]:
    sides, first, check = found.sides, found.maps[0], found.sensitivity
    summary: dict[str, Any] = {
        "measure": first.settings.measure.name,
        "n": len(sides.paired),
        **_figures(found, first),
    }
    summary["exact"] = not shortcuts(found) and len(sides.rows.batches or ()) < 2
    summary["without_influential_rows"] = check and check.without_rows
    summary["standardized"] = check and check.standardized
    if len(found.maps) > 1:
        summary["measures"] = {each.settings.measure.name: _figures(found, each) for each in found.maps}
    if found.partial:
        summary["partial"] = _figures(found, found.partial)
    if found.families:
        summary["models"] = len(sides.models)
        summary["clusters"] = [[sides.xs[row].name for row in rows] for rows in found.families.clusters]
    return summary | {"verdict": verdict(found)}


def _figures(found: Comparison, heatmap: SimilarityMap) -> dict[str, Any]:
    if not len(found.cells):
        return {}
    values, (row, column) = found.of_cells(heatmap.values), found.highest(heatmap)
    figures: dict[str, Any] = {
        "mean_similarity": values.mean().item(),
        "max_similarity": values.max().item(),
        "most_similar": f"{found.sides.xs[row].name} / {found.sides.ys[column].name}",
    }
    if not heatmap.settings.measure.has_intervals:
        figures["shuffled"] = found.of_cells(heatmap.shuffled).mean().item()
    elif len(values) == 1 and isinstance(cell := heatmap.cell(0, 0), Measurement):
        figures["interval"] = [cell.low, cell.high]
    return figures


def _method(found: Comparison, heatmap: SimilarityMap | None = None) -> dict[str, Cell]:
    sides, rows, samples = found.sides, found.sides.rows, found.sides.paired.samples
    method: dict[str, Cell] = {"n": len(samples), "pooling": sides.pooling}
    method["models"] = f"{len(sides.models)} models" if len(sides.models) > 3 else ", ".join(sides.models)
    if samples.groups is not None:
        method["groups"] = samples.units
    if rows.batches:
        method |= {"n": rows.units, "batches": f"mean over {len(rows.batches):,} shuffled batches"}
    if (metrics := " / ".join(dict.fromkeys(each.metric for each in sides.xs + sides.ys))) != "euclidean":
        method["metric"] = metrics
    if heatmap is None:
        return method

    settings, measure = heatmap.settings, heatmap.settings.measure
    method = {"estimator": measure.estimator, **method}
    if settings.given:
        method |= {"estimator": "partial distance correlation", "removed": settings.given.title}
    if measure.uses_k:
        method["k"] = settings.k
    if not measure.has_intervals:
        method["n"] = rows.units  # one sample of each group
    if heatmap.shortcut and measure.shortcut == "sample":
        method["n"] = min(rows.units, measure.sample_rows)
    elif heatmap.shortcut:
        method["block" if measure.shortcut == "blocks" else "queries"] = heatmap.block
    return method


def _results_of(found: Comparison, heatmap: SimilarityMap, order: list[int] | None) -> dict[str, Result]:
    results: dict[str, Result] = {"similarity": _similarity(found, heatmap, order)}
    if not heatmap.settings.measure.has_intervals:
        caption = "What each cell scores when one side's samples are shuffled, so that the two are unrelated."
        results["shuffled"] = _matrix(found, heatmap, order, {"values": heatmap.shuffled}).model_copy(
            update={"title": "With shuffled samples", "caption": caption}
        )
    if heatmap.leads:
        results["closest"] = _closest(found, heatmap)
    return results


def _similarity(found: Comparison, heatmap: SimilarityMap, order: Sequence[int] | None) -> Matrix:
    cells = {"values": heatmap.values, "low": heatmap.low, "high": heatmap.high, "p_values": heatmap.p_values}
    matrix, settings = _matrix(found, heatmap, order, cells), heatmap.settings
    if not settings.measure.has_intervals:
        matrix.method["interval"] = "none: read each value beside its shuffled one"
    else:
        matrix.method["interval"] = "none: too few samples" if heatmap.low is None else "95%, jackknife"
    if heatmap.p_values is not None:
        permuted = f"{settings.permutations} permutations shared by all cells (max-T)"
        matrix.method["p_values"] = (
            permuted if heatmap.is_permuted else "chi-square, Bonferroni over all cells"
        )
    if settings.given:
        matrix.title += f", with {settings.given.title} removed"
        matrix.caption = (
            f"Partial dCor² is the likeness that is left with {settings.given.title} removed. It describes "
            "and is no test: a value above 0 does not prove that the models share anything else."
        )
    else:
        matrix.caption = f"{settings.measure.meaning} It says nothing of accuracy."
        matrix.distances = _DISTANCES
    return matrix


def _matrix(
    found: Comparison, heatmap: SimilarityMap, order: Sequence[int] | None, cells: dict[str, Tensor | None]
) -> Matrix:
    """`order` rearranges a map of models."""
    sides = found.sides
    rows, columns = (list(order or range(len(layers))) for layers in (sides.xs, sides.ys))
    lists: dict[str, Any] = {
        name: each[rows][:, columns].tolist() for name, each in cells.items() if each is not None
    }
    return Matrix(
        title=f"{found.unit.title()} similarity",
        method=_method(found, heatmap),
        rows=[sides.xs[row].name for row in rows],
        columns=[sides.ys[column].name for column in columns],
        row_title="" if sides.is_zoo else sides.models[0],
        column_title="" if sides.is_zoo else sides.models[-1],
        value_title=heatmap.label,
        value_range=(min(0.0, heatmap.values.min().item()), 1.0),
        constant_rows=[each.name for each in sides.xs if each in found.constant],
        constant_columns=[each.name for each in sides.ys if each in found.constant],
        **lists,
    )


def _closest(found: Comparison, heatmap: SimilarityMap) -> Table:
    """Each row's two most similar columns, and whether the data can tell them apart."""
    xs, ys, is_paired = found.sides.xs, found.sides.ys, heatmap.low is not None
    return Table(
        title=f"Closest match of each {found.unit}",
        caption="The lead is how far the closest is ahead of the next. "
        + "Where its 95% interval includes 0, the two are not clearly different. " * is_paired
        + "They were picked as the top two, which flatters the lead.",
        method=_method(found, heatmap) | {"interval": "95%, paired jackknife" if is_paired else "none"},
        section="Closest matches",
        columns=[found.unit, "closest", "value", "next", "lead"],
        named_ends=True,
        rows=[
            [xs[row].name, ys[best].name, heatmap.values[row, best].item(), ys[second].name, difference]
            for row, (best, second, difference) in heatmap.leads.items()
            if xs[row] not in found.constant
        ],
    )


def _sensitivity(found: Comparison, check: Sensitivity) -> Table:
    heatmap, cell = found.maps[0], found.highest(found.maps[0])
    rows: list[list[Cell]] = [
        ["as given", heatmap.cell(*cell)],
        ["without the 1% of rows that raise it most", check.without_rows],
        ["with each column standardized", check.standardized],
    ]
    return Table(
        title="Does it rest on a few rows or columns?",
        caption=f"The highest cell, {found.pair(*cell)}, measured again. Dropping such rows "
        "always lowers it a little."
        + (f" The checks use a random {check.sampled:,} rows." if check.sampled else ""),
        method=_method(found, heatmap),
        section="Checks",
        columns=["features", heatmap.label],
        rows=[row for row in rows if row[1] is not None],
    )


def _changes(found: Comparison) -> dict[str, Result]:
    label, changes, method = found.maps[0].label, found.changes, _method(found, found.maps[0])
    caption = (
        "Each layer against the one before it. Near 1, a block changes little, and is a candidate to "
        "remove. The cosine is the mean over samples, and needs layers of one width."
    )
    table = Table(
        title="How much each block changes its input",
        caption=caption,
        method=method,
        section="Changes",
        columns=["layer", "input", label, "cosine"],
        rows=[list(change) for change in changes],
    )
    series = []
    for name in (label, "cosine"):
        points = {place: cell for place, cell in enumerate(table.column(name), start=1) if cell is not None}
        if points:
            series.append(Series.of(name, points, labels=[changes[at - 1].layer for at in points]))
    plot = Curves(
        title="Each block's output against its input",
        caption=caption,
        method=method,
        series=series,
        x_title="Block, counted from 0",
        y_title="Similarity to the input",
    )
    return {"change_by_depth": plot, "changes": table}
