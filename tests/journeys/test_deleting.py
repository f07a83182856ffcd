"""Nothing goes that was not chosen, and what went can come back."""

import pytest
from playwright.sync_api import expect
from streamlit.testing.v1 import AppTest

from dcorlab_dashboard import actions, api
from tests.journeys.lab import SPECS, unique


def names(lab):
    return {file.name for file in lab.client.embeddings()}


def test_a_double_click_deletes_one_file_which_the_trash_gives_back(visit, lab):
    chosen, neighbour = lab.upload(unique("a")), lab.upload(unique("b"))
    before = names(lab)
    visit.open("data", tab="Embeddings", embeddings=chosen)
    visit.press("Delete")
    visit.press_twice("Move to the trash")
    expect(visit.button("Delete")).to_have_count(0)
    assert before - names(lab) == {chosen}

    visit.choose("File", neighbour)
    visit.press("Delete")
    visit.button("Move to the trash").dblclick()
    expect(visit.button("Delete")).to_have_count(0)
    assert before - names(lab) == {chosen, neighbour}

    visit.follow("Trash")
    visit.press_twice("Restore")
    expect(visit.page.locator("h3").first).to_have_text(chosen)
    assert before - names(lab) == {chosen}
    trash = lab.client.deleted()
    visit.press("Remove")
    visit.press_twice("Delete for good")
    expect(visit.page.get_by_role("heading", name=chosen)).to_have_count(0)
    assert lab.client.deleted() == trash[1:]


def drawn(button, argument):
    button(argument)


@pytest.mark.parametrize("action", ["restore", "purge", "resume"])
def test_the_click_that_loses_a_race_shows_no_refusal(lab, monkeypatch, action):
    monkeypatch.setattr(api, "client", lambda: lab.client)
    job = lab.stopped(name=unique("raced"))
    if action != "resume":
        lab.client.delete(job)
    args = (actions.buttons, [job]) if action == "resume" else (getattr(actions, action), job.id)
    page = AppTest.from_function(drawn, args=args, default_timeout=60).run()
    getattr(lab.client, action)(job.id)  # the other click, once this page is drawn
    page.button[0].click().run()
    notices = [each for each in page.get("html") if "notice" in each.proto.body]
    assert [*page.exception, *page.toast, *notices] == []
    if action == "resume":
        lab.client.cancel(job)


def test_a_sweep_that_redraws_loses_only_the_job_that_was_named(visit, lab):
    first, second = lab.client.group(lab.waiting(seed=[1, 2]))
    lab.client.cancel(first)
    visit.open("runs", group=first.group)
    visit.press("Delete")
    expect(visit.page.get_by_test_id("stPopoverBody")).to_contain_text("seed 1")
    # The other job ends behind the page's back, and the click arrives before the page has noticed.
    stale_button = visit.button("Move to the trash").element_handle()
    lab.client.cancel(second)
    stale_button.evaluate("button => button.click()")
    visit.settle()
    assert lab.exists(second)


def test_what_a_job_needs_is_deleted_only_by_force_and_not_for_good(visit, lab):
    needed = lab.upload(unique("needed"))
    job = lab.waiting(models=["plane", needed], name=unique("dependant"))
    visit.open("data", tab="Embeddings", embeddings=needed)
    visit.press("Delete")
    visit.press("Move to the trash")
    expect(visit.page.get_by_role("link", name=job.name)).to_have_attribute("href", f"/ui/job?id={job.id}")
    assert needed in names(lab)
    visit.press("Delete anyway")
    expect(visit.button("Delete")).to_have_count(0)
    assert needed not in names(lab)

    visit.follow("Trash")
    visit.press("Remove")
    visit.press("Delete for good")
    expect(visit.page.get_by_role("link", name=job.name)).to_be_visible()
    visit.page.keyboard.press("Escape")
    assert needed in [entry.name for entry in lab.client.deleted()]


def test_a_double_click_on_run_makes_one_job_and_a_later_visit_another(visit, lab):
    name = unique("once")
    visit.open_form("compare", models=SPECS["files"]["models"], device="gpu", name=name)
    visit.press_twice("Run")
    visit.sees_heading(name)
    assert lab.client.jobs(search=name).total == 1
    visit.back("How alike")
    visit.button("Run").dblclick()
    visit.sees_heading(name)
    assert [job.state for job in lab.client.jobs(search=name).jobs] == ["queued", "queued"]


def test_compared_runs_outlive_a_deleted_one_and_it_can_be_restored(visit, lab):
    jobs = [lab.stopped(name=unique("run"), seed=seed) for seed in range(3)]
    visit.open("job", id=jobs[0].id)
    visit.press("Delete")
    visit.press("Move to the trash")
    expect(visit.page.get_by_text("This job went to the trash")).to_be_visible()
    assert [lab.exists(job) for job in jobs] == [False, True, True]

    visit.open("runs", id=[job.id for job in jobs])
    expect(visit.page.locator(".notice.warning")).to_contain_text("1 run was deleted")
    expect(visit.result("settings").locator("th")).to_have_text(["setting", jobs[1].name, jobs[2].name])
    visit.page.get_by_role("button", name="Restore").click()
    expect(visit.result("settings").locator("th")).to_have_text(["setting", *(job.name for job in jobs)])


def test_a_sweeps_page_says_that_a_run_was_deleted(visit, lab):
    first, second, _ = map(lab.client.cancel, lab.client.group(lab.waiting(seed=[4, 5, 6])))
    lab.client.delete(second)
    visit.open("runs", group=first.group)
    expect(visit.page.locator(".notice.warning")).to_contain_text("1 run was deleted")
    visit.page.get_by_role("button", name="Restore").click()
    expect(visit.page.locator(".notice.warning")).to_have_count(0)
    assert lab.exists(second)


def test_cancel_spares_a_ticked_job_that_a_filter_hides(visit, lab):
    tag = unique("hidden")
    shown, hidden = (lab.waiting(name=unique(name), tags=[tag]) for name in ("shown", "other"))
    visit.open("jobs", tag=tag)
    for job in (shown, hidden):
        visit.page.get_by_label(f"Select {job.id}").check()
    expect(visit.page.get_by_text("2 selected")).to_be_visible()
    visit.type("Search", shown.name)
    expect(visit.page.locator("[data-select]")).to_have_count(1)
    visit.press("Cancel")
    expect(visit.button("Resume")).to_be_visible()
    assert [lab.client.job(job).state for job in (shown, hidden)] == ["cancelled", "queued"]


def test_several_jobs_are_deleted_all_or_none(visit, lab):
    trained, spare = lab.finished("sweep"), lab.stopped(name=unique("spare"))
    needs_it = lab.waiting(dataset="shapes4", models=[trained.id], name=unique("dependant"))
    visit.open("runs", id=[trained.id, spare.id])
    visit.press("Delete")
    visit.press("Move to the trash")
    expect(visit.page.get_by_role("link", name=needs_it.name)).to_be_visible()
    visit.page.keyboard.press("Escape")
    assert lab.exists(trained) and lab.exists(spare)
    lab.client.delete(lab.client.cancel(needs_it))
