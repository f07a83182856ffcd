"""The presets at full size, against the figures that the documentation promises."""

import pytest

pytestmark = pytest.mark.reproduction


def test_the_term_halves_the_pairs_dependence_for_little_accuracy(run_job):
    job = run_job({"kind": "robustness", "preset": "shapes4-robustness"})
    assert job.summary["dcor_sq"] <= job.summary["baseline_dcor_sq"] / 2
    assert job.summary["clean_accuracy"] >= job.summary["baseline_clean_accuracy"] - 0.03
    strongest = job.results["transfer"].to_frame().tail(3)
    assert strongest.attack.str.startswith("PGD").all() and (strongest.direct <= 0.01).all()


def test_a_fifth_of_the_labels_frees_the_residual_and_edits_colour(run_job):
    summary = run_job({"kind": "disentangle", "preset": "shapes4-disentangle"}).summary
    assert set(summary["training_labels"].values()) == {1600}
    assert summary["residual_dcor_sq"] <= min(0.05, summary["baseline_residual_dcor_sq"] / 2)
    assert summary["edit_accuracy"]["color"] >= 0.9
