import numpy as np
import pandas as pd
import pytest
import torch

from dcorlab.analysis.redundancy import linear, measure_redundancy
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
    np.testing.assert_allclose(pairs["R²"], expected, atol=1e-8)
    assert report.summary["verdict"].startswith(
        "net has 1 copied dimension (unit_50 copies unit_7) and 1 near copy (unit_41 nearly copies unit_9) "
        "and 1 constant dimension (unit_3). The most dependent other pair is unit_20 and unit_33"
    )
    assert report.results["culprits"].rows == [
        ["unit_50", "copy of unit_7"],
        ["unit_41", "near copy of unit_9"],
        ["unit_3", "dead: always 2.5"],
    ]


def test_repeated_samples_are_pointed_out_and_groups_undo_them():
    z = noise(60, 30)
    twice = np.tile(z, (2, 1))
    plain, grouped = (
        measure_redundancy(twice, groups=g, hidden=1) for g in (None, np.tile(np.arange(60), 2))
    )
    assert "groups" in plain.warnings[0] and not grouped.warnings
    assert grouped.summary["mean_dcor_sq"] == pytest.approx(
        measure_redundancy(z, hidden=1).summary["mean_dcor_sq"]
    )
    assert plain.summary["linear_error"] < 0.97 < grouped.summary["linear_error"]
    assert "No pair is more dependent than chance allows" in grouped.summary["verdict"]


def test_the_reference_shuffles_whole_groups():
    groups = torch.tensor([0, 1, 2, 0, 1, 2, 3, 4, 5, 6])
    z = torch.tensor(noise(7, 50))[groups]
    shuffled = linear.shuffle_each_dimension(z, 0, groups)
    assert torch.equal(shuffled[:3], shuffled[3:6]) and not torch.equal(shuffled, z)
    assert torch.equal(shuffled.sort(dim=0).values, z.sort(dim=0).values)


def test_a_notebook_may_have_turned_gradients_off():
    expected = measure_redundancy(noise(30, 3)).summary
    with torch.inference_mode():
        assert measure_redundancy(noise(30, 3)).summary == expected


def test_a_column_in_far_larger_units_is_pointed_out():
    assert "standardize them" in measure_redundancy(noise(20, 3) * [1e7, 1, 1]).warnings[-1]


def test_names_that_do_not_fit_are_refused():
    with pytest.raises(InputError, match="'columns' has 2 names, but model has 3 dimensions"):
        measure_redundancy(noise(10, 3), columns=["a", "b"])
