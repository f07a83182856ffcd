"""`dcorlab compare`: a `compare` job in one line, with no service and no spec file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dcorlab.base.errors import InputError
from dcorlab.cli.local import run_fields
from dcorlab.cli.options import MODEL_HELP, Data, Exact, Home, SampleCount
from dcorlab.specs.measures import MEASURES

if TYPE_CHECKING:
    from dcorlab.results import Matrix


def compare(
    first: Annotated[str, typer.Argument(metavar="A", help=MODEL_HELP)],
    second: Annotated[str, typer.Argument(metavar="B", help="Likewise.")],
    data: Data = None,
    samples: SampleCount = None,
    measure: Annotated[str, typer.Option(help=f"One of {', '.join(MEASURES)}.")] = "dcor",
    metric: Annotated[str, typer.Option(help="euclidean, cosine, or precomputed distances.")] = "euclidean",
    pooling: Annotated[str, typer.Option(help="auto, mean, max, last, tokens or flatten.")] = "auto",
    given: Annotated[
        str | None, typer.Option(help="Also compare with this removed: a label column, a model, or length.")
    ] = None,
    exact: Exact = False,
    seed: int = 0,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep results and features here.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the matrix as CSV.")] = None,
    home: Home = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Compare two files of embeddings, or two models on the samples of --data."""
    from dcorlab.cli import display
    from dcorlab.results import Matrix, Text
    from dcorlab.specs.reading import split_options

    if data is None:
        for name in (first, second):
            if not Path(split_options(name)[0]).expanduser().exists():  # a `components` run is a folder
                raise InputError(f"There is no file {name!r}. To run a model, give its samples with --data.")
    fields: dict[str, Any] = {"kind": "compare", "dataset": data, "models": [first, second], "seed": seed}
    fields |= {"measure": measure, "metric": metric, "pooling": pooling, "given": given, "exact": exact}
    results = run_fields(fields, samples, out, home).results
    for result in results.values():
        if isinstance(result, Text) and result.level == "warning":
            display.notes.print(f"Warning: {result.text}")
    similarity = results["similarity"]
    assert isinstance(similarity, Matrix)
    if as_json:
        display.print_json(results)
    else:
        for result in results.values():
            if isinstance(result, Text) and result.level == "info":
                display.notes.print(result.text)
        for matrix in (similarity, results.get("partial")):
            if isinstance(matrix, Matrix):
                _print_matrix(matrix)
    if csv:
        from dcorlab.results.export import to_csv

        csv.write_bytes(to_csv(similarity))


def _print_matrix(matrix: "Matrix") -> None:
    from dcorlab.cli.display import console, notes

    if len(matrix.rows) == len(matrix.columns) == 1:
        line = f"{matrix.value_title}: {_number(matrix.values[0][0], 4)}"
        if matrix.low and matrix.high:
            line += f" (95% interval {_number(matrix.low[0][0], 4)} to {_number(matrix.high[0][0], 4)})"
        if matrix.p_values and (p_value := matrix.p_values[0][0]) is not None:
            line += f", p = {p_value:.3g}"
        console.print(line, soft_wrap=True)
    else:
        # Not a rich table, which would fold a wide matrix's numbers to fit the terminal.
        rows = [["", *matrix.columns]]
        rows += [
            [name, *(_number(value, 3) for value in row)]
            for name, row in zip(matrix.rows, matrix.values, strict=True)
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        console.print(
            f"{matrix.value_title}: {matrix.row_title} down, {matrix.column_title} across", soft_wrap=True
        )
        for row in rows:
            console.print("  ".join(map(str.rjust, row, widths)), soft_wrap=True)
    notes.print("; ".join(f"{name}: {value}" for name, value in matrix.method.items()))


def _number(value: float | None, digits: int) -> str:
    return "undefined" if value is None else f"{value:.{digits}f}"
