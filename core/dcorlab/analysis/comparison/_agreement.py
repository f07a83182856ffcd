"""Whether the conclusion depends on the measure."""

from collections.abc import Sequence

import torch

from dcorlab.analysis.comparison._shown import Shown
from dcorlab.results import Cell, Table

SECTION = "Measures"
_WIDE = 0.2  # of the way from the shuffled value to 1
_FULL = 0.95  # a shuffled value that leaves a measure no room


def measures_table(maps: Sequence[Shown]) -> Table:
    from scipy.stats import spearmanr  # slow to import

    first = maps[0].of_cells(maps[0].heatmap.values)
    rows: list[list[Cell]] = []
    for shown in maps:
        values, shuffled = shown.of_cells(shown.heatmap.values), shown.of_cells(shown.heatmap.shuffled)
        ranked = min(len(values.unique()), len(first.unique())) > 2
        rows.append(
            [
                shown.settings.measure,
                values.mean().item(),
                shuffled.mean().item(),
                values.max().item(),
                *(shown.ends(*shown.highest) or (None, None)),
                shown.summary()["most_similar"],
                float(spearmanr(first, values).statistic) if ranked else None,
            ]
        )
    return Table(
        title="The measures side by side",
        caption="Their scales differ, so read each beside its shuffled value. "
        f"Agreement is Spearman's correlation with {maps[0].words.name} over the cells.",
        method=maps[0].context,
        section=SECTION,
        columns=["measure", "mean", "shuffled", "highest", "low", "high", "most similar", "agreement"],
        rows=rows,
    )


def disagreement_table(maps: Sequence[Shown]) -> Table:
    axes = maps[0].axes
    return Table(
        title="Where the measures disagree",
        caption=f"Each {axes.unit} whose closest match depends on the measure, with its match under each.",
        method=maps[0].context,
        section=SECTION,
        columns=[axes.unit, *(shown.settings.measure for shown in maps)],
        rows=[[row, *matches] for row, matches in _matches(maps).items() if len(set(matches)) > 1],
    )


def agreement_verdict(maps: Sequence[Shown]) -> str:
    axes, found = maps[0].axes, []
    matches = _matches(maps)
    if split := [row for row, columns in matches.items() if len(set(columns)) > 1]:
        some = ", ".join(split[:3]) + (", ..." if len(split) > 3 else "")
        found.append(f"the closest match of {len(split)} of {len(matches)} {axes.unit}s ({some})")

    values, shuffled = (
        torch.stack([shown.of_cells(getattr(shown.heatmap, name)) for shown in maps])
        for name in ("values", "shuffled")
    )
    above = (values - shuffled) / (1 - shuffled).clamp(min=1 - _FULL)
    cell = int((above.amax(dim=0) - above.amin(dim=0)).argmax())
    least, most = int(above[:, cell].argmin()), int(above[:, cell].argmax())
    if above[most, cell] - above[least, cell] > _WIDE:
        low, high = (f"{maps[at].words.name} {max(above[at, cell].item(), 0):.0%}" for at in (least, most))
        pair = axes.pair(*axes.cells[cell].tolist())
        found.append(f"how alike {pair} are ({high}, {low} of the way from shuffled to 1)")
    if found:
        return f"The measures disagree on {', and on '.join(found)}."
    return (
        "The measures agree on "
        + ("every closest match, and " if matches else "")
        + "the strength of the likeness."
    )


def saturation_warnings(maps: Sequence[Shown]) -> list[str]:
    return [
        f"{shown.words.name} is above {_FULL} even with shuffled samples in {count} of the cells, "
        "and says nothing there. It needs several times more samples than dimensions."
        for shown in maps
        if (count := int((shown.of_cells(shown.heatmap.shuffled) > _FULL).sum()))
    ]


def _matches(maps: Sequence[Shown]) -> dict[str, list[str]]:
    """Each row's closest column under each measure, where there is a choice."""
    axes, matches = maps[0].axes, []
    for shown in maps:
        values = shown.heatmap.values.round(decimals=5)  # rounding error must not break a tie
        matches.append((values.fill_diagonal_(-torch.inf) if axes.within else values).argmax(dim=1))
    return {
        name: [axes.columns[best[row]] for best in matches]
        for row, name in enumerate(axes.rows)
        if name not in axes.constant_rows and len(axes.columns) - axes.within > 1
    }
