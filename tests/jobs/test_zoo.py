import json
import subprocess
import sys
import weakref

import numpy as np
import pytest
import timm

from dcorlab.analysis.comparison import zoo
from dcorlab.base.errors import InputError
from dcorlab.jobs.execute import execute
from dcorlab.jobs.local import run
from dcorlab.jobs.local_host import LocalHost
from dcorlab.specs.kinds import parse_spec
from tests.live import PATIENCE, live_service
from tests.stats import oracle

ZOO = {"kind": "compare", "dataset": "shapes4", "models": ["convnet4:random"] * 4, "samples": 16}


@pytest.fixture
def built(monkeypatch):
    """For each network that is built, how many others were still in memory."""
    create, alive, counts = timm.create_model, weakref.WeakSet(), []

    def counting(*arguments, **options):
        counts.append(len(alive))
        alive.add(model := create(*arguments, **options))
        return model

    monkeypatch.setattr(timm, "create_model", counting)
    return counts


def test_one_model_is_in_memory_at_a_time_and_adding_one_runs_it_alone(tmp_path, built):
    first = run(ZOO, tmp_path / "first", cache=tmp_path / "cache")
    assert built == [0] * 4
    second = run({**ZOO, "models": ["convnet4:random"] * 5}, tmp_path / "second", cache=tmp_path / "cache")
    assert built == [0] * 5
    saved = [np.load(file)["embeddings"] for file in sorted(second.folder.glob("features/*/embedding.npz"))]
    expected = np.array([[oracle.dcor_sq(x, y) for y in saved] for x in saved])
    np.testing.assert_allclose(second.results["similarity"].values, expected, atol=1e-5)
    np.testing.assert_allclose(first.results["similarity"].values, expected[:4, :4], atol=1e-5)


def test_adding_a_model_to_a_large_zoo_measures_its_cells_alone(run_job, embeddings, monkeypatch):
    values = {f"m{seed}": oracle.dependent(20, seed=seed)[0] for seed in range(18)}
    files, blocks = embeddings(**values), []
    run_job({"kind": "compare", "models": files[1:]})
    measure = zoo.measure_layers

    def noting(xs, ys, *rest):
        blocks.append({layer.name for layer in xs + ys})
        return measure(xs, ys, *rest)

    monkeypatch.setattr(zoo, "measure_layers", noting)
    found = run_job({"kind": "compare", "models": files}).results["similarity"]
    assert blocks and all("m0.npy" in names and len(names) <= 16 for names in blocks)
    ordered = [values[name.removesuffix(".npy")] for name in found.rows]
    np.testing.assert_allclose(
        found.values, [[oracle.dcor_sq(x, y) for y in ordered] for x in ordered], atol=1e-9
    )


def test_models_that_fail_are_reported_and_the_others_finish(run_job):
    models = ["convnet4:random", "no_such_net", "convnet4:random", "convnet4:random"]
    job = run_job({**ZOO, "models": models, "layers": [[], [], ["layer9"], []]})
    assert job.results["similarity"].rows == ["convnet4:random", "convnet4:random (3)"]
    assert list(job.summary["failed"]) == ["no_such_net", "convnet4:random (2)"]
    assert "no layer 'layer9'" in job.results["failed"].rows[1][1]
    assert "no_such_net failed" in job.results["warnings"].text
    with pytest.raises(InputError, match="2 of the 3 models failed"):
        run_job({**ZOO, "models": models[:3], "layers": [[], [], ["layer9"]]})


def finish(spec, folder, parts=()):
    """On a machine of its own, with an empty store."""
    for name in ("cache", "out"):
        (folder / name).mkdir(parents=True)
    host = LocalHost(folder / "out", folder / "cache")
    host.find_parts = lambda: list(parts)
    return execute(spec, host)


def test_the_whole_takes_what_its_parts_extracted_and_does_the_rest(tmp_path, built):
    spec = parse_spec({**ZOO, "models": ["convnet4:random"] * 6, "seed": 3})
    assert [part.only for part in spec.parts()] == [[0, 1], [2, 3], [4, 5]]
    finish(spec.parts()[1], tmp_path / "part")
    outcomes = [
        "Its worker was lost.",
        tmp_path / "part" / "out",
        "The job passed this worker's memory limit.",
    ]
    summary = finish(spec, tmp_path / "whole", outcomes)
    assert len(built) == 4
    assert list(summary["failed"]) == ["convnet4:random (5)", "convnet4:random (6)"]
    alone = finish(parse_spec({**ZOO, "seed": 3}), tmp_path / "alone")
    assert summary["mean_similarity"] == pytest.approx(alone["mean_similarity"])


@pytest.mark.parametrize("change", [{"models": ["a", "b"]}, {"dataset": None}, {"pooling": "flatten"}])
def test_a_job_with_little_to_store_has_no_parts(change):
    assert parse_spec({**ZOO, **change}).parts() == []


@pytest.mark.slow
def test_a_zoo_on_the_service_gives_the_local_numbers(tmp_path, run_job):
    with live_service(tmp_path, dashboard=False) as service:
        job = service.client.wait(service.client.submit(ZOO), timeout=PATIENCE)
        assert (job.state, job.error) == ("succeeded", None)
        assert [each.id for each in service.client.jobs().jobs] == [job.id]
        found = service.client.results(job)["similarity"].values
    np.testing.assert_allclose(found, run_job(ZOO).results["similarity"].values, atol=1e-5)


@pytest.mark.slow
def test_files_of_embeddings_need_no_library_of_models(embeddings, tmp_path):
    x, y, _ = oracle.dependent(30)
    spec = json.dumps({"kind": "compare", "models": embeddings(x=x, y=y)})
    program = (
        f"import sys, dcorlab; dcorlab.run({spec}, {str(tmp_path / 'out')!r}, cache={str(tmp_path)!r}); "
        "print(sorted({'timm', 'transformers', 'torchvision'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
