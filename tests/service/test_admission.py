"""What the data cannot serve is refused when the job is submitted."""

import io

import numpy as np
import pytest

from dcorlab.client import ApiError
from tests.data.fixtures import encoded, pets, picture, write
from tests.service.stand_in import spec
from tests.service.test_input_routes import TABLE, WEIGHTS

MODELS = ["resnet18", "resnet50"]
SENTENCES = "text,label\n" + "".join(f"Sentence {row} is short.,{'ab'[row % 2]}\n" for row in range(8))


@pytest.fixture
def root(tmp_path):
    unlabelled = {f"loose/{number}.png": encoded(picture(str(number))) for number in range(10)}
    return write(tmp_path / "root", pets("pets/") | unlabelled | {"sentences.csv": SENTENCES.encode()})


@pytest.fixture
def store(make_store, root):
    return make_store(data_roots=[root])


@pytest.fixture
def client(client):
    for name in ("pets", "loose", "sentences.csv"):
        client.register_dataset(name, name)
    for rows in (4, 6, 10):
        np.save(file := io.BytesIO(), np.random.default_rng(rows).normal(size=(rows, 3)))
        client.upload_embeddings(f"rows{rows}", file, "e.npy")
    client.upload_embeddings("labelled", io.BytesIO(TABLE), "e.csv")
    return client


def analysis(kind, dataset, models=MODELS, **fields):
    return {"kind": kind, "dataset": dataset, "models": models, **fields}


def test_specs_that_do_not_fit_their_data(client):
    disentangle = {"kind": "disentangle", "preset": "shapes4-disentangle"}
    for given, field, words in [
        (analysis("compare", None, ["rows4", "rows6"]), "models", "rows6 has 6 rows, but rows4 has 4"),
        (analysis("compare", None, ["rows6", "labelled"]), "models", "labelled has 4 rows, but rows6 has 6"),
        (analysis("neighbors", "pets", ["resnet18", "rows10"]), "models", "has 10 rows, but pets has 6"),
        (analysis("information", "loose"), "dataset", "loose has no labels"),
        (analysis("information", None, ["rows4", "rows4"]), "models", "rows4 has no labels"),
        (analysis("gradcam", "loose"), "dataset", "loose has no labels"),
        (analysis("finetune", "loose", batch_size=4), "dataset", "loose has no labels"),
        (spec(dataset="loose", label=None, batch_size=4), "dataset", "loose has no labels"),
        ({**disentangle, "attributes": ["shape", "colour"]}, "attributes", "Did you mean 'color'"),
        (analysis("compare", "pets", groups="patient"), "groups", "no column 'patient'"),
        (spec(dataset="pets", label=None, batch_size=[4, 8]), "batch_size", "pets has 4 training images"),
        (spec(samples=20, batch_size=32), "batch_size", "'samples' leaves 20 training images"),
        (analysis("compare", "sentences.csv"), "models", "holds text, and 'resnet18' is a model of images"),
        (analysis("gradcam", "sentences.csv"), "dataset", "needs images"),
    ]:
        with pytest.raises(ApiError) as refusal:
            client.submit(given)
        (error,) = refusal.value.errors
        assert (refusal.value.status, error.field, words in error.message) == (422, field, True), error
    assert client.jobs().total == 0


def test_specs_that_do(client):
    for given in [
        analysis("compare", "pets", ["resnet18", "rows6"]),
        analysis("compare", "sentences.csv", ["distilbert/distilbert-base-uncased", "gpt2"]),
        analysis("compare", "pets", [f"owner/model-{number}" for number in range(200)]),
        analysis("neighbors", "loose"),
        analysis("information", "loose", targets="rows10"),
        analysis("information", None, ["rows4", "labelled"]),
        spec(dataset="loose", label=None, task="simclr", augmentation="light", batch_size=4),
        spec(dataset="cifar10", label=None),
    ]:
        assert client.submit(given).state == "queued"


def test_a_folder_that_was_put_right_is_read_again(client, root):
    write(root, pets("pets/", each=10))
    assert client.submit(spec(dataset="pets", label=None, batch_size=16)).state == "queued"


@pytest.mark.slow
def test_a_models_layers_are_listed_by_another_process_once(client, monkeypatch):
    layers = client.layers("resnet18.a1_in1k")
    assert {"layer4", "embedding"} <= {layer.partition(".")[0] for layer in layers}
    assert (client.layers("rows4"), client.layers("resnet-18")) == (["embedding"], [])
    client.upload_weights("tuned", io.BytesIO(WEIGHTS), "resnet18.a1_in1k")
    monkeypatch.delattr("subprocess.run")
    assert client.layers("tuned") == client.layers("resnet18.a1_in1k") == layers


def test_a_refusal_names_the_rows_that_a_file_lacks(client):
    client.upload_embeddings("longer", io.BytesIO(TABLE + b"stray,x,9,1\n"), "e.csv")
    for models in (["longer", "labelled"], ["labelled", "longer"]):
        with pytest.raises(ApiError, match="stray"):
            client.submit(analysis("compare", None, models))
