"""Artifacts, checkpoints and uploads in S3, against moto's server on loopback."""

import io
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from moto.s3.models import S3Backend
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

from dcorlab.client import ApiError
from dcorlab.service.store import attempts, jobs
from dcorlab.service.store.files import Files
from dcorlab.service.store.settings import Settings
from dcorlab.specs.sweep import expand
from dcorlab_worker.host import WorkerHost
from dcorlab_worker.reporter import Reporter
from tests.live import PATIENCE, live_service, wait_until
from tests.service import stand_in
from tests.service.backends import free_port


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        patch.setenv("AWS_ENDPOINT_URL_S3", endpoint)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("AWS_MAX_ATTEMPTS", "1")
        client = boto3.client("s3", endpoint_url=endpoint)
        client.create_bucket(Bucket="lab")
        yield client
    server.stop()
    S3FileSystem.clear_instance_cache()  # its clients remember this server's port


@pytest.mark.parametrize("place", ["folder", "s3"])
@pytest.mark.slow
def test_files_behave_alike_in_a_folder_and_in_s3(s3, place, tmp_path):
    url = "s3://lab/files" if place == "s3" else str(tmp_path / "shared")
    files = Files(Settings(home=tmp_path / "home", artifacts_url=url))
    contents = {"a.txt": b"one", "deep/b [1]*.txt": b"three", "deep/b 1.txt": b"", "é?.txt": b"accent"}
    for key in ("jobs/1", "jobs/10"):
        for path, content in contents.items():
            (file := tmp_path / "source" / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        files.take(tmp_path / "source", key)
        assert not (tmp_path / "source").exists()

    assert files.sizes("jobs/1") == {path: len(content) for path, content in contents.items()}
    assert {path: (files.local("jobs/1") / path).read_bytes() for path in contents} == contents
    assert files.local("jobs/10/deep/b [1]*.txt").read_bytes() == b"three"
    assert (files.size("jobs/1/a.txt"), files.size("jobs/1/deep"), files.size("jobs/1/*")) == (3, None, None)

    files.delete("jobs/1/deep/b [1]*.txt")
    assert set(files.sizes("jobs/1/deep")) == {"b 1.txt"}
    for _ in range(2):
        files.delete("jobs/1")
    assert (files.sizes("jobs/1"), len(files.sizes("jobs/10"))) == ({}, len(contents))


@pytest.mark.slow
def test_a_job_resumes_from_a_checkpoint_in_s3(s3, tmp_path):
    def stored():
        return [
            each["Key"] for each in s3.list_objects_v2(Bucket="lab", Prefix="service/").get("Contents", [])
        ]

    env = stand_in.environment(tmp_path) | {"DCORLAB_ARTIFACTS_URL": "s3://lab/service"}
    with live_service(tmp_path, env=env, dashboard=False) as service:
        client = service.client
        job = client.wait(client.submit(stand_in.spec("refuse")), timeout=PATIENCE)
        assert client.artifact(job, "checkpoints/state") == b"10"
        stand_in.gate(tmp_path, job.id).touch()
        job = client.wait(client.resume(job), timeout=PATIENCE)
        assert (job.summary["resumed_after"], client.results(job)["note"].text) == (10, "attempt 2")
        wait_until(lambda: stored() == [f"service/jobs/{job.id}/2/artifacts/results.json"], "the clean-up")
        client.delete(job)
        client.purge(job.id)
        assert stored() == []
    assert not (tmp_path / "artifacts").exists()


@pytest.mark.slow
def test_a_delete_that_s3_refuses_is_reported_and_can_be_tried_again(s3, make_store, serve, monkeypatch):
    with serve(make_store(artifacts_url="s3://lab/refusing")) as client:
        client.upload_embeddings("e.csv", io.BytesIO(b"e0,e1\n1.5,2\n3,4.5\n5,6\n7,8\n"))
        client.delete_embeddings("e.csv")
        (deleted,) = client.deleted()
        with monkeypatch.context() as refusing:
            # As S3 answers for keys that a policy protects: 200, with a list of errors.
            refusing.setattr(
                S3Backend, "delete_objects", lambda self, bucket, keys, *_: ([], [keys[0]["Key"]])
            )
            with pytest.raises(ApiError, match="did not delete"):
                client.purge(deleted.id)
        with pytest.raises(ApiError, match="deleted for good"):
            client.restore(deleted.id)
        client.purge(deleted.id)
        assert (client.deleted(), s3.list_objects_v2(Bucket="lab", Prefix="refusing/")["KeyCount"]) == ([], 0)


@pytest.mark.slow
def test_a_checkpoint_waits_for_s3_to_come_back(s3, make_store, monkeypatch, tmp_path, caplog):
    # A second door to the same bucket, which opens only once the job has found it shut.
    later = ThreadedMotoServer("127.0.0.1", port=(port := free_port()), verbose=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{port}")
    S3FileSystem.clear_instance_cache()
    store = make_store(artifacts_url="s3://lab/outage")
    attempt = attempts.claim(store, jobs.submit(store, expand(stand_in.spec())).id, "worker")
    host = WorkerHost(attempt, tmp_path, Reporter(attempt))
    (file := tmp_path / "state").write_text("10")
    with ThreadPoolExecutor(1) as pool:
        keeping = pool.submit(host.keep_checkpoint, "state", file)
        wait_until(lambda: "Waiting" in caplog.text or keeping.done())
        later.start()
    try:
        keeping.result()
        assert host.find_checkpoint("state").read_text() == "10"
    finally:
        later.stop()
        S3FileSystem.clear_instance_cache()
