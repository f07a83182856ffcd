import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy

from dcorlab.analysis import redundancy
from dcorlab.analysis.redundancy import findings, linear, measure_redundancy
from dcorlab.base.errors import InputError
from tests.jobs.oracles import cosine, u_centred


def noise(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


def test_copies_constants_and_curves_are_named():
    frame = pd.DataFrame(noise(200, 60)).add_prefix("unit_")
    frame["unit_50"], frame["unit_3"] = 5 - 3 * frame.unit_7, 2.5
    frame["unit_41"] = frame.unit_9 + 0.05 * frame.unit_41
    frame["unit_33"] = frame.unit_20**2
    report = measure_redundancy(frame, names="net", hidden=1)
    pairs = report.results["pairs"].to_frame()
    assert pairs[["first", "second", "relation"]][:3].values.tolist() == [
        ["unit_7", "unit_50", "copy"],
        ["unit_9", "unit_41", "near copy"],
        ["unit_20", "unit_33", "dependent"],
    ]
    assert set(pairs.relation[3:]) == {"could be chance"}
    expected = [
        cosine(u_centred(frame[[a]]), u_centred(frame[[b]])) for a, b in pairs[["first", "second"]].values
    ]
    np.testing.assert_allclose(pairs["dCor²"], expected, atol=1e-8)
    assert report.summary["copied_columns"] == {"unit_50": "unit_7"}
    assert all(f"unit_{number}" in report.summary["verdict"] for number in (50, 7, 41, 9, 3, 20, 33))
    assert report.results["culprits"].rows == [
        ["unit_50", "copy of unit_7"],
        ["unit_41", "near copy of unit_9"],
        ["unit_3", "constant: always 2.5"],
    ]


def test_copies_of_samples_are_groups():
    z = noise(60, 30)
    twice = np.tile(z, (2, 1))
    found, declared = (measure_redundancy(twice, groups=groups, hidden=1) for groups in (None, range(120)))
    assert found.summary["mean_dcor_sq"] == pytest.approx(
        measure_redundancy(z, hidden=1).summary["mean_dcor_sq"]
    )
    assert declared.summary["linear_error"] < 0.97 < found.summary["linear_error"]
    assert set(found.results["pairs"].column("relation")) == {"could be chance"} and not found.warnings


@pytest.mark.parametrize(("factors", "finding"), [(2, "highly redundant"), (0, "no clear redundancy")])
def test_the_verdict_leads_with_how_redundant_it_is(factors, finding):
    z = noise(100, factors) @ noise(factors, 8, seed=1) + 0.1 * noise(100, 8, seed=2)
    assert finding in measure_redundancy(z, hidden=1).results["verdict"].text.splitlines()[0]


def test_a_point_with_a_little_noise_has_collapsed():
    summary = measure_redundancy(1 + 1e-5 * noise(20, 16)).summary
    assert summary["collapsed"] and "collapsed" in summary["verdict"]
    assert (summary["spread"], summary["norm"]) == pytest.approx((4e-5, 4), rel=0.15)


@pytest.mark.parametrize(("n", "is_dead"), [(64, False), (1000, True)])
def test_dead_is_said_only_on_many_samples(n, is_dead):
    report = measure_redundancy(noise(n, 3) * [1, 0, 1], hidden=1)
    assert report.summary["constant_columns"] == ["1"] and ("dead" in report.summary["verdict"]) is is_dead


def test_a_rank_that_the_samples_cap_says_so():
    z = noise(12, 40)
    summary = measure_redundancy(z).summary
    singular = np.linalg.svd(z - z.mean(axis=0), compute_uv=False)
    assert summary["effective_rank"] == pytest.approx(np.exp(entropy(singular)))
    assert summary["effective_rank_capped"] and "cap it at 11" in summary["verdict"]


def test_many_rows_are_read_from_disk_a_part_at_a_time(monkeypatch):
    z, sizes, shares = noise(400, 5).cumsum(axis=1), [], []

    class OnDisk:
        shape, dtype = z.shape, z.dtype

        def __len__(self):
            return len(z)

        def __getitem__(self, rows):
            sizes.append(len(z[rows]))
            return z[rows]

    for module in redundancy, findings:
        monkeypatch.setattr(module, "EXACT_ROWS", 100)
    monkeypatch.setattr(findings, "block_size", lambda n, exact_rows: 20)
    monkeypatch.setattr(linear, "_VALUES_AT_ONCE", 500)
    report = measure_redundancy(OnDisk(), groups=range(400), hidden=1, progress=shares.append)
    exact = measure_redundancy(z, hidden=1, exact=True).summary
    assert max(sizes) <= 100 and shares == sorted(shares) and shares[-1] == 1
    assert (
        exact["exact"] and not report.summary["exact"] and report.results["dimensions"].method["block"] == 20
    )
    for figure in "effective_rank", "mean_abs_pearson":
        assert report.summary[figure] == pytest.approx(exact[figure])
    (mean,) = (row[2] for row in report.results["redundancy"].rows if "dCor²" in row[1])
    assert mean.low < exact["mean_dcor_sq"] < mean.high


def test_the_interval_of_the_rank_is_the_jackknifes():
    z = noise(10, 4).cumsum(axis=1)
    rests = (np.delete(z, row, axis=0) for row in range(10))
    ranks = [np.exp(entropy(np.linalg.svd(rest - rest.mean(axis=0), compute_uv=False))) for rest in rests]
    (rank,) = (row[2] for row in measure_redundancy(z).results["redundancy"].rows if "rank" in row[1])
    assert rank.value - rank.low == pytest.approx(2.262157 * 3 * np.std(ranks), rel=1e-5)


def test_the_reference_shuffles_whole_groups():
    groups = np.array([0, 1, 2, 0, 1, 2, 3, 4, 5, 6])
    z = torch.tensor(noise(7, 50))[groups]
    shuffled = linear.shuffle_each_dimension(z, groups, np.random.default_rng(0))
    assert torch.equal(shuffled[:3], shuffled[3:6]) and not torch.equal(shuffled, z)
    assert torch.equal(shuffled.sort(dim=0).values, z.sort(dim=0).values)


def test_a_notebook_may_have_turned_gradients_off():
    expected = measure_redundancy(noise(30, 3)).summary
    with torch.inference_mode():
        assert measure_redundancy(noise(30, 3)).summary == expected


def test_a_column_in_far_larger_units_kills_no_other():
    assert measure_redundancy(noise(20, 3) * [1e7, 1, 1]).summary["dead_dimensions"] == 0


def test_names_that_do_not_fit_are_refused():
    with pytest.raises(InputError, match="'columns' has 2 names, but model has 3 dimensions"):
        measure_redundancy(noise(10, 3), columns=["a", "b"])
