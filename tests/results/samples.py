"""One result of each type."""

import io

import numpy as np
from PIL import Image

from dcorlab.results import (
    Bars,
    Curves,
    Gallery,
    GalleryRow,
    Matrix,
    Measurement,
    Picture,
    Report,
    Series,
    Table,
    Text,
)

HOSTILE = r"[a_b] $x^2$ & 100% \input{no} <b>é"
METHOD = {"estimator": "unbiased dCor²", "n": 2000}


def heatmap(rows, columns, **fields):
    values = np.random.default_rng(0).uniform(0.1, 0.9, (len(rows), len(columns))).round(2)
    ends = {
        "low": (values - 0.05).tolist(),
        "high": (values + 0.07).tolist(),
        "p_values": (values / 100).tolist(),
    }
    titles = {"row_title": "resnet50", "column_title": "vit-large", "value_title": "dCor²"}
    return Matrix(
        title="Similarity",
        method=METHOD,
        rows=rows,
        columns=columns,
        values=values.tolist(),
        **ends | titles | fields,
    )


def report():
    picture = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(picture, "png")
    results = {
        "verdict": Text(title="Verdict", text=HOSTILE),
        "matrix": heatmap(["a", HOSTILE], ["x", "y", "z"]),
        "table": Table(
            title="Accuracy",
            method=METHOD,
            columns=["model", "kNN", "probe"],
            rows=[
                ["plain", Measurement(0.5, 0.4, 0.6), Measurement(-0.25, -0.5, 0.125)],
                [HOSTILE, None, Measurement(0.9, 0.8, 1.0)],
            ],
            bars=Bars(label="model", value="kNN"),
        ),
        "words": Table(title="Words", columns=["fact", "value"], rows=[[HOSTILE, "long text " * 30]]),
        "curves": Curves(
            title="Loss",
            series=[
                Series(name=name, panel=panel, x=[1, 2], y=[3, None])
                for name in ("a", HOSTILE)
                for panel in "pq"
            ],
        ),
        "gallery": Gallery(
            title="Maps",
            columns=["image"],
            rows=[GalleryRow(label=HOSTILE, pictures=[Picture(path="p/a.png")])],
        ),
    }
    return Report(results=results, summary={"n": 2000}, files={"p/a.png": picture.getvalue()})
