"""The job table's transitions and queries, on SQLite and on PostgreSQL."""

import math
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import func, select, update

from dcorlab.service.schemas import JobEdit, Machine
from dcorlab.service.store import artifacts, attempts, jobs, outbox, records, routing, tables, trash, workers
from dcorlab.service.store.attempts import FencedError
from dcorlab.service.store.database import Now
from dcorlab.service.store.errors import ConflictError, NotFoundError
from dcorlab.service.store.jobs import JobFilter
from dcorlab.service.store.queue import Queue
from dcorlab.specs.sweep import expand
from dcorlab_server.reconciler import Reconciler
from tests.service.stand_in import spec

MACHINE = Machine(host="here", pid=1, gpus=[], memory_total=2, memory_used=1, disk_free=1)


def submit(store, *tags, key=None, **fields):
    return jobs.submit(store, expand(spec(*tags, **fields)), key)


def start(store):
    return attempts.claim(store, submit(store).id, "worker")


def change(store, table, **values):
    with store.database.write() as connection:
        connection.execute(update(table).values(values))


def keep(attempt, tmp_path, content):
    (file := tmp_path / "checkpoint").write_text(content)
    attempt.adopt_checkpoint("state", attempt.store_checkpoint(file))


def test_of_many_claims_one_wins(store):
    job = submit(store)
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(lambda number: attempts.claim(store, job.id, f"worker {number}"), range(24)))
    assert [claim.number for claim in claims if claim] == [1]


def test_simultaneous_submissions_with_one_key_make_one_job(store):
    with ThreadPoolExecutor(8) as pool:
        ids = {job.id for job in pool.map(lambda _: submit(store, key="once", seeds=[1, 2]), range(16))}
    assert len(ids) == 1
    assert jobs.search(store, JobFilter()).total == 2
    with pytest.raises(ConflictError, match="another spec"):
        submit(store, key="once", seed=3)


def test_a_stale_attempt_changes_nothing(store, tmp_path):
    stale = start(store)
    jobs.cancel(store, stale.job_id)
    jobs.resume(store, stale.job_id)
    current = attempts.claim(store, stale.job_id, "another")
    current.report((0.5, "mine", None), {("loss", 1): 1.0})
    keep(current, tmp_path, "mine")
    before = jobs.get(store, stale.job_id), records.read_logs(store, stale.job_id, 0, 100)

    for write in (
        stale.renew_lease,
        stale.release,
        lambda: stale.report((0.9, "stale", 1), {("loss", 1): 2.0}, [("info", "stale")]),
        lambda: stale.discard_metrics_after(-1),
        lambda: keep(stale, tmp_path, "stale"),
        lambda: stale.succeed({}),
        lambda: stale.record_provenance({}),
        lambda: stale.fail("stale"),
        lambda: stale.crash("stale"),
    ):
        with pytest.raises(FencedError):
            write()

    assert (jobs.get(store, stale.job_id), records.read_logs(store, stale.job_id, 0, 100)) == before
    assert records.read_metrics(store, stale.job_id, [], -1, 10).curves["loss"].values == [1.0]
    artifacts.remove_leftovers(store, stale.job_id)
    (path,) = store.files.sizes("jobs")
    assert store.files.local(f"jobs/{path}").read_text() == "mine"


def test_a_job_ends_once(store):
    attempt = start(store)
    attempt.succeed({"answer": 42})
    with pytest.raises(FencedError):
        attempt.fail("too late")
    for action in (jobs.cancel, jobs.resume):
        with pytest.raises(ConflictError, match="succeeded"):
            action(store, attempt.job_id)
    assert attempts.claim(store, attempt.job_id, "worker") is None


def test_only_expired_leases_are_taken_back_and_only_so_often(store):
    job = submit(store)
    for expected in ("queued", "queued", "failed"):
        attempts.claim(store, job.id, "worker")
        assert attempts.expire_leases(store) == []
        change(store, tables.jobs, lease_until=Now() - 1)
        assert attempts.expire_leases(store) == [job.id]
        assert jobs.get(store, job.id).state == expected
    assert "3 attempts" in jobs.get(store, job.id).error

    jobs.resume(store, job.id)
    attempts.claim(store, job.id, "worker").crash("Once more.")
    assert jobs.get(store, job.id).state == "queued"


def test_stopping_a_worker_uses_up_no_attempts(store):
    job = submit(store)
    for _ in range(5):
        attempts.claim(store, job.id, "worker").release()
    assert jobs.get(store, job.id).state == "queued"


def test_the_reconciler_waits_a_lease_after_its_start_and_after_a_clock_jump(make_store, monkeypatch):
    store = make_store(lease_seconds=10)
    reconciler, attempt = Reconciler(store, Queue(store.settings)), start(store)
    change(store, tables.jobs, lease_until=0)

    def state_after(*times):
        for time in times:
            monkeypatch.setattr(store.database, "now", lambda time=time: time)
            reconciler.expire_leases()
        return jobs.get(store, attempt.job_id).state

    assert state_after(100, 104, 108) == "running"
    assert state_after(5000, 5004, 5008) == "running"  # the laptop slept
    assert state_after(5011) == "queued"


def test_a_job_gets_one_message_each_time_it_is_queued(store):
    job = submit(store)
    first = outbox.due(store)
    outbox.mark_published(store, first)
    assert ([row.id for row in first], outbox.due(store)) == ([job.id], [])

    attempts.claim(store, job.id, "worker").release()
    change(store, tables.jobs, queued_at=tables.jobs.c.queued_at + 1)
    outbox.mark_published(store, first)  # late
    assert [row.id for row in outbox.due(store)] == [job.id]


def test_ten_thousand_waiting_jobs_do_not_hold_up_a_new_one(store):
    template = submit(store, device="gpu")
    with store.database.write() as connection:
        row = connection.execute(select(tables.jobs)).one()._asdict() | {"spec": {}}
        del row["number"]
        connection.execute(tables.jobs.insert(), [row | {"id": f"j{n:011}"} for n in range(10_000)])
    change(store, tables.jobs, published_at=Now() - 10**6)
    workers.announce(store, "idle", routing.queues_served(routing.WORK, 1), MACHINE, None)

    new = submit(store)
    assert [row.id for row in outbox.due(store)] == [new.id]
    assert outbox.oldest_ready(store, routing.queues_served(routing.WORK, 0)) == new.id
    assert outbox.oldest_ready(store, routing.queues_served(routing.WORK, 1)) == template.id
    assert outbox.oldest_ready(store, routing.queues_served(["analysis"], 1)) is None


def test_the_embedded_broker_drops_what_it_has_delivered_and_nothing_else(make_store):
    settings = make_store().settings
    queue = Queue(settings)
    queue.publish([("taken", "analysis.any"), ("waiting", "training.any")])
    with queue.celery.connection_for_read() as connection:
        connection.default_channel.basic_get("analysis.any").ack()
    queue.drop_delivered()
    with closing(sqlite3.connect(settings.home / "broker.db")) as broker:
        ((payload,),) = broker.execute("SELECT payload FROM kombu_message")
    assert "waiting" in payload


def test_the_time_taken_counts_every_attempt_and_no_waiting(store):
    job = submit(store)
    assert job.seconds is None
    for seconds, end in ((100, "crash"), (20, "fail")):
        attempt = attempts.claim(store, job.id, "worker")
        change(store, tables.jobs, started_at=Now() - seconds, created_at=0)
        getattr(attempt, end)("Why.")
    jobs.resume(store, job.id)
    lost = attempts.claim(store, job.id, "worker")
    change(store, tables.jobs, started_at=Now() - 300)
    lost.renew_lease()
    change(store, tables.jobs, started_at=Now() - 10_000, lease_until=0)
    attempts.expire_leases(store)
    assert 420 <= jobs.get(store, job.id).seconds < 440


@pytest.mark.parametrize(
    ("fields", "work", "gpus", "reason"),
    [
        ({}, None, 0, "No worker is running"),
        ({}, ["analysis"], 0, "takes training jobs"),
        ({"device": "gpu"}, routing.WORK, 0, "asks for a GPU"),
        ({"device": "gpu", "processes": 4}, routing.WORK, 2, "needs 4 GPUs"),
        ({"processes": 2}, routing.WORK, 1, "needs several GPUs"),
        ({"processes": 2}, routing.WORK, 0, "pick it up"),
        ({"device": "cpu", "processes": 2}, routing.WORK, 1, "pick it up"),
        ({"device": "gpu", "processes": 2}, routing.WORK, 4, "pick it up"),
    ],
)
def test_a_queued_job_says_why_it_waits(make_store, fields, work, gpus, reason):
    store = make_store()
    if work:
        workers.announce(store, "worker", routing.queues_served(work, gpus), MACHINE, None)
    assert reason in submit(store, **fields).waiting


def test_a_silent_worker_is_shown_as_such_and_counts_for_nothing(store):
    workers.announce(store, "worker", routing.queues_served(routing.WORK, 0), MACHINE, "some job")
    job = submit(store)
    assert "busy" in job.waiting
    change(store, tables.workers, heartbeat_at=Now() - 60)
    assert [(worker.alive, worker.job_id) for worker in workers.describe(store)] == [(False, "some job")]
    assert "No worker" in jobs.get(store, job.id).waiting


def test_search_filters_and_pages(store):
    first = submit(store, "paper", name="Straße 100% done")
    second = submit(store, "paper-2", name="100 items_done", seeds=[1, 2, 3])
    jobs.cancel(store, first.id)

    def names(**filters):
        return [(job.name, job.spec["seed"]) for job in jobs.search(store, JobFilter(**filters)).jobs]

    only_first = [(first.name, 0)]
    for filters in ({"search": "done STRASSE"}, {"search": "100%"}, {"search": first.id}, {"tag": "paper"}):
        assert names(**filters) == only_first
    assert names(state=["cancelled", "failed"]) == only_first
    assert names(search="%_") == names(search="' OR 1=1 --") == names(kind=["compare"]) == []
    assert names(group=second.group, limit=2, offset=1) == [(second.name, 2), (second.name, 1)]
    assert jobs.search(store, JobFilter(search="shapes4", limit=1)).total == 4

    edited = jobs.edit(store, first.id, JobEdit(tags=["new", "new"]))
    assert (edited.name, edited.spec["tags"]) == (first.name, ["new", "new"])
    assert (names(tag="paper"), names(tag="new"), names(search="new")) == ([], only_first, only_first)
    assert jobs.all_tags(store) == ["new", "paper-2"]


def test_curves_are_thinned_evenly_and_read_incrementally(store):
    attempt = start(store)
    dense = {("dense", step): math.sin(step) for step in range(5000)}
    sparse = {("sparse", 2**40 + step): value for step, value in enumerate([1.0, math.nan, math.inf])}
    attempt.report(points=dense | sparse)

    def read(names=(), after=-1, points=100):
        return records.read_metrics(store, attempt.job_id, names, after, points).curves

    assert read()["sparse"].values == [1.0, None, None]
    assert read(points=2)["sparse"].steps == [2**40, 2**40 + 2]
    for points in (2, 3, 100, 1000):
        curve = read(points=points)["dense"]
        assert 0.8 * points <= len(curve.steps) <= points
        assert curve.steps == [*range(0, 4999, math.ceil(4999 / (points - 1))), 4999]
        assert curve.values == [math.sin(step) for step in curve.steps]
    assert {name: curve.steps for name, curve in read(["dense"], after=4997).items()} == {
        "dense": [4998, 4999]
    }

    attempt.discard_metrics_after(9)
    attempt.report(points={("dense", 9): 0.5})  # as when a commit got through but its answer did not
    assert {name: curve.steps for name, curve in read().items()} == {"dense": list(range(10))}


def test_any_text_can_be_logged(store):
    attempt = start(store)
    attempt.report((0.1, "caf\udce9", None), lines=[("info", "a\0b \udcff é")])
    assert records.read_logs(store, attempt.job_id, 0, 10)[-1].text == "a\\0b \\udcff é"


def test_a_new_checkpoint_replaces_the_old_and_purging_a_job_leaves_nothing(store, tmp_path):
    attempt = start(store)
    attempt.report(points={("loss", 0): 1.0})
    for content in ("one", "three"):
        keep(attempt, tmp_path, content)
    assert list(store.files.sizes("jobs").values()) == [5]
    with pytest.raises(ConflictError, match="Cancel it first"):
        trash.delete_job(store, attempt.job_id)

    jobs.cancel(store, attempt.job_id)
    trash.delete_job(store, attempt.job_id)
    with pytest.raises(NotFoundError):
        jobs.get(store, attempt.job_id)
    trash.purge(store, attempt.job_id)
    assert store.files.sizes("jobs") == {}
    with store.database.read() as connection:
        assert {
            connection.scalar(select(func.count()).select_from(t)) for t in tables.metadata.sorted_tables
        } == {0}
