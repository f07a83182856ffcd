"""Back, filters, ticks and signing in."""

import re

from playwright.sync_api import expect

from tests.journeys.lab import unique


def test_one_back_undoes_a_run_a_member_of_a_sweep_and_a_follow_up(visit, lab):
    page, finished = visit.page, lab.finished("files")
    visit.open("jobs")
    visit.follow("How alike are these models?")
    visit.tab("YAML")
    visit.type("Spec", "{models: [plane, bowl], device: gpu, seed: [1, 2]}")
    visit.tab("Form")
    visit.type("Name", "there and back")
    visit.press("Run 2 jobs")
    visit.sees_heading("there and back · sweep over seed")
    page.get_by_role("link", name="seed 2").click()
    visit.sees_heading("there and back · seed 2")
    page.get_by_role("link", name="seed 1").click()
    visit.sees_heading("there and back · seed 1")
    visit.back("there and back · seed 2")
    visit.back("sweep over seed")
    visit.back("How alike")
    expect(visit.box("Name")).to_have_value("there and back")
    visit.back("Jobs")

    visit.open("job", id=finished.id, tab="Log")
    visit.press("How redundant?")
    visit.sees_heading("dependence: plane, bowl")
    assert "tab" not in visit.query
    visit.back("compare: plane, bowl")
    expect(page.get_by_role("tab", selected=True)).to_have_text("Log")


def test_another_order_of_queries_starts_at_its_first_page(visit, lab):
    visit.open("job", id=lab.finished("neighbors").id, tab="Gallery")
    current = visit.page.locator("[aria-current=page]").last
    visit.page.get_by_role("button", name=re.compile("^(Page )?2$")).click()
    expect(current).to_have_text("2")
    visit.settle()
    visit.page.get_by_text("Most disagreement").click()
    expect(current).to_have_text("1")
    visit.settle()

    samples = visit.page.locator("[data-pick]")
    query, neighbour = (samples.nth(at).get_attribute("data-pick") for at in (0, 1))
    samples.nth(1).click()
    expect(samples.first).to_have_attribute("data-pick", neighbour)
    visit.back("neighbors")
    expect(samples.first).to_have_attribute("data-pick", query)


def test_ticks_outlast_a_refresh_that_pushes_their_jobs_off_the_page(visit, lab):
    page, tag = visit.page, unique("ticks")
    first, second = (lab.stopped(seed=seed, tags=[tag]) for seed in (1, 2))
    visit.open("jobs", tag=tag)
    page.get_by_label(f"Select {first.id}").check()
    newer = lab.waiting(seed=3, tags=[tag])
    expect(page.get_by_label(f"Select {newer.id}")).not_to_be_checked()
    expect(page.get_by_label(f"Select {first.id}")).to_be_checked()
    page.get_by_label(f"Select {second.id}").check()
    lab.waiting(seed=list(range(25)), tags=[tag])
    expect(page.get_by_label(f"Select {first.id}")).to_have_count(0)
    expect(page.get_by_text("2 selected")).to_be_visible()
    visit.press("Compare runs")
    visit.sees_heading("Compare runs")
    assert page.url.endswith(f"id={first.id}&id={second.id}")


def test_an_expired_sign_in_leads_back_to_the_same_page_and_signing_out_ends_every_window(visit):
    page = visit.page
    visit.open("")
    visit.follow("Workers")
    expect(page.locator("tbody tr").first).to_contain_text("just now")
    page.context.clear_cookies()
    page.locator("h1").click()
    page.locator("input[type=password]").fill(visit.TOKEN)
    page.keyboard.press("Enter")
    visit.sees_heading("Workers")

    with page.context.new_page() as other:
        other.goto(page.url)
        other.get_by_text("Sign out").wait_for()
        page.get_by_text("Sign out").click()
        for window in (page, other):
            expect(window.locator("input[type=password]")).to_be_visible()
    assert page.request.get(f"{visit.service.url}/api/v1/jobs").status == 401
    visit.problems[:] = [problem for problem in visit.problems if "401" not in problem]


def test_an_unknown_job_says_so(visit):
    visit.open("job", id="nothing")
    expect(visit.page.get_by_role("alert")).to_contain_text("nothing")
