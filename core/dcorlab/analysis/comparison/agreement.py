"""Whether the conclusion depends on the measure."""

import torch

from dcorlab.analysis.comparison.findings import Comparison
from dcorlab.results import Cell, Table

SATURATED = 0.95  # a shuffled value that leaves a measure no room
_WIDE = 0.2  # of the way from the shuffled value to 1
_SECTION = "Measures"


def agreement_tables(found: Comparison, method: dict[str, Cell]) -> dict[str, Table]:
    from scipy.stats import spearmanr  # slow to import

    first, rows = found.of_cells(found.maps[0].values), list[list[Cell]]()
    for heatmap in found.maps:
        values, (row, column) = found.of_cells(heatmap.values), found.highest(heatmap)
        is_ranked = min(len(values.unique()), len(first.unique())) > 2
        rows.append(
            [
                heatmap.settings.measure.name,
                values.mean().item(),
                found.of_cells(heatmap.shuffled).mean().item(),
                heatmap.cell(row, column),
                f"{found.sides.xs[row].name} / {found.sides.ys[column].name}",
                float(spearmanr(first, values).statistic) if is_ranked else None,
            ]
        )
    tables = {
        "measures": Table(
            title="The measures side by side",
            caption="Their scales differ, so read each beside its shuffled value. "
            f"Agreement is Spearman's correlation with {found.maps[0].label} over the cells.",
            method=method,
            section=_SECTION,
            columns=["measure", "mean", "shuffled", "highest", "most similar", "agreement"],
            rows=rows,
        ),
        "disagreement": Table(
            title="Where the measures disagree",
            caption=f"Each {found.unit} whose closest match depends on the measure, with each match.",
            method=method,
            section=_SECTION,
            columns=[found.unit, *(heatmap.settings.measure.name for heatmap in found.maps)],
            rows=[[row, *matches] for row, matches in _matches(found).items() if len(set(matches)) > 1],
        ),
    }
    return {name: table for name, table in tables.items() if table.rows}


def agreement_verdict(found: Comparison) -> str:
    matches, disputed = _matches(found), []
    if split := [row for row, columns in matches.items() if len(set(columns)) > 1]:
        some = ", ".join(split[:3]) + (", ..." if len(split) > 3 else "")
        disputed.append(f"the closest match of {len(split)} of {len(matches)} {found.unit}s ({some})")

    values = torch.stack([found.of_cells(heatmap.values) for heatmap in found.maps])
    shuffled = torch.stack([found.of_cells(heatmap.shuffled) for heatmap in found.maps])
    above = (values - shuffled) / (1 - shuffled).clamp(min=1 - SATURATED)
    cell = int((above.amax(dim=0) - above.amin(dim=0)).argmax())
    least, most = int(above[:, cell].argmin()), int(above[:, cell].argmax())
    if above[most, cell] - above[least, cell] > _WIDE:
        low, high = (f"{found.maps[at].label} {max(above[at, cell].item(), 0):.0%}" for at in (least, most))
        pair = found.pair(*found.cells[cell].tolist())
        disputed.append(f"how alike {pair} are ({high}, {low} of the way from shuffled to 1)")
    if disputed:
        return f"The measures disagree on {', and on '.join(disputed)}."
    return f"The measures agree on {'every closest match, and ' * bool(matches)}the strength of the likeness."


def saturation_warnings(found: Comparison) -> list[str]:
    return [
        f"{heatmap.label} is above {SATURATED} even with shuffled samples in {count} of the cells, "
        "and says nothing there. It needs several times more samples than dimensions."
        for heatmap in found.maps
        if (count := int((found.of_cells(heatmap.shuffled) > SATURATED).sum()))
    ]


def _matches(found: Comparison) -> dict[str, list[str]]:
    """Each row's closest column under each measure, where there is a choice."""
    matches, columns = [], found.sides.ys
    for heatmap in found.maps:
        values = heatmap.values.round(decimals=5)  # rounding error must not break a tie
        matches.append((values.fill_diagonal_(-torch.inf) if found.within else values).argmax(dim=1))
    return {
        layer.name: [columns[best[row]].name for best in matches]
        for row, layer in enumerate(found.sides.xs)
        if layer not in found.constant and len(columns) - found.within > 1
    }
