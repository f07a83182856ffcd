"""Whatever dies, an accepted job ends exactly once, resumes from its checkpoint, and keeps whole curves."""

import signal
import time
from pathlib import Path

import pytest

from dcorlab.client import ApiError
from dcorlab.service.store import jobs, outbox, parts
from dcorlab.service.store.queue import Queue
from dcorlab.specs.kinds import parse_spec
from dcorlab.specs.sweep import expand
from dcorlab.specs.train import TrainSpec
from tests.faults.cluster import LEASE_SECONDS, wait_gone
from tests.live import PATIENCE, is_running, wait_until
from tests.service import stand_in
from tests.service.backends import PASSWORD

scaled_only = pytest.mark.parametrize("shared_cluster", ["scaled"], indirect=True, scope="module")


def test_kill_the_job(cluster):
    job = cluster.submit_held("loader")
    process, loader = cluster.job_processes()
    process.kill()
    wait_gone([process, loader])
    cluster.finish(job, attempts=2)


def test_kill_the_worker(cluster):
    job = cluster.submit_held("loader")
    processes = cluster.job_processes()
    cluster.workers[0].process.kill()
    wait_gone(processes)
    cluster.start_worker()
    cluster.finish(job, attempts=2)
    wait_until(lambda: not list(cluster.store.settings.scratch_dir.glob("j*")), "scratch folders to go")


def test_kill_the_server(cluster):
    job, waiting = cluster.submit_held(), cluster.client.submit(stand_in.spec())
    cluster.server.process.kill()
    cluster.server.process.wait()
    cluster.let_go(job)
    cluster.start_server().wait_for_url()
    for each in (job, waiting):
        cluster.finish(each, attempts=1)


def test_kill_all_three(cluster):
    job, waiting = cluster.submit_held(), cluster.client.submit(stand_in.spec())
    processes = [*cluster.job_processes(), cluster.workers[0].process, cluster.server.process]
    cluster.freeze(processes)  # so that none sees another die
    for process in processes:
        process.kill()
    wait_gone(processes)
    cluster.start_worker()
    cluster.start_server().wait_for_url()
    cluster.finish(job, attempts=2)
    cluster.finish(waiting, attempts=1)


def test_a_worker_frozen_past_its_lease_wakes_and_harms_nothing(cluster):
    job = cluster.submit_held()
    sleeper, (stale,) = cluster.workers[0], cluster.job_processes()
    cluster.freeze([sleeper.process, stale])
    try:
        successor = cluster.start_worker()
        cluster.wait_held(job, attempt=2)
        # The job wakes first, so that it gets to try its writes before its supervisor ends it.
        cluster.let_go(job, attempt=1)
        stale.send_signal(signal.SIGCONT)
        wait_gone([stale])
    finally:
        sleeper.process.send_signal(signal.SIGCONT)
    sleeper.wait_for(f"{job.id}, attempt 1: cancelled or taken over")
    cluster.finish(job, attempts=2)

    successor.stop()
    cluster.finish(cluster.client.submit(stand_in.spec()), attempts=1)


def test_duplicate_messages(cluster):
    cluster.start_worker()
    job = cluster.submit_held()
    duplicates = [(job.id, "training.any")] * 20
    Queue(cluster.store.settings).publish(duplicates)
    cluster.finish(cluster.client.submit(stand_in.spec()), attempts=1)
    ended = cluster.finish(job, attempts=1)
    Queue(cluster.store.settings).publish(duplicates)
    cluster.finish(cluster.client.submit(stand_in.spec()), attempts=1)
    assert cluster.client.job(job) == ended


def test_a_job_whose_message_is_lost(cluster):
    cluster.server.process.kill()  # so that no message is ever sent
    cluster.server.process.wait()
    job = jobs.submit(cluster.store, expand(stand_in.spec()))
    wait_until(lambda: jobs.get(cluster.store, job.id).state == "succeeded")


def test_a_job_past_the_memory_limit_fails_with_advice_and_the_worker_goes_on(cluster):
    job = cluster.client.wait(cluster.client.submit(stand_in.spec("greedy")), timeout=PATIENCE)
    assert (job.state, job.attempt) == ("failed", 1)
    assert job.error.startswith("The job passed this worker's memory limit of 0.5 GB. Lower 'batch_size'")
    assert cluster.job_processes() == []
    cluster.let_go(job)
    cluster.finish(cluster.client.resume(job), attempts=2)


def test_parts_spread_over_workers_and_outlast_the_death_of_one_and_of_the_server(cluster, monkeypatch):
    tags = ("hold", "hold", "refuse")
    monkeypatch.setattr(TrainSpec, "parts", lambda _: [parse_spec(stand_in.spec(tag)) for tag in tags])
    cluster.start_worker()
    job = jobs.submit(cluster.store, expand(stand_in.spec()))
    with cluster.store.database.read() as connection:
        *held, refusing = [part.id for part in parts.of(connection, job.id)]
    for part in held:
        cluster.wait_held(part, attempt=1)
    # Parts start in any order, so the third is either waiting for a worker or over already.
    ended = {"queued": "0 of 3 parts done", "failed": "1 of 3 parts done, 1 failed"}
    assert cluster.client.job(job).message == f"{ended[cluster.client.job(refusing).state]}, 2 running."
    wait_until(lambda: [each.job_id for each in cluster.client.workers()].count(job.id) == 2)

    victims = [cluster.workers[0].process, cluster.server.process, *cluster.job_processes()]
    for victim in victims[:2]:
        victim.kill()
    wait_gone(victims)
    cluster.start_server().wait_for_url()
    for part in held:
        stand_in.gate(cluster.home, part).touch()
    *succeeded, failed = cluster.finish(job, attempts=1).summary["parts"]
    assert (succeeded, "no layer 'layer5'" in failed) == ([True, True], True)
    assert sorted(cluster.client.job(part).attempt for part in held) == [1, 2]


def test_cancel_ends_the_processes_and_resume_goes_on(cluster):
    job = cluster.submit_held("loader")
    processes = cluster.job_processes()
    assert cluster.client.cancel(job).state == "cancelled"
    wait_gone(processes)
    cluster.client.resume(job)
    cluster.finish(job, attempts=2)


def test_a_job_that_always_crashes_fails_and_the_worker_goes_on(cluster):
    job = cluster.client.wait(cluster.client.submit(stand_in.spec("segfault")), timeout=PATIENCE)
    assert (job.state, job.attempt) == ("failed", 3)
    assert "Segmentation fault" in job.error
    assert "3 attempts" in job.error
    cluster.let_go(job)
    cluster.finish(cluster.client.resume(job), attempts=4)


def test_errors_fail_the_job_at_once_with_no_traceback_or_secret(cluster):
    refused, broken = (cluster.client.submit(stand_in.spec(tag)) for tag in ("refuse", "bug"))
    refused, broken = (cluster.client.wait(job, timeout=PATIENCE) for job in (refused, broken))
    assert (refused.state, refused.attempt, broken.state, broken.attempt) == ("failed", 1, "failed", 1)
    assert refused.error == "resnet18 has no layer 'layer5'. Did you mean 'layer4'?"
    assert broken.error.startswith("Unexpected RuntimeError: no luck")
    shown = broken.error + "".join(line.text for line in cluster.client.logs(broken))
    assert "About to fail" in shown
    assert "Traceback" not in shown
    for_the_operator = (cluster.store.settings.logs_dir / f"{broken.id}.log").read_text()
    assert "Traceback" in for_the_operator
    assert PASSWORD not in shown + for_the_operator


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_fails_the_job_and_keeps_its_checkpoint(cluster):
    job = cluster.client.wait(cluster.client.submit(stand_in.spec("full device")), timeout=PATIENCE)
    assert (job.state, job.attempt) == ("failed", 1)
    assert job.error.startswith("The disk is full.")
    assert cluster.client.artifact(job, "checkpoints/state") == str(stand_in.LAST_CHECKPOINT).encode()
    cluster.let_go(job)
    cluster.finish(cluster.client.resume(job), attempts=2)


def test_an_analysis_does_not_wait_behind_training(cluster):
    cluster.start_worker("--only=analysis")
    training, waiting = cluster.submit_held(), cluster.client.submit(stand_in.spec())
    analysis = cluster.client.submit({"kind": "dependence", "dataset": "shapes4", "models": ["resnet18"]})
    cluster.finish(analysis, attempts=1)
    assert cluster.client.job(training).state == "running"
    assert cluster.client.job(waiting).waiting == "Every worker that fits is busy."


@scaled_only
def test_a_job_outlasts_the_visibility_timeout(cluster):
    job = cluster.submit_held()
    messages = wait_until(lambda: set(cluster.redis.client.hkeys("unacked")))
    time.sleep(cluster.store.settings.visibility_timeout_seconds)
    cluster.redis.client.delete("unacked_mutex")  # which spaces out the checks by five minutes
    cluster.start_worker()  # redelivers overdue messages as it starts
    wait_until(lambda: not messages & set(cluster.redis.client.hkeys("unacked")), "the redelivery")
    cluster.finish(cluster.client.submit(stand_in.spec()), attempts=1)
    cluster.finish(job, attempts=1)


@scaled_only
@pytest.mark.parametrize("outage", ["emptied", "frozen"])
@pytest.mark.parametrize("step", ["submission", "waiting", "running", "ending"])
def test_an_outage_of_redis_at_each_step_of_a_job(cluster, outage, step):
    redis, client = cluster.redis, cluster.client
    first = cluster.submit_held() if step != "submission" else None
    if step == "waiting":
        job = client.submit(stand_in.spec())
        wait_until(lambda: not outbox.due(cluster.store), "its message to be sent")
    redis.close() if outage == "emptied" else redis.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(ApiError, match="broker"):
            client.health()
        if first and step != "running":
            cluster.finish(first, attempts=1)
        if step in ("submission", "waiting"):
            cluster.finish(job if first else client.submit(stand_in.spec()), attempts=1)
    finally:
        redis.start() if outage == "emptied" else redis.process.send_signal(signal.SIGCONT)
    if step == "running":
        cluster.finish(first, attempts=1)

    # The worker takes messages again, and does not merely get by without them.
    Queue(cluster.store.settings).publish([("j0aaaaaaaaaa", "training.any")] * 2)
    wait_until(lambda: not redis.client.llen("training.any"), "the worker to take messages")
    assert is_running(cluster.workers[0].process)


@scaled_only
def test_postgresql_is_down_for_longer_than_a_lease(cluster):
    going_on = cluster.submit_held()
    cluster.start_worker()
    holding = cluster.submit_held()
    cluster.postgres.stop()
    try:
        cluster.let_go(going_on)
        for request in (cluster.client.health, cluster.client.jobs):
            with pytest.raises(ApiError, match="database") as refusal:
                request()
            assert refusal.value.status == 503
        time.sleep(LEASE_SECONDS + 1)
    finally:
        cluster.postgres.start()
    wait_until(cluster.is_ready)
    cluster.finish(going_on, attempts=1)
    cluster.finish(cluster.client.submit(stand_in.spec()), attempts=1)
    cluster.finish(holding, attempts=1)
