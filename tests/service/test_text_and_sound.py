"""Datasets of sentences and sounds, what was read, and reading options, over HTTP."""

import io
import shutil
import wave

import httpx
import numpy as np
import pandas as pd
import pytest

from dcorlab.data.catalogue import open_dataset
from dcorlab.service.store import inputs
from dcorlab.specs.reading import ReadOptions
from tests.data.fixtures import write, zipped
from tests.service.test_input_routes import refusal

TEXTS = [f"<b>Phrase {row}</b>, café." + " Long." * 300 * (row == 0) for row in range(8)]
FRAME = pd.DataFrame({"text": TEXTS, "mood": ["glad", "sad"] * 4, "topic": ["a"] * 4 + ["b"] * 4})
TONE = (np.sin(np.arange(800) / 5) * 20_000).astype("<i2")


def as_wav(values):
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(values.tobytes())
    return content.getvalue()


@pytest.fixture
def store(make_store, tmp_path):
    return make_store(data_roots=[tmp_path])


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_a_table_of_sentences_is_a_dataset_uploaded_or_registered(client, store, tmp_path, suffix):
    file = tmp_path / f"my [reviews]{suffix}"
    {
        ".csv": lambda: FRAME.to_csv(file, index=False),
        ".jsonl": lambda: FRAME.to_json(file, orient="records", lines=True),
        ".parquet": lambda: FRAME.to_parquet(file),
    }[suffix]()
    for dataset in (client.upload_dataset("sent", file), client.register_dataset("named", file)):
        assert (dataset.images, dataset.modalities, dataset.facts["samples"]) == (8, ["text"], "8 (text)")
        assert dataset.labels["mood"].classes == {"glad": 4, "sad": 4}
        samples = client.dataset_samples(dataset.name)
        assert {sample.text for sample in samples} == {text[:1000] for text in TEXTS}
        assert {client.sample_text(dataset.name, sample.id) for sample in samples} == set(TEXTS)
        assert refusal(client.thumbnail, dataset.name, samples[0].id).startswith("422")

        shutil.rmtree(store.settings.cache_dir / "unpacked", ignore_errors=True)
        on_a_worker = open_dataset(
            "d",
            inputs.checked_folder(store, inputs.get(store, "dataset", dataset.name)),
            store.settings.cache_dir,
        )
        assert on_a_worker.fingerprint == dataset.fingerprint
    assert [entry.modalities for entry in client.datasets()[:3]] == [["text"], ["text"], ["image"]]
    text = httpx.get(
        f"{client.url}/api/v1/datasets/named/text", params={"id": samples[0].id}, trust_env=False
    )
    assert text.headers["Content-Type"].startswith("text/plain")


def test_a_folder_of_sounds_is_a_dataset_that_can_be_heard(client, tmp_path):
    files = {f"{word}/{take}.wav": as_wav(TONE // take) for word in ("yes", "no") for take in (1, 2, 3)}
    registered = client.register_dataset("named", write(tmp_path / "words", files))
    for dataset in (registered, client.upload_dataset("sent", io.BytesIO(zipped(files)))):
        assert (dataset.modalities, dataset.labels["class"].classes) == (["sound"], {"no": 3, "yes": 3})
        with wave.open(io.BytesIO(client.sample_sound(dataset.name, "no/2.wav"))) as heard:
            assert heard.getframerate() == 8000
            np.testing.assert_allclose(np.frombuffer(heard.readframes(1000), "<i2"), TONE // 2, atol=1)
        assert refusal(client.sample_text, dataset.name, "no/2.wav").startswith("422")


def test_options_are_given_at_upload_changed_later_and_kept_if_the_change_is_refused(client, store):
    table = io.BytesIO(FRAME.rename(columns={"text": "wording"}).to_csv(index=False).encode())
    assert "Did you mean 'text'" in refusal(
        client.upload_dataset, "d.csv", table, options={"texts": "wording"}
    )
    first = client.upload_dataset("d.csv", table, options={"text": "wording", "labels": ["topic", "mood"]})
    assert list(first.labels) == ["topic", "mood"]

    options = ReadOptions(text="wording", ignore=["topic"])
    changed = client.reread_dataset("d.csv", options)
    assert (list(changed.labels), changed.options) == (["mood"], {"text": "wording", "ignore": ["topic"]})
    assert refusal(client.reread_dataset, "d.csv", {"text": "missing"}).startswith("422")
    assert (client.dataset("d.csv"), inputs.get(store, "dataset", "d.csv").options) == (changed, options)
    assert refusal(client.reread_dataset, "shapes4", {}).startswith("409")


def test_embeddings_say_what_was_read_and_take_options(client, store):
    values = np.random.default_rng(0).normal(size=(6, 3))
    table = io.BytesIO(pd.DataFrame(values, columns=["e0", "e1", "age"]).to_csv(index=False).encode())
    entry = client.upload_embeddings("e.csv", table, options={"values": ["e*"]})
    assert (entry.dimensions, entry.facts["rows"]) == (2, "6")
    entry = client.reread_embeddings("e.csv", {"values": ["e*", "age"]})
    assert refusal(client.reread_embeddings, "e.csv", {"values": ["missing"]}).startswith("422")
    assert (entry.dimensions, client.embeddings()) == (3, [entry])
    assert inputs.get(store, "embeddings", "e.csv").options.values == ["e*", "age"]

    np.savez(layered := io.BytesIO(), layer1=values, layer2=values**2)
    assert (
        client.upload_embeddings("deep.npz", layered).layers
        == client.layers("deep.npz")
        == ["layer1", "layer2"]
    )
