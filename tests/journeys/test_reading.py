"""Reading an answer, at a laptop's width and a phone's."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy import stats

from tests.journeys.browser import PHONE
from tests.journeys.lab import MARKUP, NETS, SPECS, unique


def test_two_files_give_a_number_with_its_interval_and_tables_join_theirs(visit, lab):
    job = lab.finished("files")
    matrix = lab.client.results(job)["similarity"]
    visit.open("job", id=job.id)
    headline = visit.result("similarity").locator(".headline")
    expect(headline.locator("b")).to_have_text(f"{matrix.values[0][0]:.3f}")
    expect(headline).to_contain_text(f"95% interval {matrix.low[0][0]:.3f} to {matrix.high[0][0]:.3f}")
    visit.tab("Inputs")
    expect(visit.result("inputs")).to_contain_text("200")

    visit.open("job", id=lab.finished("information").id)
    verdict = visit.page.locator(".notice.info").first.inner_text()
    assert all(model in verdict for model in NETS) and not re.search(r"\b[XYT]\b", verdict)
    assert not {"low", "high"} & set(visit.page.locator("th").all_inner_texts())
    expect(visit.page.locator("td.number", has_text=re.compile(r"\d \(.* to .*\)")).first).to_be_visible()


def test_the_redundancy_page_names_the_dead_and_the_copied_dimensions(visit, lab):
    job = lab.finished("redundancy")
    visit.open("job", id=job.id)
    expect(visit.page.locator(".verdict")).to_contain_text(re.compile("(dead|constant) dimension"))
    visit.tab("Each dimension")
    findings = visit.page.get_by_role("table").first.locator("td")
    expect(findings).to_have_text(["4", re.compile("copy of #?1"), "5", re.compile("^(dead|constant)")])


def test_a_class_leads_to_the_telling_maps_and_to_its_own_neighbours(visit, lab):
    job = lab.finished("information")
    name = list(lab.client.dataset("shapes4").labels["color"].classes)[1]
    visit.open("job", id=job.id)
    visit.choose("Look into one class", name)
    visit.press("Its maps")
    visit.sees_heading("gradcam:")
    maps = lab.client.job(visit.query["id"])
    if not maps.done:
        lab.client.cancel(maps)
    richer = job.summary["ranking"][0]
    assert (maps.spec["models"][0], maps.spec["label"], maps.spec["classes"]) == (richer, "color", [name])

    visit.back("information:")
    visit.press("Its neighbours")
    assert visit.finished_job("neighbors").spec["label"] == "color"
    assert visit.pictures() >= 16
    queries = visit.page.locator("figcaption", has_text="query")
    expect(queries).to_have_text([f"{name} query"] * 4)


def test_seeds_show_as_a_mean_with_an_interval_and_a_run_keeps_its_colour(visit, lab):
    jobs = lab.client.group(lab.finished("sweep"))
    visit.open("runs", group=jobs[0].group)
    visit.sees_heading("train: shapes4-adversarial · sweep over")
    by_margin = [[job.summary["mean_dcor_sq"] for job in jobs if job.spec["margin"] == m] for m in (0.2, 0.4)]
    low, high = np.clip(stats.t.interval(0.95, 1, np.mean(by_margin[0]), stats.sem(by_margin[0])), 0, 1)
    expect(visit.result("seeds").locator("th").nth(1)).to_have_text("margin 0.2 (2 seeds)")
    row = visit.result("seeds").locator("tr", has_text="Mean dCor²").first
    shown = [float(number) for number in re.findall(r"-?\d+\.\d+", row.locator("td").nth(1).inner_text())]
    assert shown == pytest.approx([np.mean(by_margin[0]), low, high], abs=1e-3)

    visit.tab("As in the paper")
    figure = visit.chart("figure_4").evaluate("plot => plot.data")
    assert (figure[1]["x"], figure[1]["y"]) == ([0.2, 0.4], pytest.approx(np.mean(by_margin, axis=1)))

    visit.tab("Curves")
    colours = [
        visit.chart(f"curve-{name}").evaluate("plot => plot.data.map(line => [line.name, line.line.color])")
        for name in ("task_loss", "mean_dcor_sq")
    ]
    assert colours[0] == colours[1] and len({colour for _, colour in colours[0]}) == 4
    assert colours[0][1][0] == "margin 0.2, seed 1"
    assert not any("_" in title for title in visit.page.locator("h3").all_inner_texts())
    visit.open("job", id=jobs[0].id, tab="Curves")
    words = visit.page.locator(".annotation-text, .legendtext")
    expect(words.filter(has_text="Mean dCor²")).to_be_visible()
    expect(words.filter(has_text="_")).to_have_count(0)


def test_a_trained_model_shows_by_name_and_a_name_is_never_markup(visit, lab):
    page, trained = visit.page, lab.client.group(lab.finished("sweep"))[-1]
    spec = {"kind": "neighbors", "dataset": "shapes4", "models": [trained.id, NETS[0]], "samples": 48, "k": 3}
    job = lab.run(spec)
    lab.client.edit(trained, name=MARKUP)
    try:
        visit.open("job", id=job.id, tab="Gallery")
        while MARKUP not in page.locator("h1").inner_text():  # names are kept for a few seconds
            visit.open("job", id=job.id, tab="Gallery")
        expect(page.locator(".label").first).to_contain_text(MARKUP)
        visit.tab("Results")
        assert trained.id not in page.get_by_test_id("stMain").inner_text()
        expect(page.locator("td", has_text=MARKUP).first).to_be_visible()
        visit.open_form("compare", advanced=True, dataset="shapes4", models=[trained.id])
        expect(page.locator("label", has_text="Layers of")).to_contain_text(MARKUP)
        assert not page.locator("img[src$='markdown.png'], img[src$='html.png']").count()
    finally:
        lab.client.edit(trained, name="")


def test_a_tab_that_is_named_after_a_users_file_is_text(visit, lab):
    name = "**b** :red[r] $x$ :smile: `c` -> www.a.example [l](m)"
    if name not in {file.name for file in lab.client.embeddings()}:
        lab.upload(name)
    visit.open("job", id=lab.run({"kind": "dependence", "models": ["plane", name]}).id)
    tab = visit.page.get_by_role("tab").filter(has_text=name)
    assert not tab.locator("a, strong, img").count()
    tab.click()
    visit.settle()
    visit.page.reload()
    expect(visit.page.get_by_role("tab", selected=True)).to_contain_text(name)


def test_jobs_are_found_by_a_tag_that_stays_text(visit, lab):
    tag = f"{MARKUP} {unique('')}"
    job = lab.stopped(name=MARKUP, tags=[tag])
    visit.open("jobs")
    visit.choose("Tag", tag)
    expect(visit.page.locator("[data-select]")).to_have_count(1)
    visit.page.get_by_role("link", name=MARKUP).click()
    visit.sees_heading(MARKUP)
    assert visit.query["id"] == job.id
    assert not visit.page.locator("img[src$='markdown.png'], img[src$='html.png']").count()


@pytest.mark.parametrize("name", SPECS)
def test_a_phone_shows_tables_whole_and_pictures_large(visit, lab, name):
    page = visit.page
    page.set_viewport_size(PHONE)
    visit.open("job", id=lab.finished(name).id)
    for tab in page.get_by_role("tab").all_inner_texts()[:-2]:
        page.get_by_role("tab", name=tab, exact=True).dispatch_event("click")
        visit.settle()
        spilling = page.locator(".table, .gallery, [data-testid=stMain]").evaluate_all(
            "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.innerText)"
        )
        assert spilling == []
        widths = page.locator("figure img").evaluate_all("all => all.map(each => each.width)")
        assert min(widths, default=70) >= 70
