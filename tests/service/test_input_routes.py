"""The routes and the client, over HTTP, with no worker."""

import io
import re
import shutil
import socket

import httpx
import numpy as np
import pytest
from PIL import Image
from pydantic import SecretStr
from safetensors.numpy import save

from dcorlab.base.errors import InputError
from dcorlab.client import ApiError
from dcorlab.data.catalogue import open_dataset
from dcorlab.service.store import Store, inputs, intake
from tests.data.fixtures import encoded, pets, picture, tarred, write, zipped
from tests.live import wait_until
from tests.service.test_s3 import s3  # noqa: F401

TABLE = b"id,label,e0,e1\na,x,1.5,2\nb,y,3,4.5\nc,x,5,6\nd,y,7,8\n"
WEIGHTS = save({"module.fc.weight": np.zeros((3, 5), dtype=np.float32)})


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "root", pets("pets/"))


@pytest.fixture
def store(make_store, root):
    return make_store(data_roots=[root])


def refusal(call, *arguments, **options):
    with pytest.raises(ApiError) as raised:
        call(*arguments, **options)
    return f"{raised.value.status} {raised.value}"


def purge_all(client):
    for deleted in client.deleted():
        client.purge(deleted.id)


def users_files(store):
    kept = [store.settings.home / name for name in ("artifacts", "scratch", "cache")]
    return [
        file
        for folder in kept
        for file in folder.rglob("*")
        if file.is_file() and "model-names" not in file.parts
    ]


def test_a_registered_folder_is_described_followed_and_never_deleted(client, root):
    made = client.register_dataset("my pets é", root / "pets")
    assert (made.images, made.layout, made.splits) == (6, "class folders", {"train": 4, "held_out": 2})
    assert made.labels["class"].model_dump() == {"classes": {"cat": 3, "dog": 3}, "unlabelled": 0}
    assert client.register_dataset("my pets é", "pets") == made

    write(root, {"pets/fox/a&b #1?.png": encoded(picture()), "pets/fox/bad.png": b""})
    changed = client.dataset("my pets é")
    assert (changed.images, changed.unreadable) == (7, 1)
    assert changed.fingerprint != made.fingerprint
    assert {entry.name: entry.images for entry in client.datasets()}["my pets é"] == 7
    assert [sample.id for sample in client.dataset_samples("my pets é", label="fox")] == ["fox/a&b #1?.png"]
    assert {s.labels["class"] for s in client.dataset_samples("my pets é", 3)} == {"cat", "dog", "fox"}
    assert Image.open(io.BytesIO(client.thumbnail("my pets é", "fox/a&b #1?.png", 48))).size == (48, 32)

    client.delete_dataset("my pets é")
    purge_all(client)
    assert refusal(client.dataset, "my pets é").startswith("404")
    assert len(list(root.rglob("*.png"))) == 8


def test_registrations_that_are_refused(client, root, tmp_path):
    outside = write(tmp_path / "root-2", pets())
    write(root, {"empty/.DS_Store": b"", "a.zip": b""} | pets("few/", each=1) | pets("linked/"))
    (root / "shortcut").symlink_to(outside)
    (root / "linked/more").symlink_to(outside)
    client.register_dataset("taken", "pets")
    for name, path, expected in [
        ("x", outside, "422 .* is outside the data roots"),
        ("x", "../root-2", "422 .* is outside the data roots"),
        ("x", "../missing", "422 .* is outside the data roots"),
        ("x", "shortcut", "422 .* is outside the data roots"),
        ("x", "linked", "422 'more' is a link that leads outside"),
        ("x", "pest", "422 There is no folder 'pest'. Did you mean 'pets'"),
        ("x", "a" * 500, "422 Cannot open|422 There is no folder"),
        ("x", "a.zip", "422 .* is a file"),
        ("x", "empty", "422 .* has no images"),
        ("x", "few", "422 .* at least 4"),
        ("a/b", "pets", "422 'a/b' cannot be a name"),
        ("shapes4", "pets", "409 .* built-in"),
        ("taken", "few", "409 A dataset is already called 'taken'"),
    ]:
        assert re.match(expected, refusal(client.register_dataset, name, path))
    assert [entry.name for entry in client.datasets() if entry.source != "built-in"] == ["taken"]
    assert refusal(client.dataset, "takn") == "404 Unknown dataset 'takn'. Did you mean 'taken'?"


def test_a_link_made_after_registering_is_refused_too(client, store, root, tmp_path):
    client.register_dataset("pets", "pets")
    (root / "pets/cat/0.png").unlink()
    (root / "pets/cat/0.png").symlink_to(write(tmp_path, ["private.png"]) / "private.png")
    assert "leads outside" in refusal(client.thumbnail, "pets", "cat/0.png")
    assert refusal(client.thumbnail, "pets", "../../private.png").startswith(("404", "422"))
    with pytest.raises(InputError, match="leads outside"):
        inputs.checked_folder(store, inputs.get(store, "dataset", "pets"))


def test_built_in_sets(client):
    assert client.dataset("shapes4").labels.keys() == {"shape", "texture", "color", "count"}
    sample = client.dataset_samples("shapes4", 1, column="color")[0]
    assert Image.open(io.BytesIO(client.thumbnail("shapes4", sample.id))).size == (160, 160)
    assert (client.dataset("cifar10").images, client.dataset_samples("cifar10")) == (None, [])
    assert refusal(client.delete_dataset, "shapes4").startswith("409")


def test_an_upload_equals_its_folder_outlives_the_cache_and_is_deleted_whole(client, store, root):
    archive, progress = zipped(pets("Pets/")), []
    uploaded = client.upload_dataset("sent", io.BytesIO(archive), lambda *step: progress.append(step))
    assert progress[-1] == (len(archive), len(archive))
    assert uploaded.fingerprint == open_dataset("pets", root / "pets", root.parent / "cache").fingerprint

    shutil.rmtree(store.settings.cache_dir / "unpacked")
    assert client.thumbnail("sent", "dog/2.png").startswith(b"\xff\xd8")
    client.delete_dataset("sent")
    purge_all(client)
    assert users_files(store) == []


def test_refused_uploads_leave_nothing(client, store, monkeypatch):
    def dataset(content):
        return refusal(client.upload_dataset, "x", io.BytesIO(content))

    assert dataset(b"") == "422 The upload is empty."
    assert "at least 4" in dataset(tarred(pets(each=1)))
    assert "points outside" in dataset(zipped(pets() | {"../x.png": b""}))
    assert "not a plain number" in refusal(
        client.upload_embeddings, "x.csv", io.BytesIO(TABLE.replace(b"6", b"?"))
    )
    assert "never loaded" in refusal(client.upload_weights, "x", io.BytesIO(b"PK\3\4" * 9), "resnet18")
    for limit in ("UPLOAD_BYTES", "UNPACKED_BYTES", "FILES", "PIXELS"):
        with monkeypatch.context() as patch:
            patch.setenv(f"DCORLAB_MAX_{limit}", "5")
            assert client.limits()[limit.lower()] == 5
            assert re.match(f"413 .*DCORLAB_MAX_{limit}", dataset(zipped(pets())))
    assert users_files(store) == []
    assert inputs.names(store, "dataset") == []


def test_a_body_of_unstated_length_is_cut_off_at_the_limit(client, store, monkeypatch):
    monkeypatch.setenv("DCORLAB_MAX_UPLOAD_BYTES", "1MiB")
    blocks = (bytes(2**18) for _ in range(5))
    assert httpx.put(f"{client.url}/api/v1/datasets/x", content=blocks, trust_env=False).status_code == 413
    assert users_files(store) == []


def test_an_upload_goes_to_disk_as_it_comes_and_is_dropped_if_broken_off(client, store):
    url = httpx.URL(client.url)
    with socket.create_connection((url.host, url.port)) as connection:
        head = f"PUT /api/v1/datasets/x HTTP/1.1\r\nHost: {url.host}\r\nContent-Length: {2**30}\r\n\r\n"
        connection.sendall(head.encode() + bytes(2**22))
        wait_until(
            lambda: any(file.stat().st_size >= 2**21 for file in users_files(store)), "the first blocks"
        )
    wait_until(lambda: not any(store.settings.scratch_dir.iterdir()), "the upload's removal")
    assert inputs.names(store, "dataset") == []


def test_embeddings_and_weights_share_the_names_of_models(client, store):
    table = client.upload_embeddings("mine", io.BytesIO(TABLE), "Table.CSV")
    assert (table.rows, table.dimensions, table.has_ids, table.label_columns) == (4, 2, True, ["label"])
    tuned = client.upload_weights("tuned", io.BytesIO(WEIGHTS), "resnet18")
    assert (client.embeddings(), client.weights(), tuned.parameters) == ([table], [tuned], 15)

    assert refusal(client.upload_weights, "mine", io.BytesIO(WEIGHTS), "resnet18").startswith("409")
    assert refusal(client.upload_weights, "resnet18", io.BytesIO(WEIGHTS), "resnet18").startswith("409")
    assert "Did you mean 'resnet18'" in refusal(client.upload_weights, "x", io.BytesIO(WEIGHTS), "resnet-18")
    assert "Use .npy" in refusal(client.upload_embeddings, "x", io.BytesIO(TABLE), "x.pkl")

    job = client.submit({"kind": "compare", "models": ["mine", "mine"]})
    assert refusal(client.delete_embeddings, "mine").startswith(f"409 Job {job.id} needs 'mine'")
    client.delete(job)
    client.delete_embeddings("mine")
    client.delete_weights("tuned")
    purge_all(client)
    assert users_files(store) == []


@pytest.mark.slow
def test_another_machine_gets_its_own_copies_from_s3(make_store, serve, tmp_path, database_url, s3):  # noqa: F811
    bucket = f"s3://lab/{tmp_path.name}"
    server = make_store(artifacts_url=bucket, database_url=database_url)
    with serve(server) as client:
        uploaded = client.upload_dataset("pets", io.BytesIO(tarred(pets())))
        client.upload_embeddings("e.csv", io.BytesIO(TABLE))
        client.upload_weights("w", io.BytesIO(WEIGHTS), "resnet18")

        database = SecretStr(server.database.engine.url.render_as_string(hide_password=False))
        worker = Store(
            server.settings.model_copy(update={"home": tmp_path / "elsewhere", "database_url": database})
        )
        folder = inputs.checked_folder(worker, inputs.get(worker, "dataset", "pets"))
        assert folder.is_relative_to(tmp_path / "elsewhere")
        assert open_dataset("pets", folder, worker.settings.cache_dir).fingerprint == uploaded.fingerprint
        table = inputs.fetch(worker, inputs.get(worker, "embeddings", "e.csv"))
        assert (table.suffix, table.read_bytes()) == (".csv", TABLE)
        assert inputs.fetch(worker, inputs.get(worker, "weights", "w")).read_bytes() == WEIGHTS
        worker.database.engine.dispose()

        client.delete_dataset("pets")
        purge_all(client)
        assert s3.list_objects_v2(Bucket="lab", Prefix=f"{tmp_path.name}/")["KeyCount"] == 2


def test_a_torch_tensor_is_converted_before_it_is_sent(client, store, tmp_path):
    import torch

    torch.save(values := torch.arange(12.0).reshape(4, 3).square().bfloat16(), file := tmp_path / "e.pt")
    assert refusal(client.upload_embeddings, "e", io.BytesIO(file.read_bytes()), "e.pt").startswith("422")
    client.upload_embeddings("e", file)
    stored = intake.open_embeddings(store, inputs.get(store, "embeddings", "e"))
    np.testing.assert_array_equal(stored.values[:], values.float())
