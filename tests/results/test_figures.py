"""Saved figures and tables, as programs other than ours read them."""

import re
import shutil
import subprocess
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.text import Text
from PIL import Image

from dcorlab.results import Curves, Series
from tests.results.samples import HOSTILE, heatmap, report

PACKAGES = {
    "pdftotext": "poppler-utils",
    "pdftoppm": "poppler-utils",
    "pdffonts": "poppler-utils",
    "rsvg-convert": "librsvg2-bin",
    "pdflatex": "texlive-latex-recommended",
}
LAYERS = heatmap([f"layer{n // 4}.{n % 4}" for n in range(16)], [f"encoder.layer.{n}" for n in range(24)])


def program(name, *arguments, cwd=None):
    assert shutil.which(name), f"Install {PACKAGES[name]}, which has {name}."
    done = subprocess.run([name, *arguments], cwd=cwd, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def no_open_figures():
    yield
    pyplot.close("all")


def assert_apart_and_inside(texts, figure):
    figure.canvas.draw()
    boxes = [Text.get_window_extent(text) for text in texts]  # without the lines that lead to them
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1) for box in boxes)


@pytest.mark.parametrize(
    ("matrix", "named"),
    [(LAYERS, 24), (heatmap([f"vision_model.encoder.layers.{n}" for n in range(48)], list("abcdefgh")), 8)],
)
def test_a_heatmap_fits_one_column_and_its_labels_do_not_collide(matrix, named):
    ax = matrix.plot()
    assert ax.figure.get_figwidth() <= 3.5
    assert len(ax.get_xticklabels()) == named
    labels = [*ax.get_xticklabels(), *ax.get_yticklabels()]
    assert min(label.get_fontsize() for label in labels) >= 5
    assert_apart_and_inside([*labels, ax.xaxis.label, ax.yaxis.label], ax.figure)
    np.testing.assert_array_equal(ax.collections[0].get_array(), matrix.values)


def test_plot_draws_on_the_callers_axes():
    _, (left, right) = pyplot.subplots(1, 2)
    assert LAYERS.plot(right) is right
    assert "n = 2,000" in right.get_title()
    assert not left.collections


def test_crowded_points_keep_their_names_apart():
    x, y = np.random.default_rng(0).normal(size=(2, 15)).tolist()
    series = Series(name="zoo", x=x, y=y, labels=[f"resnet{n}.a1_in1k" for n in range(15)])
    ax = Curves(title="Zoo", style="points", series=[series]).plot()
    assert sorted(text.get_text() for text in ax.texts) == sorted(series.labels)
    assert_apart_and_inside(ax.texts, ax.figure)


def test_pdf_and_svg_keep_text_as_text_and_draw_the_same_picture(tmp_path):
    pdf, svg = (LAYERS.save(tmp_path / f"map.{suffix}") for suffix in ("pdf", "svg"))
    in_svg = " ".join(ElementTree.parse(svg).getroot().itertext())
    for text in (program("pdftotext", pdf, "-"), in_svg):
        for words in ("resnet50", "vit-large", "Unbiased R², n = 2,000", "encoder.layer.23"):
            assert words in text
    assert "Type 3" not in program("pdffonts", pdf)

    program("pdftoppm", "-png", "-singlefile", pdf, tmp_path / "pdf")
    program("rsvg-convert", "-b", "white", "-z", "2", svg, "-o", tmp_path / "svg.png")
    LAYERS.save(tmp_path / "own.png")
    small = [
        np.array(Image.open(tmp_path / f"{name}.png").convert("RGB").resize((40, 32)), float)
        for name in ("own", "pdf", "svg")
    ]
    assert all(np.corrcoef(small[0].ravel(), other.ravel())[0, 1] > 0.9 for other in small[1:])


@pytest.mark.parametrize("name", ["verdict", "matrix", "table", "words", "curves", "gallery"])
def test_users_text_is_drawn_as_it_stands(name, tmp_path):
    svg = report().results[name].save(tmp_path / "figure.svg")
    assert "$x^2$" in "".join(ElementTree.parse(svg).getroot().itertext())


def test_latex_compiles_with_booktabs_alone_and_shows_the_numbers(tmp_path):
    results = [LAYERS, *report().results.values()]
    body = "".join(
        f"\\input{{{result.save(tmp_path / f'part{n}.tex').stem}}}" for n, result in enumerate(results)
    )
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    log = program("pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex", cwd=tmp_path)
    assert all(float(points) < 20 for points in re.findall(r"Overfull \\hbox \(([\d.]+)pt", log))
    text = program("pdftotext", "-layout", tmp_path / "paper.pdf", "-")
    assert "0.500 (0.400 to 0.600)" in text
    assert "−0.250 (−0.500 to 0.125)" in text
    assert "encoder.layer.23" in text
    assert HOSTILE[-14:-5] in text
