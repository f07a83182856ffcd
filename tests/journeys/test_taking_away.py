"""From a result to files for a paper."""

import csv
import io
import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
from PIL import Image
from playwright.sync_api import expect
from pypdf import PdfReader

from dcorlab.results import Gallery
from tests.journeys.lab import NETS


def pixels(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"), dtype=float)


def test_a_heatmap_is_explored_and_saved_with_its_intervals_its_python_and_its_methods(visit, lab, tmp_path):
    page, job = visit.page, lab.finished("layers")
    matrix = lab.client.results(job)["similarity"]
    visit.open("job", id=job.id)
    cells = visit.chart("similarity").locator(".nsewdrag")
    cells.hover(position={"x": 10, "y": 10}, force=True)
    expect(page.locator(".hovertext")).to_contain_text(f"{matrix.low[0][0]:.4f} to {matrix.high[0][0]:.4f}")
    cells.click(position={"x": 10, "y": 10}, force=True)
    scatter = page.get_by_text(f"Pairwise distances: {matrix.rows[0]} against {matrix.columns[0]}")
    expect(scatter).to_be_visible()
    page.reload()
    expect(scatter).to_be_visible()
    visit.settle()

    visit.result("similarity").get_by_role("button", name="Export").first.click()
    menu = page.get_by_test_id("stPopoverBody")
    files = dict(
        visit.download(menu.get_by_role("button", name=name))
        for name in ("PDF", "SVG", "PNG", "CSV", "LaTeX")
    )
    assert all(name.startswith("compare-convnet4-random") and "similarity" in name for name in files)
    pdf, svg, png, table, latex = files.values()
    assert pdf.startswith(b"%PDF") and b"\\toprule" in latex
    assert matrix.rows[0] in "".join(ElementTree.fromstring(svg).itertext())
    assert pixels(png).shape[1] > 1000
    rows = list(csv.DictReader(io.StringIO(table.decode("utf-8-sig"))))
    for column, grid in {"value": matrix.values, "low": matrix.low, "p_value": matrix.p_values}.items():
        assert [float(row[column]) for row in rows] == np.ravel(grid).tolist()
    assert all(model in table.decode() for model in NETS)

    python, methods = menu.locator("pre").all_inner_texts()
    for fact in ("n = 48", "pooling", "32", matrix.rows[0], "Székely"):
        assert fact in methods
    environment = {**os.environ, "DCORLAB_TOKEN": visit.TOKEN}
    printed = subprocess.check_output(
        [sys.executable, "-c", python], cwd=tmp_path, env=environment, text=True
    )
    assert all(f"{value:.3f}" in printed for value in np.ravel(matrix.values) if value > 0.01)
    assert sorted(file.suffix for file in tmp_path.iterdir()) == [".pdf", ".tex"]


def test_a_map_a_row_and_a_page_save_at_full_size_with_and_without_the_overlay(visit, lab):
    page, job = visit.page, lab.finished("maps")
    gallery = next(each for each in lab.client.results(job).values() if isinstance(each, Gallery))
    row = gallery.rows[0].pictures
    at, picture = next((at, picture) for at, picture in enumerate(row) if picture.plain)
    stored, plain = (pixels(lab.client.artifact(job, path)) for path in (picture.path, picture.plain))
    visit.open("job", id=job.id)

    def both_ways(button):
        button.click()
        saved = [visit.download(visit.button("Save PNG"))]
        page.get_by_role("checkbox", name="Overlay").uncheck()
        saved.append(visit.download(visit.button("Save PNG")))
        visit.button("Close").click()
        assert all(name.startswith("gradcam-convnet4") for name, _ in saved) and saved[0][0] != saved[1][0]
        return [pixels(content) for _, content in saved]

    with_overlay, without = both_ways(page.locator("figure img").nth(at))
    assert np.abs(with_overlay - stored).mean() < 1 < np.abs(stored - plain).mean()  # two JPEG decoders
    assert np.abs(without - plain).mean() < 1
    for label, rows in (("Enlarge row", 1), ("Enlarge page", 6)):
        with_overlay, without = both_ways(visit.button(label))
        assert with_overlay.shape[0] > rows * len(stored) and with_overlay.shape[1] > len(row) * len(stored)
        assert np.abs(with_overlay - without).mean() > 1


def test_the_second_page_of_maps_is_the_one_that_is_saved(visit, lab):
    job = lab.finished("maps")
    rows = lab.client.results(job)["maps"].rows
    visit.open("job", id=job.id, **{"maps.page": 2})
    shown = visit.result("maps").locator(".row").count()
    visit.result("maps").get_by_role("button", name="Export").click()
    name, content = visit.download(visit.button("PDF"))
    visit.page.keyboard.press("Escape")
    saved = PdfReader(io.BytesIO(content)).pages[0].images
    assert "page-2" in name and len(saved) == shown * len(rows[0].pictures) and shown < len(rows) / 2
    last = pixels(lab.client.artifact(job, rows[-1].pictures[0].path))
    assert (
        min(
            np.abs(np.asarray(each.image.convert("RGB"))[::flip] - last).mean()
            for each in saved
            for flip in (1, -1)
        )
        < 2
    )


def test_the_report_opens_alone_and_offers_no_cloud(visit, lab, tmp_path):
    page = visit.page
    visit.open("job", id=lab.finished("neighbors").id)
    name, content = visit.download(visit.button("Report"))
    assert name.startswith("neighbors-convnet4")
    (tmp_path / name).write_bytes(content)
    page.goto((tmp_path / name).as_uri())
    for folded in page.locator("details.section > summary").all():
        folded.click()
    page.locator(".modebar-btn").first.wait_for(state="attached")
    assert visit.pictures() >= 16
    tools = page.locator(".modebar-btn").evaluate_all("all => all.map(each => each.dataset.title).join()")
    assert not any(word in tools.lower() for word in ("cloud", "share", "studio"))


def test_a_trained_models_weights_are_one_click_from_its_page_with_the_lines_that_load_them(
    visit, lab, tmp_path, monkeypatch
):
    from safetensors.torch import load_file

    job = lab.finished("sweep")
    visit.open("job", id=job.id)
    visit.press("Weights")
    name, content = visit.download(visit.page.get_by_role("link", name="encoder.safetensors"))
    assert "shapes4-adversarial-margin-0-2-seed-0" in name and name.endswith(".safetensors")
    assert content == lab.client.artifact(job, "encoder.safetensors")
    (tmp_path / name).write_bytes(content)
    monkeypatch.chdir(tmp_path)
    exec(visit.page.get_by_test_id("stPopoverBody").locator("pre").inner_text(), loaded := {})
    visit.page.keyboard.press("Escape")
    assert all(loaded["model"].state_dict()[key].equal(each) for key, each in load_file(name).items())
