import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import check_estimator

from dcorlab.components import estimator
from dcorlab.components.estimator import IndependentComponents
from dcorlab.data.splits import seeded_split
from tests.stats import oracle

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def bent(n, seed=0):
    """Two sources, of which the second lies along a parabola of the first: uncorrelated, but dependent."""
    first, second = np.random.default_rng(seed).uniform(-1, 1, (2, n))
    plane = np.stack([2 * first, 2 * first**2 + 0.5 * second], axis=1)
    noise = 0.02 * np.random.default_rng(seed + 1).normal(size=(n, 6))
    return plane @ np.linalg.qr(np.random.default_rng(9).normal(size=(6, 2)))[0].T + noise + 5, first > 0


def brief(n_components=2, **settings):
    return IndependentComponents(
        n_components, **{"max_epochs": 1, "hidden": 8, "random_state": 0, **settings}
    )


def mean_dcor_sq(components):
    return np.mean(oracle.each_dimension(scale(components)))


@pytest.fixture(scope="module")
def fitted():
    return IndependentComponents(2, random_state=0).fit(*bent(320))


def test_it_removes_the_dependence_that_pca_leaves_and_keeps_the_variance(fitted):
    new = bent(400, seed=5)[0]
    components = fitted.transform(new)
    assert fitted.converged_ and fitted.n_iter_ < fitted.max_epochs
    assert mean_dcor_sq(components) < mean_dcor_sq(PCA(2).fit(bent(320)[0]).transform(new)) / 3
    assert (
        np.square(fitted.inverse_transform(components) - new).sum(axis=1).mean()
        < 0.02 * new.var(axis=0).sum()
    )


def test_the_report_is_what_plain_formulas_give_on_the_held_out_rows(fitted):
    rows, held_out = bent(320)[0], seeded_split(np.zeros(320, int))
    components, summary = fitted.transform(rows[held_out]), fitted.report_.summary
    lost = np.square(fitted.inverse_transform(components) - rows[held_out]).sum()
    total = np.square(rows[held_out] - rows[~held_out].mean(axis=0)).sum()
    assert summary["mean_dcor_sq"] == pytest.approx(mean_dcor_sq(components), abs=1e-4)
    assert summary["variance_kept"] == pytest.approx(1 - lost / total, abs=1e-4)
    pca = PCA(2).fit(rows[~held_out]).transform(rows[held_out])
    assert summary["pca"]["mean_dcor_sq"] == pytest.approx(mean_dcor_sq(pca), abs=0.02)
    assert summary["n"] == 64 and summary["pca"]["knn"]["label"] > 0.9
    assert len(fitted.report_.results["comparison"].rows) == 4


def test_components_come_in_order_of_the_variance_that_they_explain(fitted):
    rows = bent(320)[0]
    components = fitted.transform(rows)
    lost = [
        np.square(fitted.inverse_transform(components * kept) - rows).sum(axis=1).mean()
        for kept in 1 - np.eye(2)
    ]
    assert lost[0] > lost[1]
    assert fitted.explained_variance_ == pytest.approx(lost, rel=0.15)
    assert fitted.explained_variance_ == pytest.approx(components.var(axis=0), rel=0.15)


def test_its_file_and_its_pickle_give_the_same_components_and_report(fitted, tmp_path):
    rows = bent(20, seed=3)[0]
    for again in (
        IndependentComponents.load(fitted.save(tmp_path / "a.safetensors")),
        pickle.loads(pickle.dumps(fitted)),
    ):
        np.testing.assert_array_equal(again.transform(rows), fitted.transform(rows))
        assert again.get_params() == fitted.get_params() and str(again.report_) == str(fitted.report_)
    (tmp_path / "b").write_bytes(b"not one")
    with pytest.raises(ValueError, match="safetensors"):
        IndependentComponents.load(tmp_path / "b")


def test_it_passes_the_checks_of_scikit_learn():
    check_estimator(brief())


def test_a_run_that_is_cut_short_says_so():
    with pytest.warns(ConvergenceWarning):
        short = brief().fit(bent(60)[0])
    assert not short.converged_ and "did not converge" in short.report_.summary["verdict"]


def test_scale_labels_and_the_callers_torch_state_change_nothing():
    rows, labels = bent(80)
    expected, state = brief().fit_transform(rows), torch.get_rng_state()
    np.testing.assert_array_equal(brief().fit_transform(rows, labels), expected)
    with torch.inference_mode():
        np.testing.assert_array_equal(brief().fit_transform(torch.tensor(rows)), expected)
    for factor in 1e-20, 1e20:
        np.testing.assert_allclose(brief().fit_transform(rows * factor) / factor, expected, atol=1e-3)
    assert torch.equal(state, torch.get_rng_state())


def test_the_linear_mode_is_a_matrix_and_names_its_columns_in_a_pipeline():
    rows = pd.DataFrame(bent(80)[0], columns=list("abcdef"))
    pipeline = make_pipeline(StandardScaler(), brief(linear=True), Ridge()).set_output(transform="pandas")
    found = pipeline.fit(rows, rows.a)[:-1].transform(rows)
    assert list(found) == ["independentcomponents0", "independentcomponents1"]
    assert np.ptp(found.to_numpy() - scale(rows) @ pipeline[1].components_.T, axis=0).max() < 1e-9
    assert pipeline[1].report_.summary["knn"] == {}


def test_a_memory_map_is_sampled_and_copies_stay_on_one_side(tmp_path, monkeypatch):
    monkeypatch.setattr(estimator, "MOST_ROWS", 150)
    np.save(tmp_path / "a.npy", np.tile(np.random.default_rng(0).normal(size=(100, 32)), (3, 1)).astype("f2"))
    rows = np.load(tmp_path / "a.npy", mmap_mode="r")
    found = brief().fit(rows, np.tile(np.arange(100) % 4, 3))
    facts = dict(row[1:] for row in found.report_.results["inputs"].rows)
    assert facts["used"].startswith("150 of 300") and "copies" in facts["groups"]
    np.testing.assert_allclose(found.transform(rows), found.transform(np.array(rows, "f8")), atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (np.ones((40, 3)), {}, "0 directions"),
        (np.arange(40.0)[:, None] * [1, 2, 3], {}, "1 directions"),
        (bent(40)[0], {"n_components": 7}, "n_features=6"),
        (bent(40)[0], {"max_epochs": 0}, "max_epochs"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_the_cause(rows, settings, message):
    with pytest.raises(ValueError, match=message):
        brief(**settings).fit(rows)
