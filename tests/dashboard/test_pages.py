"""Forms, the job list and live views, in a real browser."""

import json
from urllib.parse import urlencode

import yaml
from playwright.sync_api import expect

from dcorlab.specs.kinds import KINDS
from examples import service as service_example
from tests.dashboard.browser import Visit

QUICK = {
    "kind": "train",
    "preset": "shapes4-adversarial",
    "epochs": 1,
    "samples": 256,
    "dependence_samples": 64,
}
MARKUP = "![x](/markdown.png) <img src=/html.png> **b** :red[r] $x$ %{y}"


def test_every_kind_has_a_form_that_accepts_its_example(visit):
    for name, kind in KINDS.items():
        visit.follow(kind.question)
        assert visit.query == {}, "the last form's tab or open section carried over"
        visit.press("Fill in an example")
        visit.page.get_by_text("Advanced").click()
        expect(visit.page.get_by_text("Device", exact=True)).to_be_visible()
        visit.settle()
        expect(visit.page.get_by_role("button", name="Run", exact=True)).to_be_enabled()
        draft = {"kind": name, **json.loads(visit.query["spec"])}
        assert kind.spec.model_validate(draft) == kind.spec.model_validate({"kind": name, **kind.example})
        if kind.trains:
            visit.tab("curl")


def test_a_form_names_a_mistake_and_shows_the_same_request_in_every_tab(visit):
    page = visit.page
    visit.open(
        "compare?" + urlencode({"spec": json.dumps({"dataset": "shapes4", "models": ["resnet18.a1_in1"]})})
    )
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'resnet18.a1_in1k'?")
    expect(page.get_by_role("button", name="Run", exact=True)).to_be_disabled()

    visit.tab("YAML")
    visit.type("Spec", "models: [unclosed")
    expect(page.get_by_role("alert")).to_contain_text("not valid YAML")
    expect(page.get_by_role("textbox", name="Spec")).to_have_value("models: [unclosed")
    spec = {"kind": "compare", "dataset": "shapes4", "models": ["convnet4:random"], "seed": [1, 2, 3]}
    visit.type("Spec", yaml.safe_dump(spec, sort_keys=False))
    expect(page.get_by_role("button", name="Run 3 jobs")).to_be_enabled()
    visit.tab("curl")
    expect(page.locator("code:visible")).to_contain_text(json.dumps(spec))
    assert visit.TOKEN not in page.content()

    visit.tab("Form")
    visit.type("Samples", "3")
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("samples: Input should be greater than or equal to 4")


def test_an_example_runs_in_one_click_keeps_its_zoom_and_can_be_cancelled(visit):
    page = visit.page
    page.locator(".st-key-card-train").get_by_role("button", name="Run the example").click()
    visit.sees_heading("train: shapes4-adversarial")
    plot = visit.chart("curve-task_loss")
    box = plot.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 40, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, box["y"] + 110, steps=4)
    page.mouse.up()
    handle = plot.element_handle()
    page.wait_for_function("plot => plot.layout.xaxis.autorange === false", arg=handle)
    zoom, points = plot.evaluate("plot => [plot.layout.xaxis.range, plot.data[0].x.length]")
    page.wait_for_function("([plot, points]) => plot.data[0].x.length > points", arg=[handle, points])
    assert plot.evaluate("plot => plot.layout.xaxis.range") == zoom

    visit.press("Cancel")
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert visit.service.client.job(visit.query["id"]).state == "cancelled"
    visit.press("Clone and edit")
    visit.sees_heading("Can I train the redundancy away?")
    assert json.loads(visit.query["spec"]) == {"preset": "shapes4-adversarial"}


def test_runs_are_found_compared_and_deleted_and_their_names_stay_text(visit):
    page, client = visit.page, visit.service.client
    sweep = client.submit({**QUICK, "margin": [0.2, 0.4], "tags": [MARKUP]})
    first, second = (client.wait(job) for job in client.group(sweep))
    client.edit(first, name=MARKUP)
    client.edit(second, name="plain")

    visit.open(f"runs?group={first.group}&tab=As+in+the+paper")
    figure = visit.chart("figure_4").evaluate("plot => plot.data")
    assert figure[1]["x"] == [0.2, 0.4]
    assert figure[1]["y"] == [job.summary["mean_dcor_sq"] for job in (first, second)]

    visit.follow("Jobs")
    visit.choose("Tag", MARKUP)
    expect(page.locator("[data-select]")).to_have_count(2)
    for job in (first, second):
        page.get_by_label(f"Select {job.id}").check()
        visit.settle()
    visit.press("Compare runs")
    visit.sees_heading("Compare runs")
    expect(page.locator(".st-key-result-settings tbody td")).to_have_text(["margin", "0.2", "0.4"])
    expect(visit.chart("knn").locator(".legendtext")).to_have_text([MARKUP, "plain"])
    visit.tab("Jobs")
    page.get_by_role("link", name=MARKUP).click()
    visit.sees_heading(MARKUP)
    assert not page.locator("img[src$='markdown.png'], img[src$='html.png']").count()

    visit.press("Delete")
    visit.press("Delete for good")
    visit.sees_heading("Jobs")
    assert [job.id for job in client.jobs(tag=MARKUP).jobs] == [second.id]


def test_an_unknown_job_and_the_workers_page(visit):
    visit.open("job?id=nothing")
    expect(visit.page.get_by_role("alert")).to_contain_text("nothing")
    visit.follow("Workers")
    expect(visit.page.locator("tbody tr")).to_contain_text(["just now"])


def test_the_service_example_ends_with_a_correlation_matrix(service):
    pearson = service_example.main(service.url, Visit.TOKEN).to_numpy()
    assert pearson.shape == (64, 64)
    assert (pearson.diagonal() == 1).all()
