"""Deleting takes only what was chosen, strands no job, and can be undone until it is pruned."""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from dcorlab.client import ApiError
from dcorlab.service.store import attempts, disk, inputs, intake
from tests.data.fixtures import pets, write, zipped
from tests.service.stand_in import spec
from tests.service.test_input_routes import TABLE, WEIGHTS, refusal, users_files

PAIR = {"dataset": "shapes4", "models": ["resnet18", "resnet50"]}


@pytest.fixture
def store(make_store, database_url, tmp_path):
    return make_store(database_url=database_url, data_roots=[write(tmp_path / "root", pets("pets/"))])


def dependants(delete, name):
    with pytest.raises(ApiError) as raised:
        delete(name)
    assert raised.value.status == 409
    assert all(job.id in str(raised.value) for job in raised.value.dependants)
    return [(job.id, job.state) for job in raised.value.dependants]


def test_every_field_that_names_an_input_keeps_it(client, finish):
    client.upload_embeddings("table", io.BytesIO(TABLE), "table.csv")
    client.upload_weights("tuned", io.BytesIO(WEIGHTS), "resnet18")
    client.register_dataset("pets", "pets")
    finish(trained := client.submit(spec()), {"encoder.safetensors": "weights"})
    disentangle = {"kind": "disentangle", "preset": "shapes4-disentangle"}
    for delete, name, given in [
        (client.delete_dataset, "pets", {"kind": "compare", **PAIR, "dataset": "pets"}),
        (client.delete_embeddings, "table", {"kind": "compare", "models": ["table", "table"]}),
        (client.delete_embeddings, "table", {"kind": "information", **PAIR, "targets": "table"}),
        (client.delete_embeddings, "table", {"kind": "information", **PAIR, "other_targets": ["table"]}),
        (client.delete_weights, "tuned", spec(model="tuned")),
        (client.delete_weights, "tuned", {**disentangle, "perceptual_model": "tuned"}),
        (client.delete, trained.id, {"kind": "compare", **PAIR, "models": ["resnet18", trained.id]}),
        (client.delete, trained.id, {**disentangle, "perceptual_model": trained.id}),
    ]:
        job = client.submit(given)
        assert dependants(delete, name) == [(job.id, "queued")], given
        client.delete(job)

    client.submit(spec("table", name="table"))  # words that only look like it
    client.delete_embeddings("table")


def test_a_job_needs_its_inputs_until_it_has_succeeded(client, store, finish):
    client.upload_weights("tuned", io.BytesIO(WEIGHTS), "resnet18")
    group = client.group(client.submit(spec(model="tuned", seeds=list(range(5)))))
    attempts.claim(store, group[1].id, "worker")
    attempts.claim(store, group[2].id, "worker").fail("No luck.")
    client.cancel(group[3])
    finish(group[4], {"results.json": "{}"})
    states = ["queued", "running", "failed", "cancelled"]
    assert dependants(client.delete_weights, "tuned") == [(group[at].id, states[at]) for at in range(4)]

    client.delete_weights("tuned", force=True)
    assert refusal(client.resume, group[2]).startswith("409 The job needs 'tuned', which was deleted.")
    client.restore(client.deleted()[0].id)
    assert client.resume(group[2]).state == "queued"


def test_a_deleted_job_is_nowhere_and_comes_back_whole(client, store, finish):
    done, waiting = client.submit(spec("mine"), idempotency_key="k"), client.submit(spec())
    finish(done, {"encoder.safetensors": "weights"})
    before = client.job(done), client.logs(done)
    for job in (done, waiting):
        client.delete(job)
    assert (client.jobs().total, client.tags(), client.models().trained) == (0, [], [])
    assert attempts.claim(store, waiting.id, "worker") is None
    for call in (client.job, client.delete, client.artifacts, client.resume):
        assert refusal(call, done).startswith("404")
    assert "was deleted" in refusal(client.submit, spec(model=done.id))
    assert client.submit(spec("mine"), idempotency_key="k").id != done.id
    assert {(each.id, each.type, each.kind) for each in client.deleted()} == {
        (job.id, "job", "train") for job in (done, waiting)
    }

    for job in (done, waiting):
        client.restore(job.id)
    assert (client.job(done), client.logs(done)) == before
    assert client.artifact(done, "encoder.safetensors") == b"weights"
    assert client.resume(waiting).state == "queued"
    for call in (client.restore, client.purge):
        assert refusal(call, done.id).startswith("404")


def test_a_name_can_be_used_again_and_the_earlier_upload_restored_beside_it(client, store):
    client.upload_embeddings("e", io.BytesIO(TABLE), "e.csv")
    client.delete_embeddings("e")
    client.upload_weights("e", io.BytesIO(WEIGHTS), "resnet18")
    (deleted,) = client.deleted()
    assert refusal(client.restore, deleted.id).startswith("409 Uploaded weights are already called 'e'")
    assert "timm model" in refusal(client.restore, deleted.id, "resnet18")
    assert client.restore(deleted.id, "earlier").name == "earlier"
    assert inputs.fetch(store, inputs.get(store, "embeddings", "earlier")).read_bytes() == TABLE
    assert (client.deleted(), [entry.name for entry in client.weights()]) == ([], ["e"])


def test_a_double_click_deletes_one_thing_once(client):
    for name in "ab":
        client.upload_embeddings(name, io.BytesIO(TABLE), "e.csv")
    with ThreadPoolExecutor(4) as pool:
        clicks = [pool.submit(client.delete_embeddings, "a") for _ in range(4)]
    assert sorted(getattr(click.exception(), "status", 204) for click in clicks) == [204, 404, 404, 404]
    assert ([each.name for each in client.deleted()], [each.name for each in client.embeddings()]) == (
        ["a"],
        ["b"],
    )


def test_a_folder_that_has_moved_is_unregistered(client, tmp_path):
    client.register_dataset("pets", "pets")
    shutil.move(tmp_path / "root", tmp_path / "elsewhere")
    assert "is gone" in refusal(client.dataset, "pets")
    client.delete_dataset("pets")
    client.purge(client.deleted()[0].id)
    assert refusal(client.dataset, "pets").startswith("404")
    assert len(list((tmp_path / "elsewhere").rglob("*.png"))) == 6


def test_prune_purges_what_was_deleted_long_enough_ago(client, store, finish):
    client.upload_dataset("sent", io.BytesIO(zipped(pets())))
    finish(job := client.submit(spec()), {"results.json": "{}"})
    client.delete(job)
    client.delete_dataset("sent")
    assert disk.prune(store, 1) == 0
    assert disk.prune(store, 0, dry_run=True) > len(zipped(pets()))
    assert len(client.deleted()) == 2
    disk.prune(store, 0)
    assert (client.deleted(), users_files(store)) == ([], [])


def test_prune_removes_what_a_killed_server_left_of_uploads(client, store):
    home = store.settings.home
    client.upload_embeddings("whole", io.BytesIO(TABLE), "e.csv")
    whole = inputs.get(store, "embeddings", "whole").key.split("/")[1]
    # Killed while receiving, after storing the file, and after adding its row.
    left = ["scratch/upload-a/upload", "scratch/upload-b/lock", f"scratch/upload-{whole}/lock"]
    left += ["artifacts/uploads/b/dataset", "cache/unpacked/b/cat.png"]
    with intake.staging_folder(store) as staging:
        (staging / "upload").write_bytes(b"still coming")
        write(home, dict.fromkeys(left, b"part"))
        disk.prune(store, 7)
        assert (staging / "upload").exists()
    assert [path for path in left if (home / path).exists()] == []
    assert inputs.fetch(store, inputs.get(store, "embeddings", "whole")).read_bytes() == TABLE


def test_prune_spares_an_upload_that_is_being_read(client, store, monkeypatch):
    read = intake._read_dataset
    monkeypatch.setattr(intake, "_read_dataset", lambda *given: (disk.prune(store, 0), read(*given))[1])
    assert client.upload_dataset("sent", io.BytesIO(zipped(pets()))).images == 6
