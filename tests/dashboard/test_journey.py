"""A new user's first hour, in a real browser against a real service."""

import csv
import io
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

RESNETS = ["resnet18.a1_in1k", "resnet50.a1_in1k"]


def ask_to_compare(visit, dataset, samples):
    visit.follow("How alike are these models?")
    visit.choose("Dataset", dataset)
    for model in RESNETS:
        visit.choose("Models", model)
    visit.type("Samples", samples)
    visit.page.get_by_role("button", name="Run", exact=True).click()
    return visit.finished_job("compare")


@pytest.mark.parametrize("samples", ["12", pytest.param("", id="all", marks=pytest.mark.reproduction)])
def test_the_heatmap_of_two_resnets_matches_timm_and_a_plain_formula(visit, shared_data, samples):
    from tests.jobs.test_compare import features_from_timm
    from tests.stats import oracle

    visit.follow("Data and models")
    visit.type("Folder on the server", str(shared_data / "photos"))
    visit.type("Dataset name", f"photos{samples}")
    visit.press("Register")
    expect(visit.page.locator(".facts")).to_contain_text(["images 320"])
    job = ask_to_compare(visit, f"photos{samples}", samples)

    saved = visit.service.client.artifact(job, f"features/{RESNETS[0]}/layer1.0.npz")
    files = [shared_data / "photos" / name for name in np.load(io.BytesIO(saved))["ids"]]
    assert len(set(files)) == int(samples or 320)
    first, second = (features_from_timm(name, files) for name in RESNETS)
    expected = [[oracle.dcor_sq(x, y) for y in second.values()] for x in first.values()]
    shown = visit.chart("similarity").evaluate("plot => plot.data[0]")
    assert (shown["y"], shown["x"]) == (list(first), list(second))
    print(f"largest error {np.abs(np.array(shown['z']) - expected).max():.1e}")
    np.testing.assert_allclose(shown["z"], expected, atol=1e-3, rtol=0)


def test_from_a_zip_of_flowers_to_a_figure_for_a_paper(visit, shared_data, tmp_path):
    page, client = visit.page, visit.service.client
    visit.follow("Data and models")
    page.locator("input[type=file]").set_input_files(
        shutil.make_archive(tmp_path / "flowers", "zip", shared_data, "flowers")
    )
    visit.press("Upload")
    expect(page.locator(".facts")).to_contain_text(["images 400"])
    visit.settle()
    assert visit.pictures() == 24

    comparison = ask_to_compare(visit, "flowers", "30")
    matrix = client.results(comparison)["similarity"]
    cells = visit.chart("similarity").locator(".nsewdrag")
    cells.hover(position={"x": 10, "y": 10}, force=True)
    interval = f"95% interval {matrix.low[0][0]:.4f} to {matrix.high[0][0]:.4f}"
    expect(page.locator(".hovertext")).to_contain_text(interval)
    cells.click(position={"x": 10, "y": 10}, force=True)
    scatter = f"Pairwise distances: {matrix.rows[0]} against {matrix.columns[0]}"
    expect(page.get_by_text(scatter)).to_be_visible()
    page.reload()
    expect(page.get_by_text(scatter)).to_be_visible()
    export_figure(visit, matrix)

    visit.press("What does each know?")
    visit.finished_job("information")
    information_page = page.url
    visit.choose("Look into one class", "roses")
    visit.press("Its maps")
    assert visit.finished_job("gradcam").spec["classes"] == ["roses"]
    assert visit.pictures() >= 24

    page.goto(information_page)
    visit.choose("Look into one class", "roses")
    visit.press("Its neighbours")
    visit.finished_job("neighbors")
    visit.tab("Gallery")
    assert visit.pictures() >= 16
    expect(page.locator("figcaption").first).to_have_text("roses query")
    neighbor = page.locator("[data-pick]").nth(1)
    sample = neighbor.get_attribute("data-pick")
    neighbor.click()
    expect(page.locator("[data-pick]").first).to_have_attribute("data-pick", sample)
    open_report(visit, tmp_path)

    visit.follow("Can I train the redundancy away?")
    visit.choose("Preset", "shapes4-adversarial")
    visit.choose("Dataset", "flowers")
    visit.type("Epochs", "2")
    page.get_by_role("button", name="Run", exact=True).click()
    training = visit.finished_job("train")
    visit.press("How redundant is it?")
    assert visit.finished_job("dependence").spec["models"] == [training.id]


def export_figure(visit, matrix):
    visit.chart("similarity")
    visit.settle()
    tools = visit.page.locator(".st-key-result-similarity")
    svg, png, table = (
        visit.download(tools.get_by_role("button", name=name).first) for name in ("SVG", "PNG", "CSV")
    )
    assert matrix.rows[0] in "".join(ElementTree.fromstring(svg).itertext())
    assert Image.open(io.BytesIO(png)).width > 2000
    _, *rows = csv.reader(io.StringIO(table.decode("utf-8-sig")))
    assert [[float(cell) for cell in row[1:]] for row in rows] == matrix.values


def open_report(visit, folder):
    report = folder / "report.html"
    report.write_bytes(visit.download(visit.page.get_by_role("button", name="Report")))
    back = visit.page.url
    visit.page.goto(report.as_uri())
    visit.page.locator(".js-plotly-plot .main-svg").first.wait_for()
    assert visit.pictures() >= 16
    visit.page.goto(back)
    visit.page.locator("h1").wait_for()
