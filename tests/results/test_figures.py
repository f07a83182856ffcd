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
from pypdf import PdfReader

from dcorlab.results import Curves, Series, charts
from tests.results.samples import HOSTILE, heatmap, report

PACKAGES = {
    "pdftotext": "poppler-utils",
    "pdftoppm": "poppler-utils",
    "rsvg-convert": "librsvg2-bin",
    "pdflatex": "texlive-latex-recommended",
}
LAYERS = heatmap([f"layer{n // 4}.{n % 4}" for n in range(16)], [f"encoder.layer.{n}" for n in range(24)])
ZOO = heatmap(
    *[[f"vit_small_patch16_{n}.augreg_in21k_ft_in1k" for n in range(8)]] * 2, row_title="", column_title=""
)
ZOO.values = np.maximum(ZOO.values, np.transpose(ZOO.values)).tolist()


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


def test_lines_over_the_same_layers_name_them_on_the_axis():
    layers = [f"encoder.layer.{n}" for n in range(24)]
    series = [
        Series(name=name, x=range(24), y=np.linspace(1, 0, 24).tolist(), labels=layers) for name in "ab"
    ]
    ax = (curves := Curves(title="By depth", series=series)).plot()
    assert [label.get_text() for label in ax.get_xticklabels()] == layers and not ax.texts
    assert_apart_and_inside(ax.get_xticklabels(), ax.figure)
    assert charts.figure(curves)["layout"]["xaxis"]["ticktext"] == layers


def saved_texts(result, folder):
    """Its text in a PDF and in an SVG."""
    pdf, svg = (result.save(folder / f"figure.{suffix}") for suffix in ("pdf", "svg"))
    return PdfReader(pdf).pages[0].extract_text(), "\n".join(ElementTree.parse(svg).getroot().itertext())


def test_pdf_and_svg_keep_text_as_text(tmp_path):
    for text in saved_texts(LAYERS, tmp_path):
        for words in ("resnet50", "vit-large", "Unbiased dCor², n = 2,000", "encoder.layer.23"):
            assert words in text
    fonts = PdfReader(tmp_path / "figure.pdf").pages[0]["/Resources"]["/Font"].values()
    assert "/Type3" not in {font["/Subtype"] for font in fonts}


def test_a_saved_heatmap_has_the_values_that_the_screen_shows(tmp_path):
    matrix = heatmap([f"layer{n}.0" for n in range(3)], [f"encoder.layer.{n}" for n in range(20)])
    assert "texttemplate" in charts.figure(matrix)["data"][0]
    for text in saved_texts(matrix, tmp_path):
        assert " ".join(f"{value:.2f}" for value in np.ravel(matrix.values)) in " ".join(
            re.findall(r"0\.\d\d", text)
        )


def test_a_zoo_names_each_model_once_in_full_and_gives_each_pair_once():
    ax, latex = ZOO.plot(), ZOO.to_latex()
    assert [label.get_text().split()[0] for label in ax.get_yticklabels()] == ZOO.rows
    assert_apart_and_inside([*ax.get_xticklabels(), *ax.get_yticklabels(), *ax.texts], ax.figure)
    assert latex.count(r"\begin{tabular}") == 1
    assert re.findall(r"\$(0\.\d\d)\$", latex) == [
        f"{each:.2f}" for each in np.array(ZOO.values)[np.tril_indices(8)]
    ]


def test_control_characters_in_a_name_leave_an_svg_that_opens(tmp_path):
    matrix = heatmap(["a\x01b"], ["c\x1b", "d\uffff"], row_title="e\x00\x0b")
    assert "a\ufffdb" in "".join(ElementTree.parse(matrix.save(tmp_path / "m.svg")).getroot().itertext())
    assert not re.search("[\x00-\x09\x0b-\x1f]", matrix.to_latex() + str(matrix))


@pytest.mark.slow
def test_other_programs_draw_the_same_picture_from_pdf_and_svg(tmp_path):
    pdf, svg = (LAYERS.save(tmp_path / f"map.{suffix}") for suffix in ("pdf", "svg"))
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


@pytest.mark.slow
def test_latex_compiles_with_booktabs_alone_and_shows_the_numbers(tmp_path):
    results = [LAYERS, ZOO, *report().results.values()]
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
