"""Finished runs as a table, with the published rows under it."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from dcorlab.reproduce.study import Size, Study
from dcorlab.results import Bars, Cell, Table

Summary = Mapping[str, Any]


def as_table(study: Study, size: Size, finished: Mapping[str, Sequence[Summary]], data: str) -> Table:
    """`finished` holds each run's summaries, one for each seed."""
    figures: dict[str, dict[str, list[float]]] = {}
    for row in study.plans[size].rows:
        figures[row.name] = {
            column: [
                value * (100 if column.endswith("%") else 1)
                for summary in finished[row.run.name]
                if (value := _figure(summary, row.part, *keys)) is not None
            ]
            for column, keys in study.columns.items()
        }
    seeds = {row.name: len(finished[row.run.name]) for row in study.plans[size].rows}
    for name, values in study.published.items():
        figures[f"published: {name}"] = {column: [value] for column, value in values.items()}
    columns = [column for column in study.columns if any(found.get(column) for found in figures.values())]
    published = f" Published: {study.source}." if study.published else ""
    return Table(
        title=study.title,
        caption=f"Held out, on {data} at {size} size: the mean over seeds, and their range.{published}",
        columns=["run", "seeds", *(f"{column}{end}" for column in columns for end in ("", " low", " high"))],
        rows=[
            [name, seeds.get(name), *(cell for column in columns for cell in _cells(found.get(column, [])))]
            for name, found in figures.items()
        ],
    )


def as_figure(table: Table) -> Table:
    """Bars of the accuracies, or where there are none of every figure. Ranges stay in the table."""
    places = range(2, len(table.columns), 3)
    shown = [place for place in places if table.columns[place].endswith("%")] or places
    unit = "percent" if table.columns[shown[0]].endswith("%") else "value"
    return Table(
        title=table.title,
        columns=["figure", "run", unit],
        rows=[
            [table.columns[place].removesuffix(" %"), row[0], row[place]]
            for place in shown
            for row in table.rows
            if row[place] is not None
        ],
        bars=Bars(label="figure", value=unit, group="run"),
        method={"estimator": "mean over seeds; the paper has its own data and networks"},
    )


def as_text(table: Table) -> Table:
    """Each figure with its range in one cell, set apart from a confidence interval by its form."""

    def text(column: str, *cells: Any) -> str:
        mean, low, high = (format(cell or 0, ".1f" if column.endswith("%") else ".3g") for cell in cells)
        span = (" to " if low.startswith("-") else "–").join((low, high))
        return "–" if cells[0] is None else mean if low == high else f"{mean} [{span}]"

    places = range(2, len(table.columns), 3)
    columns = [*table.columns[:2], *(table.columns[place] for place in places)]
    rows = [
        [
            row[0],
            str(row[1] if row[1] is not None else "–"),
            *(text(table.columns[at], *row[at : at + 3]) for at in places),
        ]
        for row in table.rows
    ]
    return table.model_copy(update={"columns": columns, "rows": rows})


def as_markdown(text: Table) -> str:
    lines: list[Sequence[Cell]] = [text.columns, ["---"] * len(text.columns), *text.rows]
    grid = "\n".join(
        "| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines
    )
    return f"### {text.title}\n\n{grid}\n\n{text.caption}\n"


def _figure(summary: Summary, part: str, key: str, label: str | None = None) -> float | None:
    """A summary holds another network's figures under its name, or beside its own with that as a prefix."""
    found = summary[part].get(key) if part in summary else summary.get(f"{part}_{key}" if part else key)
    return found.get(label) if found and label else found


def _cells(values: Sequence[float]) -> list[Cell]:
    if len(values) < 2:
        return [float(values[0]) if values else None, None, None]
    return [fmean(values), float(min(values)), float(max(values))]
