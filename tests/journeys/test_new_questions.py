"""What changed between two models, and the independent components of a user's sentences."""

from itertools import product

import pandas as pd
from playwright.sync_api import expect

from dcorlab.results import Gallery
from tests.journeys.lab import unique


def open_gallery(visit, job):
    """The job's gallery, with its tab open."""
    gallery = next(each for each in visit.service.client.results(job).values() if isinstance(each, Gallery))
    visit.tab(gallery.section or "Results")
    return gallery


def test_a_diff_leads_with_its_decision_and_shows_the_most_changed_samples(visit, lab):
    visit.open("job", id=lab.finished("files").id)
    visit.press("What changed?")
    job = visit.finished_job("diff")
    decision = lab.client.results(job)["verdict"].text.splitlines()[0].partition(". ")[0]
    expect(visit.page.locator(".verdict > b")).to_contain_text(decision)

    visit.open("job", id=(job := lab.finished("diff")).id)
    gallery = open_gallery(visit, job)
    assert visit.pictures() >= 2 * len(gallery.rows[0].pictures) > 4


def test_a_csv_of_sentences_leads_to_components_and_their_gallery(visit, lab, tmp_path):
    things = ["The film", "Her novel", "This meal", "Our hotel", "The concert", "His talk"]
    words = ["wonderful", "a delight", "dreadful", "a bore", "far too long"]
    endings = ["last night", "in Paris", "for the children", "despite the rain"]
    texts = [f"{thing} was {word} {ending}." for thing, word, ending in product(things, words, endings)]
    pd.DataFrame({"text": texts}).to_csv(file := tmp_path / f"{unique('reviews')}.csv", index=False)
    visit.open("data")
    visit.page.locator("input[type=file]").set_input_files(file)
    visit.press("Upload")
    expect(visit.page.locator(".facts").first).to_contain_text("texts 120")
    visit.press("Find independent components")
    visit.type("Number of components", "2")
    visit.page.get_by_text("Advanced").click()
    visit.type("Max epochs", "2")
    visit.press("Run")
    job = visit.finished_job("components")
    expect(visit.page.locator(".verdict")).to_contain_text("PCA")
    open_gallery(visit, job)
    expect(visit.page.locator(".sentence").first).to_be_visible()
    assert set(visit.page.locator(".sentence").all_inner_texts()) <= set(texts)
