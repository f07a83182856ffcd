import csv
import io

import pandas as pd
import pytest

from dcorlab.results import Matrix, Table
from dcorlab.results.export import to_csv


def cells(table):
    return list(csv.reader(io.StringIO(to_csv(table).decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t1", "\r1", "＝1+1"])
def test_no_text_starts_a_formula(text):
    matrix = Matrix(title="", rows=[text], columns=[text], values=[[-0.5]])
    assert cells(matrix) == [["", f"'{text}"], [f"'{text}", "-0.5"]]
    assert cells(Table(title="", columns=[text], rows=[[text]])) == [[f"'{text}"]] * 2


def test_text_is_quoted_so_that_no_other_separator_splits_it():
    assert to_csv(pd.DataFrame({"name": ["a;=1+1"]})) == b'\xef\xbb\xbf"name"\r\n"a;=1+1"\r\n'


def test_pandas_reads_back_the_same_table():
    frame = pd.DataFrame({"class": ['é, "x"\ny', None], "r": [-1 / 3, float("nan")], "n": [3, -4]})
    pd.testing.assert_frame_equal(pd.read_csv(io.BytesIO(to_csv(frame))), frame, check_exact=True)
