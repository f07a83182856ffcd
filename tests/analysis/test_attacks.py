import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.testing import assert_close

from dcorlab.analysis.attacks import fgm, pgd
from dcorlab.analysis.probe import linear_probe
from dcorlab.analysis.transfer import Attack, score_attacks


def problem(classes=3, seed=0, hidden=False):
    torch.manual_seed(seed)
    layers = [nn.Linear(48, 48), nn.Tanh()] if hidden else []
    model = nn.Sequential(nn.Flatten(), *layers, nn.Linear(48, classes))
    images = torch.rand(64, 3, 4, 4)
    return model, images, model(images).argmax(dim=1)


@given(
    radius=st.lists(st.floats(0, 0.5), min_size=3, max_size=3),
    step=st.floats(0, 2),
    clip=st.booleans(),
)
def test_attacks_stay_within_each_channels_radius(radius, step, clip):
    model, images, labels = problem(hidden=True)
    for attacked in (
        fgm(model, images, labels, radius, clip),
        pgd(model, images, labels, radius, step, 3, clip),
    ):
        assert ((attacked - images).abs().amax(dim=(0, 2, 3)) <= torch.tensor(radius) + 1e-7).all()
        assert not clip or 0 <= attacked.min() <= attacked.max() <= 1


def test_fgm_is_the_sign_of_the_cross_entropys_gradient():
    model, images, labels = problem(hidden=True)
    model, images = model.double(), images.double().requires_grad_()
    (gradient,) = torch.autograd.grad(F.cross_entropy(model(images), labels), images)
    assert_close(fgm(model, images, labels, 0.25, clip=False), images + 0.25 * gradient.sign())
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("confidence", [1, 1e5])
def test_pgd_finds_a_linear_models_worst_case_even_when_its_softmax_saturates(confidence):
    model, images, labels = problem(classes=2)
    weight = model[-1].weight.detach()
    worst = images + 0.1 * (weight[1 - labels] - weight[labels]).sign().view_as(images)
    assert_close(pgd(lambda x: confidence * model(x), images, labels, 0.1, 0.05, 5, clip=False), worst)


def test_normalized_units_bound_the_change_of_the_normalised_input():
    model, images, labels = problem()
    std = (0.1, 0.2, 0.4)
    for method in ("FGM", "PGD"):
        change = Attack(method, 0.03, std, clip=False)(model, images, labels) - images
        assert_close(change.abs().amax(dim=(0, 2, 3)) / torch.tensor(std), torch.full((3,), 0.03))


def test_normalised_images_and_bad_radii_are_refused():
    model, images, labels = problem()
    with pytest.raises(ValueError, match="images must lie in"):
        fgm(model, images - 0.5, labels, 0.1)
    for radius in (-0.1, [0.1, 0.1], float("nan")):
        with pytest.raises(ValueError, match="radius"):
            fgm(model, images, labels, radius)


def test_an_attack_transfers_to_a_twin_but_not_to_a_model_that_reads_other_pixels():
    def reader(channel):
        return lambda x: (x[:, channel].mean(dim=(1, 2)) - 0.5)[:, None] * torch.tensor([-1.0, 1.0])

    labels = torch.arange(10) % 2
    images = (0.45 + 0.1 * labels).view(-1, 1, 1, 1).expand(-1, 3, 4, 4)
    models, attack = {"first": reader(0), "twin": reader(0), "other": reader(1)}, Attack("FGM", 0.1)
    batches = zip(images.split(4), labels.split(4), strict=True)
    hits = score_attacks(models, dict.fromkeys(models, "first"), [attack], batches)[attack]
    assert {name: int(each.sum()) for name, each in hits.transferred.items()} == {
        "first": 0,
        "twin": 0,
        "other": 10,
    }
    assert not any(each.any() for each in hits.direct.values())


def test_the_probe_is_scikit_learns_logistic_regression():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=200)
    features = (random.normal(size=(200, 5)) + np.eye(5)[labels]) * [1, 2, 3, 1, 5] + 7
    scaled = StandardScaler().fit_transform(features)
    expected = LogisticRegression(tol=1e-8).fit(scaled, labels).predict_proba(scaled)
    inputs = torch.tensor(features, dtype=torch.float32)
    found = linear_probe(inputs, torch.tensor(labels), 3)(inputs).softmax(dim=1)
    np.testing.assert_allclose(found, expected, atol=2e-3)
