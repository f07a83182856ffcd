"""`dcorlab up` as a whole: stopped, restarted and out of disk."""

import signal
import subprocess

import pytest

from tests.faults.cluster import wait_gone
from tests.live import PATIENCE, Command, live_service, wait_until
from tests.service import stand_in


def submit_held(client, *tags, **fields):
    job = client.submit(stand_in.spec("hold", *tags, **fields))
    wait_until(lambda: client.job(job).message.startswith(f"Step {stand_in.HOLDS_AT} "), "the job to hold")
    return job


def test_ctrl_c_and_kill_stop_everything_and_leave_the_job_queued(tmp_path):
    env = stand_in.environment(tmp_path) | {"DCORLAB_MAX_ATTEMPTS": 1}
    job = None
    for attempt, stop in enumerate((signal.SIGINT, signal.SIGKILL), start=1):
        with live_service(tmp_path, env=env, dashboard=False) as service:
            job = job or submit_held(service.client, "loader")
            wait_until(
                lambda job=job, n=attempt: service.client.job(job).message == f"Step 12 of attempt {n}"
            )
            family = service.command.process.children(recursive=True)
            assert len(family) == 4  # the server, the worker, the job and its loader
            service.command.process.send_signal(stop)
            assert service.command.process.wait(PATIENCE) == (0 if stop == signal.SIGINT else -stop)
            wait_gone(family)
            assert "Traceback" not in service.command.output

    stand_in.gate(tmp_path, job.id).touch()
    with live_service(tmp_path, env=env, dashboard=False) as service:
        job = service.client.wait(job, timeout=PATIENCE)
        assert (job.state, job.attempt, job.summary["resumed_after"]) == ("succeeded", 3, 10)
        assert sum("The worker was stopped" in line.text for line in service.client.logs(job)) == 2


def test_up_keeps_its_home_and_port_and_restarts_what_dies(tmp_path):
    env = stand_in.environment(tmp_path) | {"DCORLAB_LEASE_SECONDS": 5}
    with live_service(tmp_path, env=env, dashboard=False) as service:
        same_home = Command("up", "--port=0", home=tmp_path)
        same_port = Command("up", f"--port={service.url.rpartition(':')[2]}", home=tmp_path / "other")
        for command, words in ((same_home, "already running"), (same_port, "Choose another with --port")):
            assert command.process.wait(PATIENCE) == 1
            assert words in command.output

        job = submit_held(service.client)
        parts = service.command.process.children()
        for part in parts:
            part.kill()
        wait_gone(parts)
        stand_in.gate(tmp_path, job.id, attempt=2).touch()
        assert service.client.wait(job, timeout=PATIENCE).summary["resumed_after"] == 10


def test_no_rank_outlives_its_worker_and_any_rank_can_fail_the_job(tmp_path):
    env = stand_in.environment(tmp_path) | {"DCORLAB_LEASE_SECONDS": 5}
    with live_service(tmp_path, env=env, dashboard=False) as service:
        job = submit_held(service.client, "loader", processes=2)
        (worker,) = service.started("dcorlab_worker")
        wait_until(lambda: len(worker.children(recursive=True)) == 5, "torchrun, two ranks and their loaders")
        family = worker.children(recursive=True)
        worker.kill()
        wait_gone(family)
        service.client.cancel(job)

        # A rank's death earns another attempt, though the other rank raises; a rank's refusal does not.
        job = service.client.submit(
            stand_in.spec("hold", "second rank dies", "second rank refuses", processes=2)
        )
        job = service.client.wait(job, timeout=PATIENCE)
        assert (job.state, job.attempt, job.error) == ("failed", 2, "Rank 1 cannot read its images.")


@pytest.fixture
def small_disk(tmp_path):
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path], capture_output=True)
    if mount.returncode:
        pytest.skip("needs the right to mount a small tmpfs")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


def test_the_disk_that_holds_the_database_fills_up(small_disk):
    with live_service(small_disk, env=stand_in.environment(small_disk), dashboard=False) as service:
        client = service.client
        job = client.wait(client.submit(stand_in.spec("fill the disk")), timeout=PATIENCE)
        assert (job.state, job.attempt) == ("failed", 1)
        assert job.error.startswith("The disk is full.")
        stand_in.gate(small_disk, job.id).touch()
        assert client.wait(client.resume(job), timeout=PATIENCE).summary["resumed_after"] == 10
        assert client.metrics(job).curves["loss"].steps == list(range(1, stand_in.STEPS + 1))
