"""A job with parts, with the test playing the workers."""

import pytest

from dcorlab.service.store import artifacts, attempts, jobs, outbox, parts, trash
from dcorlab.service.store.errors import ConflictError
from dcorlab.specs.kinds import parse_spec
from dcorlab.specs.train import TrainSpec
from tests.service.stand_in import spec


@pytest.fixture
def family(store, monkeypatch):
    """A job, then its three parts."""
    monkeypatch.setattr(TrainSpec, "parts", lambda _: [parse_spec(spec(seed=seed)) for seed in range(3)])
    parent = jobs.submit(store, [parse_spec(spec("parent"))])
    with store.database.read() as connection:
        return parent, *parts.of(connection, parent.id)


def due(store):
    return [row.id for row in outbox.due(store)]


def test_the_parent_shows_its_parts_progress_and_starts_when_all_have_ended(store, family, finish):
    parent, first, second, third = family
    assert (parent.state, due(store)) == ("queued", [first.id, second.id, third.id])
    assert [jobs.get(store, part.id).spec["seed"] for part in family[1:]] == [0, 1, 2]

    finish(third, {"features": "third"})
    attempts.claim(store, second.id, "worker").fail("No such model.")
    running = attempts.claim(store, first.id, "worker")
    running.report((0.25, "Extracting", None))
    assert (attempts.claim(store, parent.id, "worker"), due(store), running.parent) == (None, [], parent.id)
    (shown,) = jobs.search(store, jobs.JobFilter(state=["running"])).jobs
    assert (shown.id, shown.message) == (parent.id, "2 of 3 parts done, 1 failed, 1 running.")
    assert shown.progress == pytest.approx(0.8 * 2.25 / 3)
    assert jobs.search(store, jobs.JobFilter(state=["queued", "failed", "succeeded"])).total == 0
    assert {state: n for state, n in jobs.count_by_state(store).items() if n} == {"running": 1}

    running.crash("Killed.")
    assert due(store) == [first.id]
    finish(first, {"features": "first"})
    assert due(store) == [parent.id] == [outbox.oldest_ready(store, ["training.any"])]
    one, failure, three = artifacts.find_parts(store, parent.id)
    found = [(one / "features").read_text(), failure, (three / "features").read_text()]
    assert found == ["first", "No such model.", "third"]

    finish(parent, {"results.json": "{}"})
    artifacts.remove_leftovers(store, parent.id)
    assert list(store.files.sizes("jobs")) == [f"{parent.id}/1/artifacts/results.json"]
    assert jobs.get(store, parent.id).progress == 1


def test_cancel_resume_delete_and_purge_reach_the_parts(store, family, finish):
    parent, done, running, waiting = family
    finish(done, {"features": "kept"})
    attempt = attempts.claim(store, running.id, "worker")
    with pytest.raises(ConflictError, match="Cancel it first"):
        trash.delete_job(store, parent.id)
    for action in (jobs.cancel, jobs.resume, trash.delete_job):
        with pytest.raises(ConflictError, match=f"a part of job {parent.id}"):
            action(store, waiting.id)

    jobs.cancel(store, parent.id)
    with pytest.raises(attempts.FencedError):
        attempt.renew_lease()
    trash.delete_job(store, parent.id)
    assert (due(store), [each.id for each in trash.listing(store)]) == ([], [parent.id])

    trash.restore(store, parent.id)
    jobs.resume(store, parent.id)
    assert due(store) == [running.id, waiting.id]
    assert (artifacts.find_parts(store, parent.id)[0] / "features").read_text() == "kept"

    jobs.cancel(store, parent.id)
    trash.delete_job(store, parent.id)
    trash.purge(store, parent.id)
    with store.database.read() as connection:
        assert (parts.of(connection, parent.id), store.files.sizes("jobs")) == ([], {})
