import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy
from sklearn.linear_model import Ridge

from dcorlab.analysis import predictability
from dcorlab.analysis.redundancy import linear, measure_redundancy
from tests.stats import oracle


def correlated(n, d, rho, seed=0):
    random = np.random.default_rng(seed)
    return np.sqrt(rho) * random.normal(size=(n, 1)) + np.sqrt(1 - rho) * random.normal(size=(n, d))


def test_every_figure_matches_numpy_and_dead_dimensions_are_left_out(run_job, embeddings):
    live = correlated(200, 5, 0.5)
    run = run_job({"kind": "dependence", "models": embeddings(z=np.insert(live, 2, 0.1, axis=1))})
    r = np.corrcoef(live.T)
    singular = np.linalg.svd(live - live.mean(axis=0), compute_uv=False)
    assert (run.summary["dimensions"], run.summary["dead_dimensions"]) == (6, 1)
    assert run.summary["mean_abs_pearson"] == pytest.approx(np.abs(r[np.triu_indices(5, 1)]).mean())
    assert run.summary["effective_rank"] == pytest.approx(np.exp(entropy(singular)))
    assert run.summary["mean_dcor_sq"] == pytest.approx(oracle.each_dimension(live).mean())

    heatmap, table = run.results["pearson"], run.results["dimensions"].to_frame()
    np.testing.assert_allclose(heatmap.values, np.insert(np.insert(r, 2, 0, axis=0), 2, 0, axis=1), atol=1e-6)
    np.testing.assert_allclose(table["dCor²"], np.insert(oracle.each_dimension(live), 2, 0), atol=1e-9)
    assert heatmap.constant_rows == ["2"] and np.flatnonzero(table["constant"]).tolist() == [2]
    overview = run.results["redundancy"].to_frame().dropna()
    assert (
        len(overview) == 5
        and (overview.low < overview.value).all()
        and (overview.value < overview.high).all()
    )


def test_only_the_two_layer_networks_see_a_circle():
    angle = np.random.default_rng(0).uniform(0, 2 * np.pi, 1500)
    z = torch.tensor(np.stack([np.cos(angle), np.sin(angle), np.cos(2 * angle)], axis=1))
    errors = predictability.held_out_errors(z)
    assert errors.linear.value == pytest.approx(1, abs=0.08)
    # The third dimension follows from either other one, but the first two keep a hidden sign.
    assert errors.two_layer.value == pytest.approx(2 / 3, abs=0.08)


@pytest.mark.parametrize(("rho", "expected"), [(0, 1), (0.5, 0.5 + 0.25 / (0.5 + 7 * 0.5))])
def test_errors_on_gaussians_are_their_conditional_variance(rho, expected):
    errors = predictability.held_out_errors(torch.tensor(correlated(3000, 8, rho)))
    assert errors.linear.value == pytest.approx(expected, abs=0.04)
    assert errors.two_layer.value == pytest.approx(expected, abs=0.04)


def test_the_closed_form_is_ridge_regression(monkeypatch):
    monkeypatch.setattr(predictability, "_RIDGES", [0.3])
    z = correlated(20, 30, 0.5)
    residual = predictability._linear_residual_map(torch.tensor(z), torch.tensor(z), torch.tensor([7, 2]))
    ridge = Ridge(alpha=0.3 * 20, fit_intercept=False).fit(np.delete(z, 2, axis=1), z[:, 2])
    np.testing.assert_allclose(residual[:, 1], np.insert(-ridge.coef_, 2, 1), atol=1e-10)


@pytest.mark.parametrize("copies", [1, 3])
def test_pearson_intervals_cover(copies):
    covered, groups = [], None if copies == 1 else np.tile(np.arange(100), copies)
    for seed in range(300 // copies):
        low, high = linear.pearson_interval(
            torch.tensor(correlated(100, 6, 0.4, seed)).repeat(copies, 1), groups
        )
        covered.append(((low < 0.4) & (high > 0.4)).sum() / 30)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_several_models_and_a_collapsed_one(run_job, embeddings):
    z = correlated(12, 4, 0.5)
    run = run_job(
        {"kind": "dependence", "models": embeddings(flat=0 * z + 0.3, z=z), "heatmap_dimensions": 3}
    )
    flat = run.summary["models"]["flat.npy"]
    assert (flat["collapsed"], flat["dead_dimensions"], flat["effective_rank"], flat["spread"]) == (
        True,
        4,
        0,
        0,
    )
    assert not run.summary["models"]["z.npy"]["collapsed"]
    assert run.results["pearson_2"].section == "z.npy" and len(run.results["pearson_2"].rows) == 3


def test_a_layer_of_a_model(run_job):
    spec = {"kind": "dependence", "dataset": "shapes4", "models": ["convnet4:random"], "samples": 40}
    run = run_job({**spec, "layer": "layer1"})
    z = np.load(run.folder / "features" / "convnet4_random" / "layer1.npz")["embeddings"]
    np.testing.assert_allclose(
        run.results["dimensions"].to_frame()["dCor²"], oracle.each_dimension(z), atol=1e-4
    )


def test_one_dimension_is_refused(run_job, embeddings):
    with pytest.raises(ValueError, match=r"width of z\.npy is 1"):
        run_job({"kind": "dependence", "models": embeddings(z=correlated(12, 1, 0.5))})


def test_the_function_gives_the_numbers_of_the_job_under_the_files_own_names(run_job, tmp_path):
    frame = pd.DataFrame(correlated(24, 4, 0.5), columns=["Age", "b", "c", "d"]).assign(
        twin=lambda f: -2 * f.Age
    )
    frame.to_parquet(tmp_path / "z.parquet")
    job = run_job({"kind": "dependence", "models": [str(tmp_path / "z.parquet")]})
    report = measure_redundancy(frame, names="z.parquet")
    assert report.summary == job.summary and list(report.results) == list(job.results)
    assert job.results["pairs"].rows[0][:2] == ["Age", "twin"]
