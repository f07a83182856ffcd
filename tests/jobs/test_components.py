import numpy as np
import pytest

from dcorlab.base.errors import InputError
from dcorlab.components.estimator import IndependentComponents
from dcorlab.jobs.local import run
from tests.components.test_estimator import bent
from tests.training.test_resume import Killed, kill_at, metrics

SMALL = {"kind": "components", "n_components": 2, "hidden": 8, "max_epochs": 2, "device": "cpu"}


def components(job):
    return np.load(job.folder / "features" / "components" / "embedding.npz")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_job_gives_the_estimators_numbers_and_serves_as_a_model(run_job, tmp_path):
    rows, labels = bent(80)
    np.savez(tmp_path / "a.npz", embeddings=rows.astype("f4"), label=labels.astype(str))
    job = run_job({**SMALL, "models": [str(tmp_path / "a.npz")], "seed": 3})
    own = IndependentComponents(2, hidden=8, max_epochs=2, random_state=3).fit(rows.astype("f4"), labels)
    for fitted in own, IndependentComponents.load(job.folder / "components.safetensors"):
        np.testing.assert_allclose(components(job)["embeddings"], fitted.transform(rows), atol=1e-5)
    assert job.summary["knn"] == own.report_.summary["knn"]
    assert {"mean_dcor_sq", "control/variance_kept"} <= {name for row in metrics(job.folder) for name in row}

    compared = run_job({"kind": "compare", "models": [str(job.folder), str(tmp_path / "a.npz")]})
    assert compared.summary["max_similarity"] > 0.9


def test_the_gallery_holds_the_pictures_at_each_end(run_job, small_folder):
    job = run_job({**SMALL, "dataset": str(small_folder), "models": ["convnet4:random"], "layer": "layer2"})
    values, rows = components(job)["embeddings"], job.results["gallery"].rows
    assert [len(row.pictures) for row in rows] == [6] * 4
    first = [row.pictures[0].path for row in rows]
    assert first == [f"pictures/{end(column)}.jpg" for column in values.T for end in (np.argmax, np.argmin)]
    assert all((job.folder / path).is_file() for path in first)


def test_a_stopped_job_resumes_but_not_on_other_features(run_job, job_cache, tmp_path):
    np.save(file := tmp_path / "a.npy", bent(80)[0])
    spec = {**SMALL, "models": [str(file)]}
    with pytest.raises(Killed):
        run(spec, tmp_path / "out", cache=job_cache, on_progress=kill_at(0.85))
    np.save(file, bent(80, seed=4)[0])
    with pytest.raises(InputError, match=r"a\.npy"):
        run_job(spec, tmp_path / "out")
    np.save(file, bent(80)[0])
    resumed, whole = run_job(spec, tmp_path / "out"), run_job(spec)
    assert resumed.summary == whole.summary and metrics(resumed.folder) == metrics(whole.folder)
