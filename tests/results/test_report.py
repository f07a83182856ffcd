import base64
import io
import re
from contextlib import redirect_stdout
from dataclasses import astuple
from functools import reduce

import pandas as pd
import pytest
from pypdf import PdfReader
from scipy import stats

from dcorlab.cli.export import Format, export_folder
from dcorlab.results import (
    Gallery,
    GalleryRow,
    Picture,
    Report,
    Table,
    Text,
    export,
    glossary,
    methods,
    seeds,
    snippet,
    tables,
)
from dcorlab.specs.measures import MEASURES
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


def test_saving_replaces_an_earlier_report_and_none_of_the_users_files(tmp_path):
    (tmp_path / "summary.json").write_text("mine")
    with pytest.raises(ValueError, match=r"summary\.json"):
        report().save(tmp_path)
    assert (tmp_path / "summary.json").read_text() == "mine" and not (tmp_path / "results.json").exists()

    folder = report().save(tmp_path / "run")
    (folder / "p" / "mine.png").write_text("mine")
    Report.load(folder).save(folder)
    assert (folder / "p" / "a.png").exists()
    Report(results={"words": report().results["words"]}, summary={}).save(folder)
    assert [file.name for file in (folder / "p").iterdir()] == ["mine.png"]


def test_export_writes_over_its_own_files_and_no_others(tmp_path):
    run, out = report().save(tmp_path / "run"), tmp_path / "out"
    for _ in range(2):
        export_folder(run, out, [Format.csv])
    (out / "run_table.csv").write_text("mine")
    with pytest.raises(ValueError, match="run_table"):
        export_folder(run, out, [Format.csv, Format.html])
    assert (out / "run_table.csv").read_text() == "mine" and not list(out.glob("*.html"))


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
    assert (first[0], first[2]) == ("lr 1", 3)
    expected = [sum(values) / 3, *stats.ttest_1samp(values, 0).confidence_interval()]
    assert astuple(first[3]) == pytest.approx(expected)
    assert second[2:] == [1, 0.1]
    assert seeds.summarize(runs[3:]) is None


@pytest.mark.parametrize(
    ("keys", "values", "ends"),
    [
        (["knn", "color"], [0.7, 0.9], (0, 1)),
        (["baseline_transferred_accuracy"], [0.7, 0.9], (0, 1)),
        (["mean_dcor_sq"], [0.1, 0.3], (0, 1)),
        (["mean_dcor_sq"], [-0.01, 0.3], (-1, 1)),
        (["gain", "x_given_y"], [0.1, 0.3], (-1, 1)),
        (["embedding_norm"], [0.7, 0.9], (0, 2.0706)),  # Student's point at one degree of freedom is 12.706
    ],
)
def test_an_interval_over_seeds_stays_in_the_figures_range(keys, values, ends):
    summaries = [reduce(lambda inner, key: {key: inner}, keys[::-1], value) for value in values]
    (mean,) = seeds.summarize([({"seed": seed}, each) for seed, each in enumerate(summaries)]).column("mean")
    assert (mean.low, mean.high) == pytest.approx(ends, abs=1e-4)


def test_a_printed_report_is_its_verdict_and_a_small_aligned_table():
    matrix = heatmap([f"layer{n}" for n in range(30)], [f"block{n}" for n in range(9)], value_title="dCor²")
    verdict = Text(title="Verdict", text="They are alike.")
    printed = str(Report(results={"verdict": verdict, "similarity": matrix}, summary={"raw_key": 1}))
    rows = [line for line in printed.splitlines() if line.startswith("layer")]
    assert printed.startswith(verdict.text) and "raw_key" not in printed and glossary.DCOR.name in printed
    assert len(rows) == 12 and len({len(row) for row in rows}) == 1
    assert rows[-1].split()[-1] == f"{matrix.values[-1][-1]:.3f}"


def test_a_page_leads_with_the_verdict_explains_its_terms_and_folds_the_rest():
    long = Table(title="Long", section="Detail", columns=["n"], rows=[[n] for n in range(500)])
    results = {
        "long": long,
        "matrix": heatmap(["a"], ["b", "c"]),
        "verdict": Text(title="", text="A has dCor² 0.4."),
    }
    html = Report(results=results, summary={}).to_html().partition("</style>")[2]
    order = ["A has <abbr", glossary.DCOR.name + ":</b>", "Similarity", "<summary>Detail", '"table long"']
    assert sorted(order, key=html.index) == order


def test_the_methods_paragraph_states_what_a_reviewer_asks_and_no_unused_split():
    made = report()
    made.describe("resnet50", {"input size": "224×224", "pooling": "mean", "fingerprint": "abc123"})
    made.describe("photos", {"split": "80/20"})
    text = methods.paragraph(made.results["matrix"], made.results, {"kind": "compare", "dataset": "photos"})
    for words in ("Székely", "n = 2,000 samples of photos", "x, y and z", "mean", "224×224", "ECCV 2022"):
        assert words in text
    assert not any(words in text for words in ("abc123", "80/20", "blocks", "queries"))


@pytest.mark.parametrize("measure", MEASURES.values(), ids=MEASURES)
def test_each_measure_is_cited_alone_with_the_shortcut_that_it_took(measure):
    for estimator in (measure.label, measure.estimator):
        matrix = heatmap(["a"], ["b"])
        matrix.method = {"estimator": estimator, "n": 10**6, "block": 2000}
        text = methods.paragraph(matrix, {}, {"kind": "compare"})
        assert {each.citation for each in MEASURES.values() if each.citation in text} == {measure.citation}
        assert ("Zhen" in text) == (measure.name == "dcor")
        assert measure.describe_shortcut(10**6, 2000) in text


def test_the_methods_paragraph_names_both_blocks_and_sampled_queries():
    table = Table(title="t", columns=[], rows=[], method={"n": 10**6, "block": 2048, "queries": 500})
    text = methods.paragraph(table, {})
    assert "blocks of about 2,048" in text and "a sample of 500 queries" in text


def run_snippet(monkeypatch, name, result, shown=()):
    """What it prints."""
    monkeypatch.setattr("dcorlab.client.report.named_results", lambda client, job: {name: result})
    with redirect_stdout(io.StringIO()) as printed:
        exec(snippet.python_for("http://127.0.0.1:1", "j1", name, result, "my job", shown), {})
    return printed.getvalue()


def test_the_snippet_prints_every_number_and_a_name_in_it_stays_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = Table(title="t", columns=[f"column {n}" for n in range(30)], rows=[[n / 7 for n in range(30)]])
    printed = run_snippet(monkeypatch, "'];raise SystemExit#", table)
    assert printed.splitlines()[-1].split() == tables.shown(table).rows[0]
    assert (tmp_path / "my-job_raise-SystemExit.tex").read_text() == table.to_latex()


def test_the_snippet_of_a_gallery_prints_and_saves_the_page_on_screen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [GalleryRow(label=f"row{n}", pictures=[Picture(path="", text=f"text{n}")]) for n in range(3)]
    printed = run_snippet(monkeypatch, "g", Gallery(title="g", rows=rows), [1])
    for text in (printed, PdfReader(tmp_path / "my-job_g.pdf").pages[0].extract_text()):
        assert re.findall(r"text\d", text) == ["text1"]
