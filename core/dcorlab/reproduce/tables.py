"""Finished runs as the papers' tables: for `dcorlab reproduce`, and for the runs chosen in the dashboard."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from statistics import fmean
from typing import Any

from dcorlab.reproduce._game_paper import BACKBONE_DCOR
from dcorlab.reproduce.study import Columns, Size, Study
from dcorlab.results import Bars, Cell, Curves, Measurement, Result, Series, Table, seeds

Summary = Mapping[str, Any]
OverSeeds = Callable[[Sequence[float], str], Measurement | float]  # from the values and their summary keys

_STUDENT = "Means over seeds, with Student's 95% interval where there are two or more."
# The (task, game) pairs that each table of the first paper sets side by side.
_OF_CHOSEN_RUNS: dict[str, tuple[str, Callable[[str, str], bool]]] = {
    "table_1": (
        "Table 1: with and without the adversarial loss",
        lambda task, game: (
            task == "self-supervised" or (task == "classification" and game in ("none", "margin"))
        ),
    ),
    "table_2": (
        "Table 2: self-supervised methods",
        lambda task, game: task not in ("none", "classification"),
    ),
    "table_4": (
        "Table 4: the adversarial losses",
        lambda task, game: task == "classification" and game != "none",
    ),
}


def study_table(study: Study, size: Size, finished: Mapping[str, Sequence[Summary]], data: str) -> Table:
    """`finished` holds each run's summaries, one for each seed. The published rows come last."""
    rows = [
        _row(
            row.name, [_part(summary, row.part) for summary in finished[row.run.name]], study.columns, _range
        )
        for row in study.plans[size].rows
    ]
    rows += [
        [f"published: {name}", None, *map(found.get, study.columns)]
        for name, found in study.published.items()
    ]
    published = f" Published: {study.source}." if study.published else ""
    caption = f"Held out, on {data} at {size} size: the mean over seeds, and their range.{published}"
    return _table(study.title, caption, study.columns, rows)


def paper_tables(runs: Sequence[seeds.Run]) -> dict[str, Result]:
    """Figure 4 and Tables 1, 2 and 4 of the first paper, from whichever `train` jobs are among `runs`."""
    trained = [(spec, summary) for spec, summary in runs if summary and spec["kind"] == "train"]
    trained = [(spec, with_backbone_figures(spec, summary)) for spec, summary in trained]
    results: dict[str, Result] = {}
    if len({spec["margin"] for spec, _ in trained if spec["game"] == "margin"}) > 1:
        results["figure_4"] = _by_margin([run for run in trained if run[0]["game"] == "margin"])
    for name, (title, belongs) in _OF_CHOSEN_RUNS.items():
        members = [(spec, summary) for spec, summary in trained if belongs(spec["task"], spec["game"])]
        columns: Columns = {f"{label} %": ("knn", label) for _, each in members for label in each["knn"]}
        columns = {**columns, **BACKBONE_DCOR, **({"norm": ("embedding_norm",)} if name == "table_4" else {})}
        # Only seeds are averaged: runs of one method that differ in anything else get rows of their own.
        rows = [
            _row(", ".join(filter(None, [method, setting])), summaries, columns, seeds.mean)
            for method in dict.fromkeys(summary["method"] for _, summary in members)
            for setting, summaries in seeds.by_setting(
                [run for run in members if run[1]["method"] == method]
            ).items()
        ]
        if rows:
            results[name] = _table(title, f"Held-out kNN accuracy on each label. {_STUDENT}", columns, rows)
    return results


def with_backbone_figures(spec: Mapping[str, Any], summary: Summary) -> Summary:
    """A summary that 0.1.0 stored has no figure of the backbone. Without a head, the embedding is that."""
    if "mean_dcor_sq" not in summary or spec.get("projection_dim"):
        return summary
    parts = {
        name: with_backbone_figures(spec, summary[name])
        for name in ("untrained", "control")
        if name in summary
    }
    return {"backbone_mean_dcor_sq": summary["mean_dcor_sq"], **summary, **parts}


def as_figure(table: Table) -> Table:
    """Bars of the accuracies, or where there are none of every figure. Ranges stay in the table."""
    shown = [column for column in table.columns if column.endswith("%")] or table.columns[2:]
    unit = "percent" if shown[0].endswith("%") else "value"
    return Table(
        title=table.title,
        columns=["figure", "run", unit],
        rows=[
            [column.removesuffix(" %"), run, _ends(cell)[0]]
            for column in shown
            for run, cell in zip(table.column("run"), table.column(column), strict=True)
            if cell is not None
        ],
        bars=Bars(label="figure", value=unit, group="run"),
        method={"estimator": "mean over seeds; the paper has its own data and networks"},
    )


def as_text(table: Table) -> Table:
    """Each figure with its range in one cell, set apart from a confidence interval by its form."""

    def text(column: str, cell: Cell) -> str:
        if cell is None or column in ("run", "seeds"):
            return "–" if cell is None else str(cell)
        mean, low, high = (format(each, ".1f" if column.endswith("%") else ".3g") for each in _ends(cell))
        return mean if low == high else f"{mean} [{low}{' to ' if low.startswith('-') else '–'}{high}]"

    return table.model_copy(update={"rows": [list(map(text, table.columns, row)) for row in table.rows]})


def as_markdown(text: Table) -> str:
    lines: list[Sequence[Cell]] = [text.columns, ["---"] * len(text.columns), *text.rows]
    grid = "\n".join(
        "| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines
    )
    return f"### {text.title}\n\n{grid}\n\n{text.caption}\n"


def _row(name: str, summaries: Sequence[Summary], columns: Columns, over_seeds: OverSeeds) -> list[Cell]:
    cells: list[Cell] = [name, len(summaries)]
    for column, (key, *label) in columns.items():
        found = [(each.get(key) or {}).get(*label) if label else each.get(key) for each in summaries]
        if not (values := [float(value) for value in found if value is not None]):
            cells.append(None)
            continue
        ends = [end * (100 if column.endswith("%") else 1) for end in _ends(over_seeds(values, key))]
        cells.append(Measurement(*ends) if len(values) > 1 else ends[0])
    return cells


def _table(title: str, caption: str, columns: Columns, rows: Sequence[Sequence[Cell]]) -> Table:
    """Without the columns that no row has a figure for."""
    filled = [each for each in zip(["run", "seeds", *columns], *rows, strict=True) if set(each[1:]) != {None}]
    headings, *cells = map(list, zip(*filled, strict=True))
    return Table(title=title, caption=caption, columns=headings, rows=cells, named_ends=True)


def _part(summary: Summary, part: str) -> Summary:
    """Another network's figures stand under its name, or beside the run's own with that as a prefix."""
    if not part or part in summary:
        return summary[part] if part else summary
    return {key.removeprefix(f"{part}_"): value for key, value in summary.items() if key.startswith(part)}


def _range(values: Sequence[float], figure: str) -> Measurement:
    return Measurement(fmean(values), min(values), max(values))


def _ends(cell: Any) -> tuple[float, ...]:
    return astuple(cell) if isinstance(cell, Measurement) else (cell,) * 3


def _by_margin(runs: Sequence[tuple[Mapping[str, Any], Summary]]) -> Curves:
    def on_other_labels(summary: Summary) -> float | None:
        others = [value for label, value in summary["knn"].items() if label != summary["label"]]
        return fmean(others) if others else None

    panels: dict[str, tuple[str, Callable[[Summary], float | None]]] = {
        "kNN accuracy on the other labels": ("knn", on_other_labels),
        "mean dCor²": ("mean_dcor_sq", lambda summary: summary["mean_dcor_sq"]),
    }
    marked = [(spec, {**summary, "margin": spec["margin"]}) for spec, summary in runs]
    series = []
    for setting, summaries in seeds.by_setting(marked, ignoring=("margin",)).items():
        for panel, (key, read) in panels.items():
            values: dict[float, list[float]] = {}
            for summary in sorted(summaries, key=lambda summary: summary["margin"]):
                if (value := read(summary)) is not None:
                    values.setdefault(summary["margin"], []).append(value)
            if values:
                means = {margin: seeds.mean(each, key) for margin, each in values.items()}
                series.append(Series.of(setting or "margin", means, panel))
    return Curves(
        title="Figure 4: the influence of the margin",
        caption="What the encoder keeps of the labels that it was not trained on, and how dependent its "
        f"dimensions stay. {_STUDENT}",
        x_title="margin",
        series=series,
    )
