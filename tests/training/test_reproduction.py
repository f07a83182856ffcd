"""The presets at full size, against the figures that the documentation promises."""

import pytest
import torch

pytestmark = pytest.mark.reproduction
needs_gpu = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="trains ResNet-18 for hours without a GPU"
)


@pytest.fixture
def train(run_job):
    return lambda preset, seed=0: run_job({"kind": "train", "preset": preset, "seed": seed}).summary


@pytest.mark.parametrize("seed", range(3))
def test_the_game_keeps_colour_that_the_baseline_drops(train, seed):
    baseline, adversarial = train("shapes4-baseline", seed), train("shapes4-adversarial", seed)
    assert adversarial["knn"]["color"] >= baseline["knn"]["color"] + 0.4
    assert adversarial["knn"]["shape"] >= 0.95
    assert adversarial["mean_dcor_sq"] < baseline["mean_dcor_sq"]


@pytest.mark.parametrize("seed", range(3))
def test_the_pure_game_converges(train, seed):
    summary = train("shapes4-convergence", seed)
    assert summary["reconstruction_error"] == pytest.approx(1, abs=0.1)
    assert summary["mean_dcor_sq"] <= 0.02


@needs_gpu
def test_resnet18_converges_further_with_two_layer_predictors(train):
    two_layer = train("shapes4-large-convergence")["mean_dcor_sq"]
    assert two_layer <= 0.001
    assert train("shapes4-large-convergence-linear")["mean_dcor_sq"] >= 5 * two_layer


@needs_gpu
def test_resnet18_keeps_colour_with_the_margin(train):
    baseline, adversarial = train("shapes4-large-baseline"), train("shapes4-large-adversarial")
    assert adversarial["knn"]["color"] >= baseline["knn"]["color"] + 0.6
    assert adversarial["knn"]["shape"] >= 0.99
