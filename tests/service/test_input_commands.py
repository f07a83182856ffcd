import json
import re

import dcor
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from dcorlab.base.errors import InputError
from dcorlab.cli import app
from dcorlab.data.embeddings import read_embeddings
from dcorlab.specs.base import COMPONENTS
from tests.data.fixtures import pets, write
from tests.live import live_service

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 3))
Y = np.hstack([X[:, :2] ** 2, RANDOM.normal(size=(40, 2))]) + X[:, :1]
EXPECTED = dcor.u_distance_correlation_sqr(X, Y)


def dcorlab(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def files(tmp_path, monkeypatch):
    """X and Y with ids, in different formats and different orders."""
    monkeypatch.setenv("DCORLAB_HOME", str(tmp_path / "home"))
    ids = [f"s{row}" for row in range(len(X))]
    np.savez(tmp_path / "x.npz", embeddings=X, ids=ids, label=X[:, 0] > 0)
    pd.DataFrame(Y).assign(id=ids).sample(frac=1, random_state=0).to_csv(tmp_path / "y.csv", index=False)
    return tmp_path / "x.npz", tmp_path / "y.csv"


def test_compare_two_files(files, tmp_path):
    printed = dcorlab("compare", *files, "--csv", tmp_path / "out.csv")
    assert re.search(rf": {EXPECTED:.4f} \(95% interval .*\), p = ", printed)
    assert pd.read_csv(tmp_path / "out.csv", index_col=0).iloc[0, 0] == pytest.approx(EXPECTED, abs=1e-6)


def test_compare_takes_the_folder_of_a_components_run(files, tmp_path):
    (saved := tmp_path / "run" / COMPONENTS).parent.mkdir(parents=True)
    saved.write_bytes(files[0].read_bytes())
    found = json.loads(dcorlab("compare", tmp_path / "run", files[1], "--json"))
    assert found["similarity"]["values"] == [[pytest.approx(EXPECTED, abs=1e-6)]]


def test_compare_says_what_is_missing(files):
    with pytest.raises(InputError, match=r"no file 'resnet18'.*--data"):
        dcorlab("compare", files[0], "resnet18")


def test_compare_follows_its_folder_and_names_what_it_leaves_out(files, tmp_path):
    folder = write(tmp_path / "pets", pets() | {"cat/bad.png": b""})

    def compare():
        return json.loads(
            dcorlab("compare", "convnet4:random", "convnet4:random", "--data", folder, "--json")
        )

    first = compare()
    assert "Left out 1 unreadable image: 'cat/bad.png'" in first["warnings"]["text"]
    assert compare()["similarity"]["values"] == first["similarity"]["values"]
    write(folder, {"cat/0.png": pets()["dog/0.png"]})
    assert compare()["similarity"]["values"] != first["similarity"]["values"]


@pytest.mark.slow
def test_uploads_reach_a_real_worker(files, tmp_path, monkeypatch):
    import timm
    from safetensors.torch import save_file

    from dcorlab.nn import small_nets  # noqa: F401

    state = timm.create_model("convnet4", num_classes=3).state_dict()
    save_file({f"module.{key}": value for key, value in state.items()}, tmp_path / "tuned.safetensors")
    root = write(tmp_path / "root", pets("pets/"))
    ids = list(pets())
    pd.DataFrame(X[:6], columns=["e0", "e1", "e2"]).assign(file=ids)[::-1].to_parquet(tmp_path / "e.parquet")

    with live_service(tmp_path / "service", data_roots=[root], dashboard=False) as service:
        monkeypatch.setenv("DCORLAB_URL", service.url)
        assert "2 classes" in dcorlab("datasets", "register", root / "pets")
        dcorlab("datasets", "upload", root / "pets", "--name", "sent")
        dcorlab("embeddings", "upload", tmp_path / "e.parquet")
        dcorlab("weights", "upload", tmp_path / "tuned.safetensors", "--architecture", "convnet4")
        assert [entry["name"] for entry in json.loads(dcorlab("datasets", "list", "--json"))][:2] == [
            "pets",
            "sent",
        ]
        assert "convnet4" in dcorlab("weights", "list")

        spec = {"kind": "compare", "dataset": "sent", "models": ["tuned", "e"], "layers": [["embedding"], []]}
        job = service.client.wait(service.client.submit(spec))
        assert job.state == "succeeded", job.error
        assert job.provenance["dataset_fingerprint"] == service.client.dataset("pets").fingerprint
        dcorlab("jobs", "download", job.id, "--out", tmp_path / "job")
        dcorlab("jobs", "export", job.id, "--out", tmp_path / "job")

    features = read_embeddings(next((tmp_path / "job").rglob("tuned/embedding.npz")))
    assert list(features.ids) == ids
    expected = dcor.u_distance_correlation_sqr(features.values.astype(float), X[:6])
    assert pd.read_csv(tmp_path / "job/similarity.csv", index_col=0).iloc[0, 0] == pytest.approx(
        expected, abs=1e-4
    )
