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
    ModelNeighbors,
    NeighborIndex,
    Picture,
    Series,
    Table,
    charts,
    markup,
    neighbor_rows,
    tables,
)
from dcorlab.service.schemas import Curve, Job, KindInfo, Metrics
from dcorlab.specs.kinds import KINDS
from dcorlab_dashboard import drafts, followups, live_curves, paper_views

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
    columns=["name", "value", "low", "high"],
    rows=[["a", 0.5, 0.25, 1.0], ["b", None, None, None]],
    bars=Bars(label="name", value="value", low="low", high="high"),
)


@pytest.mark.parametrize("result", [MATRIX, CURVES, TABLE], ids=lambda result: result.type)
def test_plotly_accepts_every_figure_and_it_is_strict_json(result):
    figure = json.loads(json.dumps(charts.figure(result), allow_nan=False))
    assert len(go.Figure(figure).data) == len(figure["data"]) > 0


def test_intervals_stay_with_their_own_values():
    heatmap = charts.figure(MATRIX)["data"][0]
    assert heatmap["customdata"][0][1] == (0.1, 0.3, 0.02)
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
    return Job.model_construct(id="j", kind="train", name=None, spec=spec, summary=summary)


def test_the_papers_tables_average_seeds_and_nothing_else():
    jobs = [trained(0.7), trained(0.9, seed=1), trained(0.1, epochs=1), trained(0.5, margin=0.2)]
    views = paper_views.of(jobs, {})
    # Student's 97.5% point at one degree of freedom is 12.706, and the standard error is 10.
    assert [(row[0], row[1], row[3]) for row in tables.shown(views["table_1"]).rows] == [
        ("margin 0.4, epochs 5", "2", "80.0 (-47.1 to 207.1)"),
        ("margin 0.4, epochs 1", "1", "10.000"),
        ("margin 0.2", "1", "50.000"),
    ]
    accuracy = views["figure_4"].series[0]
    assert (accuracy.name, accuracy.x, accuracy.y) == ("epochs 5", [0.2, 0.4], pytest.approx([0.4, 0.55]))
    assert "table_2" not in views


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


@pytest.mark.parametrize(("x_given_y", "first"), [(0.1, "b"), (0.5, "a")])
def test_maps_draw_the_model_that_knows_more_given_the_other(x_given_y, first):
    spec = {"dataset": "d", "models": ["a", "b", "c"], "samples": None, "label": "color", "groups": "patient"}
    job = Job.model_construct(
        kind="information", spec=spec, summary={"x_given_y": x_given_y, "y_given_x": 0.3}
    )
    kind = KindInfo.model_construct(name="gradcam", json_schema=KINDS["gradcam"].spec.model_json_schema())
    maps = KINDS["gradcam"].spec.model_validate(followups.maps_of_class(job, {"gradcam": kind}, "red"))
    assert (maps.models[0], len(maps.models), maps.label, maps.classes) == (first, 2, "color", ["red"])


def test_a_run_keeps_its_colour_where_another_has_no_curve():
    curve = Curve(steps=[1], values=[0.5])
    runs = {
        "baseline": Metrics(attempt=1, curves={"task_loss": curve}),
        "game": Metrics(attempt=1, curves={"task_loss": curve, "reconstruction_error": curve}),
    }
    drawn = {name: charts.figure(chart)["data"] for name, chart in live_curves.overlay(runs).items()}
    baseline, game = (line["line"]["color"] for line in drawn["task_loss"])
    assert drawn["reconstruction_error"][0]["line"]["color"] == game != baseline
