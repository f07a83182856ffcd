"""The REST API and its Python client, with the test playing the worker."""

import json
import math

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from dcorlab.client import ApiError, Client
from dcorlab.results import Matrix
from dcorlab.service.store import attempts, jobs
from dcorlab.specs.kinds import KINDS
from tests.service.backends import free_port
from tests.service.stand_in import spec

COMPARE = {"kind": "compare", "dataset": "shapes4", "models": ["resnet18.a1_in1k", "resnet50.a1_in1k"]}
MATRIX = Matrix(title="Similarity", rows=["a"], columns=["b", "c"], values=[[0.25, math.nan]])


@pytest.fixture
def store(make_store):
    return make_store()


@pytest.fixture
def http(client):
    with httpx.Client(base_url=f"{client.url}/api/v1", trust_env=False, timeout=60) as http:
        yield http


def test_a_submission_as_curl_sends_it(http):
    form = {"Content-Type": "application/x-www-form-urlencoded", "Idempotency-Key": "a"}
    first, again = (http.post("/jobs", content=json.dumps(spec(seed=3)), headers=form) for _ in range(2))
    job = first.json()
    assert (first.status_code, first.headers["Location"]) == (202, f"/api/v1/jobs/{job['id']}")
    assert (job["state"], job["attempt"], job["progress"], job["error"]) == ("queued", 0, 0, None)
    assert (job["spec"]["seed"], job["spec"]["dataset"]) == (3, "shapes4")
    assert (again.status_code, again.json()["id"]) == (202, job["id"])
    assert http.post("/jobs", json=spec(seed=4), headers={"Idempotency-Key": "a"}).status_code == 409


def test_bad_specs_are_refused_by_field_with_the_nearest_name(client, tmp_path):
    (tmp_path / "eeg.csv").write_text("a,b\n0.1,0.2\n0.3,0.5\n0.7,0.1\n0.9,0.4\n")
    client.upload_embeddings("eeg", tmp_path / "eeg.csv")
    assert client.validate({"kind": "compare", "models": ["eeg", "eeg"]})
    assert client.validate(spec(label="Color"))
    cases = [
        ({**COMPARE, "kind": "compair"}, "kind", "'compare'"),
        ({**COMPARE, "dataset": "shape4"}, "dataset", "'shapes4'"),
        ({**COMPARE, "dataset": "/data/photos"}, "dataset", "needs a name"),
        ({**COMPARE, "models": ["resnet18", "resnet50.a1_in1"]}, "models", "'resnet50.a1_in1k'"),
        ({**COMPARE, "models": ["resnet18", "local-dir:/etc"]}, "models", "Unknown model"),
        ({**COMPARE, "models": ["resnet18", "j0aaaaaaaaaa"]}, "models", "no job"),
        ({**COMPARE, "sample": 5}, "sample", "'samples'"),
        ({**COMPARE, "dataset": None}, "dataset", "needs a dataset"),
        ({**COMPARE, "dataset": None, "models": ["eeg", "resnet18"]}, "dataset", "'resnet18' is a model"),
        ({**COMPARE, "models": ["eeg", "eegs"]}, "models", "Did you mean 'eeg'"),
        ({**COMPARE, "kind": "gradcam", "models": ["resnet18", "eeg"]}, "models", "file of embeddings"),
        (spec(model="eeg"), "model", "file of embeddings"),
        (spec(label=["color", "colour"]), "label", "Did you mean 'color'"),
        (spec(preset="shapes4-baselin"), "preset", "'shapes4-baseline'"),
        (spec(epochs=10**9), "epochs", "less than or equal"),
        (spec(epochs=[1, 0]), "epochs", "greater than or equal"),
        (spec(learning_rate=math.nan), "learning_rate", "finite"),
        (spec(name="two\nlines"), "name", "one line"),
        (spec(seeds=list(range(11)), epochs=list(range(1, 11))), None, "110 jobs"),
        ([COMPARE], None, "mapping"),
    ]
    for given, field, words in cases:
        with pytest.raises(ApiError) as refusal:
            client.submit(given)
        assert (refusal.value.status, refusal.value.errors[0].field) == (422, field), given
        assert words in refusal.value.errors[0].message
        assert words in str(refusal.value)
    assert client.jobs().total == 0


def test_a_body_that_is_no_spec(http):
    for body in (b"", b"{'kind': 1}", b"\xff", b'{"kind": "\\ud800"}', b"[" * 10**5):
        response = http.post("/jobs", content=body)
        assert (response.status_code, "not valid JSON" in response.json()["detail"]) == (422, True)
    assert http.post("/jobs", content=b" " * 2**21).status_code == 413


def test_a_sweep_is_a_group_in_the_order_written(client):
    sweep = spec("figure 4", margin=[0.1, 0.2], seeds=[7, 8])
    expected = [(0.1, 7), (0.1, 8), (0.2, 7), (0.2, 8)]
    assert [(each["margin"], each["seed"]) for each in client.validate(sweep)] == expected
    assert client.jobs().total == 0
    first, alone = client.submit(sweep), client.submit(spec())
    group = client.group(first)
    assert [(job.spec["margin"], job.spec["seed"]) for job in group] == expected
    assert (group[0].id, {tuple(job.tags) for job in group}) == (first.id, {("figure 4",)})
    assert [job.variant for job in group] == [{"margin": margin, "seed": seed} for margin, seed in expected]
    assert alone.variant == {}
    assert [job.id for job in client.group(alone)] == [alone.id]


def test_a_job_from_submission_to_deletion(client, store):
    job = client.submit(spec(name="![](x) <b>"))
    attempt = attempts.claim(store, job.id, "worker")
    attempt.report((0.25, "Epoch 1", 90), {("loss", 1): 2.0, ("loss", 2): 1.0}, [("info", "hello")])
    running = client.job(job)
    assert (running.state, running.progress, running.message) == ("running", 0.25, "Epoch 1")
    assert 0 < running.seconds_left <= 90
    assert running.created_at <= running.started_at
    assert client.metrics(job, after=1).curves["loss"].values == [1.0]
    first, second = client.logs(job)
    assert client.logs(job, after=first.number) == [second]
    assert second.text == "hello"
    with pytest.raises(ApiError, match="no results: its state is running"):
        client.results(job)
    with pytest.raises(TimeoutError):
        client.wait(job, timeout=0.1)

    assert client.edit(job, tags=["kept"]).name == "![](x) <b>"
    assert (client.edit(job, name="").name, client.tags()) == (None, ["kept"])
    assert client.cancel(job).state == client.wait(job).state == "cancelled"
    assert client.resume(job).state == "queued"
    client.delete(job)
    with pytest.raises(ApiError) as refusal:
        client.job(job)
    assert refusal.value.status == 404


def test_results_and_artifacts(client, http, finish, tmp_path):
    job = client.submit(COMPARE)
    results = json.dumps({"similarity": MATRIX.model_dump()})
    files = {"results.json": results, 'maps/é 100%?#".png': "picture", "report.html": "<script></script>"}
    finish(job, files)

    assert client.results(job)["similarity"].values == [[0.25, None]]
    assert {each.path: each.size for each in client.artifacts(job)} == {p: len(c) for p, c in files.items()}
    client.download(job, tmp_path / "saved")
    assert {path: (tmp_path / "saved" / path).read_text() for path in files} == files
    page = http.get(f"/jobs/{job.id}/artifacts/report.html").headers
    assert page["Content-Type"] == "application/octet-stream"
    assert page["Content-Disposition"].startswith("attachment")
    renamed = http.get(f"/jobs/{job.id}/artifacts/report.html", params={"filename": 'my "run"\r\n.html'})
    assert renamed.headers["Content-Disposition"] == "attachment; filename*=UTF-8''my%20%22run%22%0D%0A.html"
    for path in ("../../../../dcorlab.db", "/results.json", "maps", "*.json", "x" * 5000, "results.json/x"):
        with pytest.raises(ApiError) as refusal:
            client.artifact(job, path)
        assert refusal.value.status in (404, 422)
    assert client.disk_use().jobs == sum(map(len, files.values()))


def test_a_job_that_trained_an_encoder_is_a_model(client, finish):
    trained, unfinished, analysis = (client.submit(each) for each in (spec(name="mine"), spec(), COMPARE))
    finish(trained, {"encoder.safetensors": "weights"})
    finish(analysis, {"results.json": "{}"})
    assert [(model.id, model.name) for model in client.models().trained] == [(trained.id, "mine")]
    assert client.submit({**COMPARE, "models": [trained.id, "resnet18"]}).state == "queued"
    for job, words in ((unfinished, "its state is queued"), (analysis, "trained no encoder")):
        with pytest.raises(ApiError, match=words):
            client.submit({**COMPARE, "models": [job.id, "resnet18"]})


def test_every_kind_is_listed_with_an_example_that_is_accepted(client):
    kinds = client.kinds()
    assert [kind.name for kind in kinds] == [name for name, kind in KINDS.items() if not kind.spec.internal]
    with pytest.raises(ApiError, match="extract"):
        client.submit({"kind": "extract", "job": COMPARE, "only": [0]})
    for kind in kinds:
        assert client.validate(kind.example)[0]["kind"] == kind.name
        assert set(kind.main_fields) <= set(kind.json_schema["properties"])


def test_prometheus_metrics(client, http):
    client.cancel(client.submit(spec(seeds=[1, 2, 3])))
    families = text_string_to_metric_families(http.get(f"{client.url}/metrics").text)
    samples = {
        (each.name, *each.labels.values()): each.value for family in families for each in family.samples
    }
    assert (samples["dcorlab_jobs", "queued"], samples["dcorlab_jobs", "cancelled"]) == (2, 1)
    assert samples["dcorlab_request_seconds_count", "submit_job", "202"] == 1


def test_a_fault_in_the_server_shows_no_details(http, monkeypatch):
    monkeypatch.setattr(jobs, "search", lambda *_: {}["secret detail"])
    response = http.get("/jobs")
    assert response.status_code == 500
    assert "secret" not in response.text
    assert "log" in response.json()["detail"]


def test_a_service_that_is_not_there():
    with pytest.raises(ApiError, match="Is `dcorlab up` running") as refusal:
        Client(f"127.0.0.1:{free_port()}").jobs()
    assert refusal.value.temporary
