"""A user's own pictures, sentences, sounds and files, from the upload to an answer."""

import io
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image
from playwright.sync_api import expect

from tests.journeys.browser import Visit
from tests.journeys.lab import NETS, unique
from tests.live import Command, wait_until

DISTILBERTS = [
    "distilbert/distilbert-base-uncased",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
]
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

    visit.open("data")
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


def upload(visit, file):
    visit.page.locator("input[type=file]").set_input_files(file)
    visit.press("Upload")


def pictures_in(folder):
    for name, shade in (("dark", 20), ("light", 220)):
        (folder / name).mkdir(parents=True)
        for number in range(12):
            Image.new("RGB", (40, 30), (shade, number, shade)).save(folder / name / f"{number}.png")
    return folder


def test_a_zip_shows_what_was_read_and_can_be_read_another_way(visit, tmp_path):
    name = unique("shades")
    visit.open("data")
    upload(visit, shutil.make_archive(tmp_path / name, "zip", pictures_in(tmp_path / "pictures")))
    expect(visit.page.locator("h2").first).to_have_text(name)
    expect(visit.page.locator(".facts").first).to_contain_text("images 24")
    expect(visit.page.get_by_role("heading", name="What was read")).to_be_visible()
    visit.settle()
    assert visit.pictures() == 24

    visit.page.get_by_text("Read it another way").click()
    visit.box("Ignore").last.fill("dark")
    visit.press("Read again")
    expect(visit.page.locator(".facts").first).to_contain_text("images 12")


def test_a_class_with_an_underscore_or_a_wordnet_id_keeps_its_filter(visit, lab, tmp_path):
    folder = pictures_in(tmp_path / "pictures")
    (folder / "dark").rename(folder / "night_sky")
    (folder / "light").rename(folder / "n01443537")
    name = lab.client.register_dataset(unique("classes"), folder).name
    job = lab.run({"kind": "neighbors", "dataset": name, "models": NETS[:1], "k": 3, "queries": "all"})
    for key, words in (("night_sky", "night sky"), ("n01443537", "goldfish")):
        visit.open("trash")
        visit.open("job", id=job.id, tab="Gallery", **{"class": key})
        expect(visit.page.locator("figcaption", has_text="query")).to_contain_text([words] * 4)


def test_a_doubt_about_a_table_is_settled_at_the_upload(visit, lab, tmp_path):
    name, random = unique("table"), np.random.default_rng(0)
    vectors = {column: list(random.normal(size=(20, width))) for column, width in (("early", 3), ("late", 5))}
    pd.DataFrame(vectors).to_parquet(tmp_path / f"{name}.parquet")
    visit.open("data", tab="Embeddings")
    visit.page.get_by_text("Reading options").first.click()
    visit.page.locator("[data-option=values]").fill("late")
    upload(visit, tmp_path / f"{name}.parquet")
    expect(visit.page.get_by_role("heading", name="What was read")).to_be_visible()
    assert [file.dimensions for file in lab.client.embeddings() if file.name == name] == [5]


def test_a_folder_that_has_moved_can_be_deleted(visit, lab, tmp_path):
    name = lab.client.register_dataset(unique("moved"), pictures_in(tmp_path / "here")).name
    (tmp_path / "here").rename(tmp_path / "there")
    visit.open("data", dataset=name)
    expect(visit.page.get_by_role("alert")).to_be_visible()
    visit.press("Delete")
    visit.press("Move to the trash")
    expect(visit.page.locator("h2").first).to_have_text("shapes4")
    assert name not in [dataset.name for dataset in lab.client.datasets()]


def test_distilbert_meets_its_fine_tune_on_uploaded_sentences(visit, lab, tmp_path):
    things = ["The film", "Her <b>novel</b>", "This meal", "Our hotel", "The concert", "His talk"]
    moods = {"good": ["wonderful", "a delight", "superb"], "bad": ["dreadful", "a bore", "awful"]}
    rows = [(f"{thing} was {word}.", mood) for thing in things for mood in moods for word in moods[mood]]
    name = unique("reviews")
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(tmp_path / f"{name}.csv", index=False)
    visit.open("data")
    upload(visit, tmp_path / f"{name}.csv")
    expect(visit.page.locator(".facts").first).to_contain_text("texts 36")
    expect(visit.page.locator(".sentence")).to_have_count(24)

    visit.press("Compare models on it")
    visit.sees_heading("How alike")
    assert visit.draft["models"] == DISTILBERTS
    visit.press("Run")
    job = visit.finished_job("compare")
    shown = visit.chart("similarity").evaluate("plot => plot.data[0].z")
    assert shown == lab.client.results(job)["similarity"].values
    assert shown[0][0] > shown[-1][-1], "fine-tuning moves the last layers most"
    assert not visit.button("Where do they look?").count()

    visit.press("Nearest neighbours")
    visit.finished_job("neighbors")
    visit.tab("Gallery")
    expect(visit.page.locator(".sentence").first).to_be_visible()
    assert set(visit.page.locator(".sentence").all_inner_texts()) <= {text for text, _ in rows}


def test_sounds_play_on_the_data_page_and_among_neighbours(visit, lab, tmp_path):
    name, ids = unique("tones"), []
    for pitch, hertz in (("low", 200), ("high", 900)):
        (tmp_path / "tones" / pitch).mkdir(parents=True)
        for number in range(6):
            ids.append(f"{pitch}/{number}.wav")
            wave = np.sin(2 * np.pi * (hertz + 9 * number) * np.arange(4000) / 8000)
            soundfile.write(tmp_path / "tones" / ids[-1], wave / 2, 8000)
    seconds = "async (sound) => { await sound.play(); return sound.duration }"
    visit.open("data")
    upload(visit, shutil.make_archive(tmp_path / name, "zip", tmp_path / "tones"))
    expect(visit.page.locator("audio")).to_have_count(12)
    assert visit.page.locator("audio").first.evaluate(seconds) == pytest.approx(0.5, abs=0.01)

    table = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3)), columns=["e0", "e1", "e2"]).assign(
        id=ids
    )
    lab.client.upload_embeddings(name, io.BytesIO(table.to_csv(index=False).encode()), "tones.csv")
    job = lab.run({"kind": "neighbors", "dataset": name, "models": [name], "k": 3, "queries": "all"})
    visit.open("job", id=job.id, tab="Gallery")
    visit.page.locator("h1").click()  # browsers play nothing before a click
    assert visit.page.locator("audio").nth(1).evaluate(seconds) == pytest.approx(0.5, abs=0.01)


def test_a_zoo_is_picked_at_once_and_drawn_as_a_map_of_named_models(visit, lab):
    prefix, random = unique("zoo"), np.random.default_rng(0)
    families = random.normal(size=(2, 60, 4))
    names = [
        lab.upload(f"{prefix}-{at}", families[at % 2] + random.normal(0, 0.2, (60, 4))) for at in range(6)
    ]
    visit.open("compare")
    visit.picker("Models").fill(prefix)
    visit.page.get_by_role("option", name="Select 6 matches").click()
    visit.settle()
    visit.page.locator("h1").click()
    visit.press("Run")
    job = visit.finished_job("compare")
    visit.sees_heading("compare: 6 models")
    visit.tab(lab.client.results(job)["zoo"].section or "Results")
    assert all(name in visit.chart("zoo").inner_html() for name in names)


def test_the_workers_page_says_why_a_gpu_cannot_be_used(visit, service, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Driver/library version mismatch'; exit 18\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "DCORLAB_TOKEN": Visit.TOKEN}
    worker = Command("worker", "--gpus=0", home=service.home, env=env)
    try:
        wait_until(lambda: any(each.gpu_problem for each in service.client.workers()))
        visit.open("workers")
        expect(visit.page.get_by_role("alert")).to_contain_text("version mismatch")
        expect(visit.page.locator("td", has_text="GPU fault")).to_be_visible()
    finally:
        worker.stop()
