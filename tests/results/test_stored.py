"""Cells with intervals, as they are stored and as earlier releases stored them."""

import json
import math

from dcorlab.results import RESULTS, Measurement, Table


def stored(columns, rows, **fields):
    table = {"type": "table", "title": "t", "columns": columns, "rows": rows, **fields}
    return RESULTS.validate_json(json.dumps({"t": table}))["t"]


def test_an_earlier_table_gets_cells_and_gives_the_frame_that_it_gave():
    columns = ["model", "kNN", "low", "high", "gain", "gain low", "gain high", "n"]
    rows = [["a", 0.5, 0.4, 0.6, None, None, None, 3], ["b", 0.7, None, None, 0.2, 0.1, 0.3, 4]]
    table = stored(columns, rows, bars={"label": "model", "value": "kNN", "low": "low", "high": "high"})
    assert table.rows == [
        ["a", Measurement(0.5, 0.4, 0.6), None, 3],
        ["b", 0.7, Measurement(0.2, 0.1, 0.3), 4],
    ]
    assert list(table.to_frame().columns) == columns
    assert json.loads(table.to_frame().to_json(orient="values")) == rows
    named = ["lead", "lead low", "lead high"]
    assert list(stored(named, [[0.2, 0.1, 0.3]]).to_frame().columns) == named


def test_columns_that_a_user_called_low_and_high_stay_columns():
    table = Table(title="t", columns=["dCor²", "low", "high"], rows=[[Measurement(0.5, 0.4, 0.6), 1.0, 2.0]])
    assert RESULTS.validate_json(RESULTS.dump_json({"t": table}))["t"] == table
    assert table.to_frame().loc[0].to_dict() == {
        "dCor²": 0.5, "dCor² low": 0.4, "dCor² high": 0.6, "low": 1.0, "high": 2.0
    }  # fmt: skip


def test_undefined_numbers_are_left_out_of_a_cell():
    cells = [Measurement(math.nan, 0, 1), Measurement(0.5, math.nan, math.inf)]
    assert Table(title="t", columns=["a", "b"], rows=[cells]).rows == [[None, 0.5]]
