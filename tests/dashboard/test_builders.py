"""The dashboard's pure parts."""

import json
import shlex
from datetime import UTC, datetime

import plotly.graph_objects as go
import pytest

from dcorlab.client import naming
from dcorlab.client.report import job_details
from dcorlab.results import (
    Bars,
    Curves,
    Gallery,
    GalleryRow,
    Matrix,
    Measurement,
    ModelNeighbors,
    NeighborIndex,
    Picture,
    Series,
    Table,
    charts,
    markup,
    neighbor_rows,
)
from dcorlab.service.schemas import Curve, Job, KindInfo, Metrics
from dcorlab.specs.kinds import KINDS
from dcorlab_dashboard import drafts, followups, job_text, live_curves, run_comparison

MATRIX = Matrix(
    title="m",
    rows=["a", "dead"],
    columns=["x", "y"],
    values=[[0.5, 0.25], [0, float("nan")]],
    low=[[0.4, 0.1], [0, 0]],
    high=[[0.6, 0.3], [0, 0]],
    p_values=[[0.01, 0.02], [1, 1]],
    constant_rows=["dead"],
)
CURVES = Curves(
    title="c", series=[Series(name="s", panel=str(panel), x=[1, 2], y=[3, None]) for panel in range(5)]
)
TABLE = Table(
    title="t",
    columns=["name", "value"],
    rows=[["a", Measurement(0.5, 0.25, 1.0)], ["b", None]],
    bars=Bars(label="name", value="value"),
)


@pytest.mark.parametrize("result", [MATRIX, CURVES, TABLE], ids=lambda result: result.type)
def test_plotly_accepts_every_figure_and_it_is_strict_json(result):
    figure = json.loads(json.dumps(charts.figure(result), allow_nan=False))
    assert len(go.Figure(figure).data) == len(figure["data"]) > 0


def test_intervals_stay_with_their_own_values():
    heatmap = charts.figure(MATRIX)["data"][0]
    assert heatmap["customdata"][0][1] == (0.1, 0.3, "p = 0.02")
    assert heatmap["y"] == ["a", "dead (constant)"]
    errors = charts.figure(TABLE)["data"][0]["error_x"]
    assert (errors["arrayminus"], errors["array"]) == ([0.25, None], [0.5, None])


def test_a_shell_reads_the_curl_command_back_as_the_spec():
    spec = {"kind": "train", "name": 'it\'s $(date) `x` "é"'}
    assert json.loads(shlex.split(drafts.as_curl(spec, "http://127.0.0.1:8000", False))[-1]) == spec


def trained(color, **settings):
    spec = {
        "kind": "train",
        "task": "classification",
        "game": "margin",
        "margin": 0.4,
        "seed": 0,
        "epochs": 5,
    }
    spec |= settings
    summary = {
        "method": f"margin {spec['margin']}",
        "label": "shape",
        "knn": {"shape": 1.0, "color": color, "count": 0.3},
        "mean_dcor_sq": 0.2,
        "embedding_norm": 7.0,
    }
    return Job.model_construct(id="j", kind="train", name=None, spec=spec, summary=summary, provenance=None)


def test_a_comparison_averages_seeds_and_nothing_else():
    jobs = [trained(0.7), trained(0.9, seed=1), trained(0.1, epochs=1)]
    rows = run_comparison.overview(jobs)["knn"].rows
    assert [row[1:] for row in rows if row[0] == "color"] == [
        ["epochs 5", Measurement(0.8, 0, 1)],
        ["epochs 1", 0.1],
    ]


def test_runs_before_and_after_an_edit_of_their_folder_are_not_averaged():
    jobs = [trained(0.7), trained(0.9, seed=1), trained(0.1, seed=2)]
    for job, fingerprint in zip(jobs, "aab", strict=True):
        job.provenance = {"dataset_fingerprint": fingerprint}
    rows = run_comparison.overview(jobs)["knn"].rows
    assert [row[2] for row in rows if row[0] == "color"] == [Measurement(0.8, 0, 1), 0.1]


def test_a_million_rows_show_their_interval_and_no_p_value_of_zero():
    cells = {"values": [[0.49987]], "low": [[0.49961]], "high": [[0.50013]], "p_values": [[0.0]]}
    shown = markup.headline(Matrix(title="m", rows=["a"], columns=["b"], **cells))
    assert "0.4996 to 0.5001" in shown and "p &lt; 1e-16" in shown


def test_neighbour_filters_and_marks():
    def model(neighbors, votes):
        return ModelNeighbors(neighbors=neighbors, similarities=[[0.9]] * 4, predictions={"class": votes})

    index = NeighborIndex(
        ids=["a", "b", "c", "d"],
        queries=[0, 2, 3],
        classes={"class": ["cat", "dog"]},
        labels={"class": [0, 0, 1, -1]},
        models={
            "x": model([[1], [0], [0], [0]], [0, 0, 0, 0]),
            "y": model([[1], [0], [3], [0]], [0, 0, 1, 0]),
        },
    )
    assert neighbor_rows.queries(index, "class", "cat", "All") == [0]
    assert neighbor_rows.queries(index, "class", None, "Mistakes") == [2]
    assert neighbor_rows.queries(index, "class", None, "Most disagreement")[0] == 2
    rows = neighbor_rows.rows(index, "class", 2)
    assert [(row.label, row.pictures[1].mark) for row in rows] == [
        ("x votes cat ✗", "wrong"),
        ("y votes dog ✓", None),
    ]


@pytest.mark.parametrize(("rows", "scrolls"), [(21, False), (64, True)])
def test_a_table_shows_whole_or_says_that_it_scrolls(rows, scrolls):
    shown = markup.table(Table(title="t", columns=["n"], rows=[[n] for n in range(rows)]))
    assert ('"table long"' in shown) == (f"Scroll for all {rows} rows" in shown) == scrolls


def test_took_counts_every_attempt():
    now = datetime.now(UTC)
    job = trained(0.5).model_copy(update={"state": "succeeded", "attempt": 2, "seconds": 95.0})
    job = job.model_copy(update={"started_at": now, "finished_at": now, "provenance": None, "tags": []})
    assert job_details(job)["took"] == "1 min 35 s"


def test_a_trained_models_name_replaces_its_id_but_not_in_paths():
    picture = Picture(path="maps/j0123/1.jpg", caption="j0123 votes")
    gallery = Gallery(title="g", columns=["j0123"], rows=[GalleryRow(label="", pictures=[picture])])
    named = naming.in_results({"j0123/maps": gallery}, {"j0123": r'my \1 "net"'})["j0123/maps"]
    assert named.columns == [r'my \1 "net"']
    assert named.rows[0].pictures[0].path == picture.path


@pytest.mark.parametrize(
    ("ranking", "pair"),
    [(["c", "b", "a"], ["c?prompt=query", "b"]), (["a (2)", "c", "a"], ["a", "c?prompt=query"])],
)
def test_maps_draw_the_pair_of_the_verdict_with_the_leader_first(ranking, pair):
    spec = {"dataset": "d", "models": ["a", "b", "c?prompt=query", "a"], "samples": None, "label": "color"}
    job = Job.model_construct(kind="information", spec=spec, summary={"ranking": ranking})
    kind = KindInfo.model_construct(name="gradcam", json_schema=KINDS["gradcam"].spec.model_json_schema())
    maps = KINDS["gradcam"].spec.model_validate(followups.maps_of_class(job, {"gradcam": kind}, "red"))
    assert (maps.models, maps.label, maps.classes) == (pair, "color", ["red"])


def test_a_controls_curves_lie_over_the_same_steps():
    steps = {"loss": [1, 33], "control/loss": [34, 66], "control held-out/mean_dcor_sq": [33, 66]}
    curves = {name: Curve(steps=each, values=[1, 1]) for name, each in steps.items()}
    aligned = live_curves.from_own_start(Metrics(attempt=1, curves=curves), {"control": 33})
    assert [curve.steps for curve in aligned.curves.values()] == [[1, 33], [1, 33], [0, 33]]


@pytest.mark.parametrize(
    ("left", "said"), [(95.0, "about 1 min 35 s left"), (0.2, "Reading"), (None, "Reading")]
)
def test_a_running_job_never_claims_to_be_done(left, said):
    job = Job.model_construct(state="running", progress=0.998, message="Reading", seconds_left=left)
    assert job_text.status(job).startswith("99%") and job_text.status(job).endswith(said)


def test_a_run_keeps_its_colour_where_another_has_no_curve():
    curve = Curve(steps=[1], values=[0.5])
    runs = {
        "baseline": Metrics(attempt=1, curves={"task_loss": curve}),
        "game": Metrics(attempt=1, curves={"task_loss": curve, "reconstruction_error": curve}),
    }
    drawn = {name: charts.figure(chart)["data"] for name, chart in live_curves.overlay(runs).items()}
    baseline, game = (line["line"]["color"] for line in drawn["task_loss"])
    assert drawn["reconstruction_error"][0]["line"]["color"] == game != baseline
