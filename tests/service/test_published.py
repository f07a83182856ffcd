"""Hugging Face datasets are uploaded and registered like any other."""

import io
import shutil

import datasets
import pytest
from PIL import Image

from dcorlab.service.store import attempts
from dcorlab_worker.host import WorkerHost
from tests.data.fixtures import picture
from tests.data.test_published import COMMIT, NAMES, pictures

HUB = f"hf://me/animals@{COMMIT}"


@pytest.fixture
def store(make_store, tmp_path, monkeypatch):
    """With the Hub's dataset in the cache, where one that is named by its commit is found."""
    store = make_store(data_roots=[tmp_path / "root"])
    saved = datasets.DatasetDict(train=pictures("train"))
    saved.save_to_disk(store.settings.cache_dir / "datasets/hub/me--animals--" / COMMIT)
    monkeypatch.delattr(datasets, "load_dataset_builder")
    return store


def test_pictures_inside_a_table_are_shown_however_it_came(client, store, tmp_path):
    pictures("train").to_parquet(file := tmp_path / "root/train.parquet")
    sources = {"sent": (client.upload_dataset, file), "named": (client.register_dataset, file)}
    for name, (add, source) in (sources | {"hub": (client.register_dataset, HUB)}).items():
        assert list(add(name, source).labels["kind"].classes) == NAMES
        shutil.rmtree(store.settings.cache_dir / "extracted")
        first = min(sample.id for sample in client.dataset_samples(name))
        shown = Image.open(io.BytesIO(client.thumbnail(name, first)))
        assert shown.resize((1, 1)).getpixel((0, 0)) == pytest.approx(
            picture("train0").resize((1, 1)).getpixel((0, 0)), abs=8
        )


def test_a_spec_names_a_hub_dataset_with_its_options(client, store, tmp_path):
    name = f"{HUB}?labels=site"
    job = client.submit({"kind": "neighbors", "dataset": name, "models": ["resnet18"]})
    host = WorkerHost(attempts.claim(store, job.id, "worker"), tmp_path, None)
    assert (host.find_dataset(name), host.find_options("dataset", name).labels) == (None, ["site"])
