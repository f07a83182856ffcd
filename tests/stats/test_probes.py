import numpy as np
import pytest
import torch
from scipy.stats import binomtest, norm
from sklearn.linear_model import Ridge as ReferenceRidge

from dcorlab.stats._scores import difference_of_shares, share_of
from dcorlab.stats.probes import Probes, held_out_predictions, probe_score
from dcorlab.stats.ridge import Ridge


def classes_in_noise(n, d, signal, seed=0):
    random = np.random.default_rng(seed)
    labels, x = random.integers(4, size=n), random.normal(size=(n, d))
    x[:, :4] += signal * np.eye(4)[labels]
    return x @ rotation(d, seed), labels


def rotation(d, seed):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(d, d)))[0]


def whitened(x, power):
    axes, singular, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    return (axes * singular ** (1 - power))[:, : len(x) - 1]


def gains(x, y, targets, groups=None):
    probes = Probes(torch.as_tensor(targets), groups)
    first, second = probes.probe(torch.as_tensor(x)), probes.probe(torch.as_tensor(y))
    both = probes.both(first, second)
    return probes.gain(first, second, both), probes.gain(second, first, both)


@pytest.mark.parametrize("width", [5, 60], ids=["by columns", "by rows"])
def test_the_closed_form_is_ridge_regression(width):
    random = np.random.default_rng(0)
    x, y, unseen = random.normal(size=(40, width)), random.normal(size=(40, 2)), np.arange(40) % 5 == 0
    (found,) = Ridge(torch.tensor(x), torch.tensor(y), torch.arange(40) % 5).predict(
        torch.tensor(unseen), [3]
    )
    x, mean = np.c_[x, np.ones(40)], y[~unseen].mean(axis=0)
    reference = ReferenceRidge(3, fit_intercept=False).fit(x[~unseen], y[~unseen] - mean)
    np.testing.assert_allclose(found, reference.predict(x[unseen]) + mean, atol=1e-10)


def test_no_target_of_a_fold_reaches_its_own_predictions():
    x, y, folds = torch.randn(50, 8).double(), torch.randn(50, 1).double(), torch.arange(50) % 5
    before, after = (
        Ridge(x, wanted, folds).fit() for wanted in (y, y + 9 * x[:, :1] * (folds == 2)[:, None])
    )
    assert torch.equal(before.predictions[folds == 2], after.predictions[folds == 2])


def test_scores_reach_what_theory_allows():
    random = torch.Generator().manual_seed(0)
    x, noise = torch.randn(1500, 4, generator=random), torch.randn(1500, generator=random)
    explained = probe_score(x, x[:, 0] + noise, nonlinear=False)
    assert explained.value == pytest.approx(1 - float(noise.var() / (x[:, 0] + noise).var()), abs=0.01)
    labels = torch.arange(1500) % 2
    accuracy = probe_score(x + labels[:, None], labels, nonlinear=False)
    assert accuracy.low < norm.cdf(1) < accuracy.high
    wilson = binomtest(round(accuracy.value * 1500), 1500).proportion_ci(method="wilson")
    assert accuracy[1:] == pytest.approx(tuple(wilson), abs=1e-9)


def test_predictions_are_in_the_targets_own_terms():
    x = np.random.default_rng(0).normal(size=(60, 2))
    words, amounts = np.where(x[:, 0] > 0, "up", "down"), 100 + 7 * x[:, 1]
    found = held_out_predictions(x, words, nonlinear=False)
    assert (found.predictions == words).tolist() == found.merits.tolist() and found.score.value > 0.9
    np.testing.assert_allclose(
        held_out_predictions(x, amounts, nonlinear=False).predictions[:, 0], amounts, 1e-4
    )


def test_only_the_nonlinear_probe_reads_a_product():
    x = torch.randn(600, 12, generator=torch.Generator().manual_seed(0))
    labels = (x[:, 0] * x[:, 1] > 0).long()
    with torch.no_grad():
        assert probe_score(x, labels, nonlinear=False).value < 0.6 < 0.85 < probe_score(x, labels).value


def test_a_group_is_never_scored_by_a_probe_that_saw_it():
    random = torch.Generator().manual_seed(0)
    x, labels = torch.randn(60, 100, generator=random).repeat(3, 1), (torch.arange(60) % 2).repeat(3)
    assert probe_score(x, labels, groups=range(180), nonlinear=False).value > 0.9
    grouped = probe_score(x, labels, groups=torch.arange(60).repeat(3), nonlinear=False)
    assert probe_score(x, labels, nonlinear=False) == grouped
    assert grouped.low < 0.5 < grouped.high and grouped.high - grouped.low > 0.2


COPIES = {
    "rescaled": lambda x: x * np.logspace(0, -4, x.shape[1]),
    "rotated": lambda x: x @ rotation(x.shape[1], 1),
    "half whitened": lambda x: whitened(x, 0.5),
    "whitened": lambda x: whitened(x, 1),
    "badly conditioned": lambda x: x * np.logspace(0, -4, x.shape[1]) @ rotation(x.shape[1], 1),
    "cubed": lambda x: x**3,
}


@pytest.mark.parametrize("width", [16, 300])
@pytest.mark.parametrize("copy", COPIES)
def test_an_invertible_copy_neither_adds_nor_lacks_anything(copy, width):
    x, labels = classes_in_noise(120, width, signal=4)
    assert not any(gain.clear for gain in gains(x, COPIES[copy](x).astype(np.float32), labels))


@pytest.mark.parametrize("width", [16, 300])
def test_a_model_that_knows_more_is_found(width):
    x, labels = classes_in_noise(120, width, signal=5)
    y = np.random.default_rng(1).normal(size=x.shape) + (labels < 2)[:, None] * 3 / width**0.5
    adds, added = gains(x, y, labels)
    assert adds.clear and not added.clear


def test_a_noisy_and_badly_conditioned_copy_lacks_nothing_that_its_rebuilding_finds():
    x, labels = classes_in_noise(200, 90, signal=3)
    y = COPIES["badly conditioned"](x + 0.05 * np.random.default_rng(2).normal(size=x.shape))
    adds, _ = gains(x, y, labels)
    assert not adds.copy and adds.score.low < 0 < adds.score.high


def test_each_part_of_a_sum_adds_its_share_of_the_variance():
    x, y, noise = np.random.default_rng(0).normal(size=(3, 600, 2))
    for gain in gains(x, y, x[:, 0] + y[:, 0] + noise[:, 0]):
        assert gain.clear and gain.score.low < 1 / 3 < gain.score.high


def test_a_difference_of_shares_matches_the_published_formula():
    # Agresti and Min (2005) add a half to each cell of the 2×2 table.
    changes = torch.tensor([1] * 16 + [-1] * 8 + [0] * 62)
    reach = 1.959964 * ((16.5 + 8.5) - 8**2 / 88) ** 0.5 / 88
    assert difference_of_shares(changes) == pytest.approx((8 / 86, 8 / 88 - reach, 8 / 88 + reach))


def test_listing_every_sample_three_times_narrows_no_interval():
    hits, groups = torch.arange(400) % 5 == 0, torch.arange(400).repeat(3)
    for score in share_of, difference_of_shares:
        assert score(hits.repeat(3), groups) == pytest.approx(score(hits), abs=3e-4)
