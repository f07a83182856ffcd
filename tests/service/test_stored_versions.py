"""What earlier releases stored, this one opens and goes on with."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import dcorlab
from dcorlab.client import ApiError
from dcorlab.results import Report
from dcorlab.service.store import attempts
from dcorlab.specs.kinds import parse_spec
from dcorlab_worker.host import WorkerHost
from dcorlab_worker.reporter import Reporter
from tests.data.fixtures import write
from tests.jobs.test_folders import contents
from tests.service.stored.create import write_inputs

STORED = Path(__file__).parent / "stored"
VERSIONS = sorted(database.parent for database in STORED.glob("*/dcorlab.db"))
WITH_RUNS = [stored for stored in VERSIONS if (stored / "runs").exists()]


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


@pytest.mark.parametrize("stored", WITH_RUNS, ids=lambda folder: folder.name)
def test_a_stored_result_shows_its_own_dataset_and_no_later_one(stored, make_store, serve, tmp_path):
    shutil.copytree(stored, tmp_path / "home")
    with (
        closing(sqlite3.connect(shutil.copytree(stored, tmp_path / "purged") / "dcorlab.db")) as database,
        database,
    ):
        database.execute("DELETE FROM deleted_inputs")
    with serve(make_store()) as client:
        (job,) = (client.restore(each.id).id for each in client.deleted() if each.type == "job")
        own = client.thumbnail("few", sample := "class 0/0.png")
        assert client.job_thumbnail(job, sample) == own != client.thumbnail("reused", sample)
    with serve(make_store(database_url=f"sqlite:///{tmp_path}/purged/dcorlab.db")) as client:
        client.restore(job)
        with pytest.raises(ApiError, match="no dataset"):
            client.job_thumbnail(job, sample)


@pytest.mark.parametrize("stored", WITH_RUNS, ids=lambda folder: folder.name)
def test_stored_run_folders_load_and_can_be_run_into(stored, run_job, tmp_path, monkeypatch):
    runs = shutil.copytree(stored / "runs", tmp_path / "runs")
    write_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    then = Report.load(runs / "compared")
    assert "seeds" in Report.load(runs / "sweep").results
    spec = json.loads((runs / "compared/spec.json").read_text())
    assert run_job(spec, runs / "compared").summary["mean_similarity"] == pytest.approx(
        then.summary["mean_similarity"], abs=1e-5
    )

    mine = {
        "features/x.npy/mine.npz": b"mine",
        "models/mine.safetensors": b"mine",
        "001-seed=0/a.txt": b"mine",
    }
    other = {"kind": "compare", "models": ["x squared.npy"] * 2}
    fresh = contents(run_job(other).folder)
    for name in ("compared", "sweep"):
        out = write(shutil.copytree(stored / "runs" / name, tmp_path / name), mine)
        assert set(contents(run_job(other, out).folder)) == {*fresh, *mine}

    messages = []
    out = runs / "interrupted"
    dcorlab.run(out / "spec.json", out, cache=tmp_path, on_progress=lambda _, text: messages.append(text))
    assert not any("epoch 1 " in text for text in messages)
    assert (out / "encoder.safetensors").exists()
