import base64
import io
from dataclasses import astuple

import pandas as pd
import pytest
from scipy import stats

from dcorlab.results import Report, Table, export, methods, seeds, snippet, tables
from tests.results.samples import heatmap, report


def test_a_heatmaps_csv_holds_intervals_p_values_and_models(tmp_path):
    matrix = heatmap(["a", "b"], ["x", "y", "z"])
    cell = pd.read_csv(matrix.save(tmp_path / "m.csv")).set_index(["row", "column"]).loc["b", "x"]
    value = matrix.values[1][0]
    assert cell[["value", "low", "high", "p_value"]].tolist() == pytest.approx(
        [value, value - 0.05, value + 0.07, value / 100]
    )
    assert cell[["row_title", "column_title", "n"]].tolist() == ["resnet50", "vit-large", 2000]
    assert matrix.to_frame().loc["b", "x"] == value


def test_each_interval_of_a_table_stays_with_its_value():
    table = report().results["table"]
    long = table.to_frame(intervals=True)
    assert long[["model", "statistic", "value", "low", "high"]].to_numpy().tolist()[:2] == [
        ["plain", "kNN", 0.5, 0.4, 0.6],
        ["plain", "probe", -0.25, -0.5, 0.125],
    ]
    assert long["p_value"].isna().all()
    shown = tables.shown(table)
    assert shown.columns == ["model", "kNN", "probe"]
    assert shown.rows[0] == ["plain", "0.500 (0.400 to 0.600)", "-0.250 (-0.500 to 0.125)"]


def test_a_saved_report_opens_with_its_pictures(tmp_path):
    made = report()
    made.save(tmp_path / "first")
    loaded = Report.load(Report.load(tmp_path / "first").save(tmp_path / "second"))
    assert (loaded.results, loaded.summary) == (made.results, made.summary)
    assert loaded.results["gallery"].file("p/a.png") == made.files["p/a.png"]
    with pytest.raises(ValueError, match="no file"):
        loaded.results["gallery"].file("../first/p/a.png")


@pytest.mark.parametrize("show", [Report.to_html, Report._repr_html_])
def test_html_holds_its_pictures_and_keeps_text_as_text(show):
    html = show(made := report()).partition("<script>")[0]
    assert base64.b64encode(made.files["p/a.png"]).decode() in html
    assert "<b>é" not in html
    assert "&lt;b&gt;é" in html


def test_the_page_offers_no_upload_to_plotlys_cloud():
    assert "showSendToCloud: false" in report().to_html().rpartition("<script>")[2]


def test_an_unknown_suffix_is_refused_and_writes_nothing(tmp_path):
    with pytest.raises(ValueError, match=r"\.pdf, \.svg"):
        report().results["matrix"].save(tmp_path / "m.docx")
    assert not list(tmp_path.iterdir())


def test_file_names_are_safe_and_name_the_job():
    assert export.file_name('../a "b"\r\n: é', "similarity", ".pdf") == "a-b-é_similarity.pdf"


def test_only_seeds_are_averaged_and_the_interval_is_students():
    values = [0.5, 0.7, 0.65]
    runs = [
        ({"seed": seed, "lr": 1, "name": str(seed)}, {"n": 9, "knn": {"color": value}})
        for seed, value in enumerate(values)
    ]
    runs += [runs[0], ({"seed": 0, "lr": 2}, {"n": 9, "knn": {"color": 0.1}}), ({"seed": 3, "lr": 1}, None)]
    first, second = seeds.summarize(runs).rows
    assert first[:3] == ["lr 1", "kNN color", 3]
    assert astuple(first[3]) == pytest.approx(
        [sum(values) / 3, *stats.ttest_1samp(values, 0).confidence_interval()]
    )
    assert second == ["lr 2", "kNN color", 1, 0.1]
    assert seeds.summarize(runs[3:]) is None


def test_the_methods_paragraph_states_what_a_reviewer_asks():
    made = report()
    made.describe("resnet50", {"input size": "224×224", "pooling": "mean", "fingerprint": "abc123"})
    text = methods.paragraph(made.results["matrix"], made.results, {"kind": "compare", "dataset": "photos"})
    for words in (
        "unbiased R²",
        "n = 2000 samples of photos",
        "x, y, z",
        "pooling: mean",
        "224×224",
        "ECCV 2022",
    ):
        assert words in text
    assert "abc123" not in text


def test_the_snippet_runs_and_a_name_in_it_stays_a_name(tmp_path, monkeypatch):
    name, table = "'];raise SystemExit#", Table(title="t", columns=["a"], rows=[[1.0]])

    class Client:
        def __init__(self, url):
            self.results = lambda job: {name: table} if (url, job) == ("http://127.0.0.1:1", "j1") else {}

    monkeypatch.setattr("dcorlab.Client", Client, raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdout", io.StringIO())
    exec(snippet.python_for("http://127.0.0.1:1", "j1", name, table, "my job"), {})
    assert (tmp_path / "my-job_raise-SystemExit.tex").read_text() == table.to_latex()
