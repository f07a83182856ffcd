"""A job reads what its names stood for when it was submitted, and its result shows that."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dcorlab.service.store import attempts, disk
from dcorlab_server.admission import Admission
from dcorlab_worker.host import WorkerHost
from tests.data.fixtures import encoded, pets, picture, zipped
from tests.service.stand_in import spec
from tests.service.test_deleting import dependants
from tests.service.test_input_routes import TABLE, WEIGHTS, refusal

TWICE = {"kind": "compare", "models": ["e", "e"]}
ON_PETS = {"kind": "compare", "dataset": "pets", "models": ["resnet18", "resnet50"]}


@pytest.fixture
def host_of(store, tmp_path):
    return lambda job_id: WorkerHost(attempts.Attempt(store, job_id, 1), tmp_path, None)


def test_rereading_and_renaming_change_nothing_for_queued_jobs(client, host_of):
    client.upload_embeddings("e", io.BytesIO(TABLE), "e.csv", options={"values": ["e0", "e1"]})
    before = client.submit(TWICE)
    client.reread_embeddings("e", {"values": ["e0"]})
    after = client.submit(TWICE)
    client.delete_embeddings("e", force=True)
    client.restore(client.deleted()[0].id, "earlier")
    client.upload_embeddings("e", io.BytesIO(TABLE.replace(b"1.5", b"9.5")), "e.csv")
    for job, values in ((before, ["e0", "e1"]), (after, ["e0"])):
        assert host_of(job.id).find_options("embeddings", "e").values == values
        assert host_of(job.id).find_embeddings("e").read_bytes() == TABLE
    client.delete_embeddings("e")
    assert dependants(client.delete_embeddings, "earlier") == [(before.id, "queued"), (after.id, "queued")]


def test_a_job_never_reads_a_later_upload_of_the_same_name(client, store, host_of):
    client.upload_dataset("pets", io.BytesIO(zipped(pets())))
    models = ["resnet18", "resnet50", "convnet4:random", "a/b"]
    job = client.submit({**ON_PETS, "models": models})
    with store.database.read() as connection:
        part = attempts.parts.of(connection, job.id)[0]
    assert host_of(part.id).find_dataset("pets") == host_of(job.id).find_dataset("pets") is not None
    client.delete_dataset("pets", force=True)
    client.upload_dataset("pets", io.BytesIO(zipped(pets())))
    with pytest.raises(ValueError, match="'pets', which was deleted"):
        host_of(part.id).find_dataset("pets")
    assert "'pets', which was deleted" in refusal(client.resume, client.cancel(job))

    job = client.submit({**ON_PETS, "kind": "information", "targets": "onehot"})
    client.upload_embeddings("onehot", io.BytesIO(TABLE), "e.csv")
    assert host_of(job.id).find_embeddings("onehot") is None


def test_an_old_result_shows_its_own_pictures_until_they_are_purged(client, finish):
    client.upload_dataset("pets", io.BytesIO(zipped(pets())))
    own = client.thumbnail("pets", "cat/0.png")
    finish(job := client.submit(ON_PETS), {"results.json": "{}"})
    client.delete_dataset("pets")
    client.upload_dataset("pets", io.BytesIO(zipped({path: encoded(picture(path * 2)) for path in pets()})))
    assert client.job_thumbnail(job, "cat/0.png") == own != client.thumbnail("pets", "cat/0.png")
    client.purge(client.deleted()[0].id)
    assert refusal(client.job_thumbnail, job, "cat/0.png").startswith("404")


@pytest.mark.parametrize("needed", ["upload", "trained model"])
def test_of_a_submission_and_a_deletion_at_one_moment_just_one_succeeds(client, finish, needed):
    start = threading.Barrier(2)

    def on_cue(call, argument):
        start.wait()
        call(argument)

    with ThreadPoolExecutor(2) as pool:
        for number in range(20):
            if needed == "upload":
                name, delete = f"w{number}", client.delete_weights
                client.upload_weights(name, io.BytesIO(WEIGHTS), "resnet18")
            else:
                finish(trained := client.submit(spec()), {"encoder.safetensors": "weights"})
                name, delete = trained.id, client.delete
            both = pool.submit(on_cue, client.submit, spec(model=name)), pool.submit(on_cue, delete, name)
            statuses = sorted(getattr(each.exception(), "status", 200) for each in both)
            assert statuses in ([200, 409], [200, 422])


@pytest.mark.parametrize("then", ["purged", "uploaded again"])
def test_an_input_that_goes_while_a_spec_is_checked_stops_the_submission(client, monkeypatch, then):
    admit = Admission.admit

    def overtaken(self, given):
        admitted = admit(self, given)
        client.delete_weights("tuned")
        if then == "purged":
            client.purge(client.deleted()[0].id)
        else:
            client.upload_weights("tuned", io.BytesIO(WEIGHTS), "resnet50")
        return admitted

    client.upload_weights("tuned", io.BytesIO(WEIGHTS), "resnet18")
    monkeypatch.setattr(Admission, "admit", overtaken)
    assert refusal(client.submit, spec(model="tuned")).startswith("409 'tuned' was deleted or replaced")
    assert client.jobs().total == 0


def test_nothing_that_a_job_needs_is_removed_for_good_unless_forced(client, store):
    client.upload_weights("tuned", io.BytesIO(WEIGHTS), "resnet18")
    job = client.submit(spec(model="tuned"))
    client.delete_weights("tuned", force=True)
    (deleted,) = client.deleted()
    assert dependants(client.purge, deleted.id) == [(job.id, "queued")]
    disk.prune(store, 0)
    assert client.deleted() == [deleted]
    client.purge(deleted.id, force=True)
    assert (client.deleted(), client.job(job).state) == ([], "cancelled")


def test_a_sweep_knows_how_many_runs_it_had(client):
    first, second, _ = client.group(client.submit(spec(seeds=[0, 1, 2])))
    client.delete(second)
    assert client.deleted()[0].group == first.group
    client.purge(second.id)
    assert [job.group_size for job in client.group(first)] == [3, 3]


def test_a_trained_model_with_no_name_is_known_by_what_was_trained(client, store, finish):
    trained = client.group(client.submit(spec(seeds=[0, 1])))[1]
    finish(trained, {"encoder.safetensors": "weights"})
    name = "convnet4 trained on shapes4 (baseline, seed 1)"
    assert [model.title for model in client.models().trained] == [name]
    job = client.submit({"kind": "dependence", "dataset": "shapes4", "models": [trained.id]})
    attempts.claim(store, job.id, "worker").fail(f"{trained.id} has no layer 'layer5'.")
    assert name in refusal(client.delete, trained)
    client.delete(trained, force=True)
    job = client.job(job)
    assert job.model_names == {trained.id: name}
    assert all(name in text for text in (job.title, job.error, refusal(client.resume, job)))
    assert client.deleted()[0].title == "train: shapes4-baseline · seed 1"


def test_the_id_of_a_components_job_stands_for_its_features(client, finish, host_of):
    client.upload_embeddings("e", io.BytesIO(TABLE), "e.csv")
    found = client.submit({"kind": "components", "models": ["e"]})
    finish(found, {"features/components/embedding.npz": "features"})
    assert [model.title for model in client.models().trained] == ["components of e"]
    host = host_of(client.submit({"kind": "compare", "models": ["e", found.id]}).id)
    assert (host.find_weights(found.id), host.find_embeddings(found.id).read_text()) == (None, "features")
