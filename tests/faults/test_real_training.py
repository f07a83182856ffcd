"""Real training through a real worker, where the stand-in would prove too little."""

import io
from importlib.metadata import version

import pytest

from dcorlab.data.images.shapes4 import shapes4
from tests.live import PATIENCE, live_service, wait_until
from tests.service.test_input_routes import WEIGHTS

SPEC = {
    "kind": "train",
    "preset": "shapes4-adversarial",
    "dataset": "few",
    "image_size": 16,
    "epochs": 15,
    "batch_size": 16,
    "checkpoint_seconds": 0,
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder, images = tmp_path_factory.mktemp("few"), shapes4("shapes4")
    for index in range(80):
        (place := folder / f"class {index % 2}").mkdir(exist_ok=True)
        images.image(index).save(place / f"{index}.png")
    home, env = tmp_path_factory.mktemp("home"), {"CUDA_VISIBLE_DEVICES": ""}
    with live_service(home, data_roots=[folder], env=env, dashboard=False) as service:
        service.client.register_dataset("few", str(folder))
        assert "resnet18.a1_in1k" in service.client.models().pretrained
        yield service


@pytest.fixture(scope="module")
def undisturbed(service):
    job = service.client.wait(service.client.submit(SPEC), timeout=2 * PATIENCE)
    assert (job.state, job.attempt) == ("succeeded", 1)
    return job


def test_a_job_killed_halfway_ends_as_if_undisturbed(service, undisturbed):
    client = service.client
    killed = client.submit(SPEC)
    wait_until(lambda: client.artifacts(killed), "a checkpoint")
    service.started("dcorlab_worker.child")[0].kill()

    killed = client.wait(killed, timeout=2 * PATIENCE)
    assert (killed.state, killed.attempt) == ("succeeded", 2)
    assert any("Resum" in line.text for line in client.logs(killed))
    assert (killed.summary, killed.provenance) == (undisturbed.summary, undisturbed.provenance)
    assert client.metrics(killed).curves == client.metrics(undisturbed).curves != {}


def test_two_processes_report_as_one(service, undisturbed):
    client = service.client
    job = client.wait(client.submit({**SPEC, "processes": 2}), timeout=2 * PATIENCE)
    assert (job.state, job.attempt, job.provenance["processes"]) == ("succeeded", 1, 2), job.error
    assert client.results(job).keys() - {"warnings"} == client.results(undisturbed).keys() - {"warnings"}
    two, one = (
        {name: curve.steps for name, curve in client.metrics(each).curves.items()}
        for each in (job, undisturbed)
    )
    assert two == one


def test_a_failed_job_says_what_it_ran_on(service):
    client = service.client
    client.upload_weights("wrong", io.BytesIO(WEIGHTS), "resnet18")
    job = client.wait(client.submit({**SPEC, "model": "wrong", "seed": 7}), timeout=PATIENCE)
    assert job.state == "failed"
    assert "resnet18" in job.error
    assert (job.provenance["device"], job.provenance["seed"]) == ("cpu", 7)
    assert job.provenance["versions"]["torch"] == version("torch")
    assert job.provenance["dataset_fingerprint"] == client.dataset("few").fingerprint
