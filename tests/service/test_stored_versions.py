"""What earlier releases stored, this one opens and goes on with."""

import shutil
from pathlib import Path

import pytest

from dcorlab.client import ApiError
from dcorlab.service.store import attempts
from dcorlab.specs.kinds import parse_spec
from dcorlab_worker.host import WorkerHost
from dcorlab_worker.reporter import Reporter

VERSIONS = sorted(database.parent for database in (Path(__file__).parent / "stored").glob("*/dcorlab.db"))


@pytest.mark.slow
@pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_version_opens_and_its_jobs_go_on(stored, make_store, serve, tmp_path):
    from dcorlab.jobs.execute import execute

    shutil.copytree(stored, tmp_path / "home")
    store = make_store(lease_seconds=3600)  # no supervisor renews the leases here

    def run_here(job):
        attempt = attempts.claim(store, job.id, "worker")
        (scratch := tmp_path / job.id).mkdir()
        reporter = Reporter(attempt)
        summary = execute(parse_spec(attempt.spec()), WorkerHost(attempt, scratch, reporter))
        reporter.send()
        return summary

    with serve(store) as client:
        jobs = {job.name: job for job in client.jobs().jobs}
        assert {name: job.state for name, job in jobs.items()} == {
            "compared": "succeeded",
            "failed": "failed",
            "trained": "succeeded",
            "interrupted": "cancelled",
            "waiting": "queued",
        }
        assert [job.name for job in client.jobs(tag="kept").jobs] == ["compared"]
        assert "layer1" in client.logs(jobs["failed"])[-1].text
        for job in jobs.values():
            client.validate(job.spec)
        assert client.results(jobs["trained"])

        # The same uploads give the same figure as they did.
        ((then,),) = client.results(jobs["compared"])["similarity"].values
        assert run_here(client.submit(jobs["compared"].spec))["mean_similarity"] == pytest.approx(then)

        models = [jobs["trained"].id] * 2
        itself = run_here(client.submit({"kind": "compare", "dataset": "few", "models": models}))
        assert itself["max_similarity"] == pytest.approx(1, abs=1e-4)

        before = client.metrics(jobs["interrupted"]).curves
        # Stamped, so that a run from the start would show.
        stamp = attempts.claim(store, client.resume(jobs["interrupted"]).id, "worker")
        stamp.report(points={("stamp", 0): 1.0})
        stamp.release()
        assert "knn" in run_here(jobs["interrupted"])
        after = client.metrics(jobs["interrupted"]).curves
        assert "stamp" in after
        assert all(after[name].steps[-1] > curve.steps[-1] for name, curve in before.items())


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)
def test_what_stored_jobs_use_is_kept_from_deletion(stored, make_store, serve, tmp_path):
    shutil.copytree(stored, tmp_path / "home")
    with serve(make_store()) as client:
        jobs = client.jobs().jobs
        needing = {job.id for job in jobs if job.spec["dataset"] == "few" and job.state != "succeeded"}
        with pytest.raises(ApiError) as refusal:
            client.delete_dataset("few")
        assert {job.id for job in refusal.value.dependants} == needing != set()
        assert all(job.seconds > 0 for job in jobs if job.state == "succeeded")
