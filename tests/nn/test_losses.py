import math

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import zscore

from dcorlab.nn.dependence_game import DependenceGame
from dcorlab.nn.simclr_loss import simclr_loss
from dcorlab.nn.vicreg_loss import vicreg_loss
from dcorlab.training.batches import ImageBatch
from dcorlab.training.recipes.embedding import classification, invariance_loss


@pytest.fixture
def views():
    torch.manual_seed(0)
    first = torch.randn(12, 5, dtype=torch.float64) * torch.tensor([0.3, 0.5, 1, 2, 3]) + 1
    return first, first + torch.randn_like(first) / 2


@pytest.mark.parametrize(
    ("options", "error", "encoder_loss"),
    [
        ({"loss": "standardized"}, lambda r: np.mean(r**2), lambda r: 1 - np.mean(r**2)),
        ({"loss": "raw"}, lambda r: np.mean(abs(r)), lambda r: -np.mean(abs(r))),
        (
            {"loss": "margin", "margin": 1.5},
            lambda r: np.mean(abs(r)),
            lambda r: np.mean([max(0, 1.5 - np.mean(abs(row))) for row in r]),
        ),
        (
            {"loss": "margin", "margin": 1.5, "hinge": "element"},
            lambda r: np.mean(abs(r)),
            lambda r: np.mean([max(0, 1.5 - abs(value)) for value in r.flat]),
        ),
    ],
)
def test_the_games_losses_follow_their_formulas(views, options, error, encoder_loss):
    embeddings = views[0]
    game = DependenceGame(5, hidden=3, **options).double()
    targets = zscore(embeddings.numpy()) if options["loss"] == "standardized" else embeddings.numpy()
    residuals = targets - game.values(torch.from_numpy(targets)).detach().numpy()

    played = game.encoder_loss(embeddings)
    assert game(embeddings).item() == pytest.approx(error(residuals), abs=1e-4)
    assert played.reconstruction_error.item() == pytest.approx(error(residuals), abs=1e-4)
    assert played.loss.item() == pytest.approx(encoder_loss(residuals), abs=1e-4)
    assert played.loss != 0


@pytest.mark.parametrize("magnitudes", [False, True])
@pytest.mark.parametrize("loss", ["standardized", "margin", "raw"])
def test_the_encoders_gradient_is_whole(views, loss, magnitudes):
    """Finite differences move the targets, the predictors' inputs and the batch statistics alike."""
    game = DependenceGame(5, loss, hidden=3, margin=2.0, magnitudes=magnitudes).double()
    assert torch.autograd.gradcheck(lambda z: game.encoder_loss(z).loss, views[0].requires_grad_())


def test_each_loss_reaches_its_own_player_only(views):
    embeddings = views[0].requires_grad_()
    game = DependenceGame(5, magnitudes=True).double()
    game.encoder_loss(embeddings).loss.backward()
    assert embeddings.grad.any()
    assert all(parameter.grad is None for parameter in game.parameters())

    embeddings.grad = None
    game(embeddings).backward()
    assert embeddings.grad is None
    assert all(parameter.grad.any() for parameter in game.parameters())


def test_a_constant_dimension_keeps_gradients_finite(views):
    embeddings = views[0].index_fill(1, torch.tensor(2), 0.0).requires_grad_()
    DependenceGame(5, magnitudes=True).double().encoder_loss(embeddings).loss.backward()
    assert embeddings.grad.isfinite().all()


def fitted_error(draw, **options):
    torch.manual_seed(0)
    game = DependenceGame(2, **options)
    optimizer = torch.optim.Adam(game.parameters(), lr=0.01)
    for _ in range(200):
        optimizer.zero_grad()
        game(draw(256)).backward()
        optimizer.step()
    return game(draw(4096)).item()


def parabola(n):
    x = torch.rand(n) * 2 - 1
    return torch.stack([x, x**2], dim=1)


def circle(n):
    angle = torch.rand(n) * 2 * math.pi
    return torch.stack([angle.cos(), angle.sin()], dim=1)


def test_only_two_layer_predictors_see_a_parabola():
    # x gives x² exactly and x² says nothing of x's mean, so the best mean error is 1/2.
    assert fitted_error(parabola) == pytest.approx(0.5, abs=0.05)
    assert fitted_error(parabola, hidden=None) == pytest.approx(1, abs=0.05)


def test_only_magnitudes_reveal_a_circle():
    assert fitted_error(circle) == pytest.approx(1, abs=0.05)
    assert fitted_error(circle, magnitudes=True) == pytest.approx(0.5, abs=0.05)
    assert fitted_error(lambda n: torch.randn(n, 2), magnitudes=True) == pytest.approx(1, abs=0.05)


def test_simclr_follows_its_formula(views):
    rows = np.vstack([view.numpy() for view in views])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    terms = [
        logsumexp([rows[i] @ rows[k] / 0.2 for k in range(24) if k != i])
        - rows[i] @ rows[(i + 12) % 24] / 0.2
        for i in range(24)
    ]
    assert simclr_loss(*views, temperature=0.2).item() == pytest.approx(np.mean(terms))


def test_vicreg_follows_its_formula(views):
    first, second = (view.numpy() for view in views)
    spread = [np.maximum(0, 1 - np.sqrt(view.var(axis=0, ddof=1) + 1e-4)).mean() for view in (first, second)]
    covariance = [2 * (np.triu(np.cov(view.T), 1) ** 2).sum() / 5 for view in (first, second)]
    expected = 7 * np.mean((first - second) ** 2) + 11 * np.mean(spread) + 3 * sum(covariance)
    assert vicreg_loss(*views, invariance=7, variance=11, covariance=3).item() == pytest.approx(expected)


def test_simclr_and_vicreg_equal_lightlys_with_their_gradients(views, monkeypatch):
    monkeypatch.setenv("LIGHTLY_DID_VERSION_CHECK", "True")  # or importing it asks a server
    from lightly.loss import NTXentLoss, VICRegLoss

    views = [view.requires_grad_() for view in views]
    for ours, theirs in (
        (simclr_loss(*views, temperature=0.2), NTXentLoss(temperature=0.2)(*views)),
        (vicreg_loss(*views), VICRegLoss()(*views)),
    ):
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(torch.autograd.grad(ours, views), torch.autograd.grad(theirs, views))


def test_the_log_loss_is_a_mean_over_dimensions_of_the_standardized_error(views):
    game, scores = DependenceGame(5, "log").double(), zscore(views[0].numpy())
    errors = ((scores - game.values(torch.from_numpy(scores)).detach().numpy()) ** 2).mean(axis=0)
    loss, error = game.encoder_loss(views[0])
    assert loss.item() == pytest.approx(-np.log(errors + 0.001).mean(), abs=1e-3)
    assert error.item() == game(views[0]).item() == pytest.approx(errors.mean(), rel=1e-3)


def test_invariance_cannot_be_lowered_by_shrinking(views):
    both = zscore(np.vstack([view.numpy() for view in views]))
    expected = np.mean((both[:12] - both[12:]) ** 2)
    assert invariance_loss(*views).item() == pytest.approx(expected, rel=1e-3)
    assert invariance_loss(views[0] / 2, views[1] / 2).item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("loss", [simclr_loss, vicreg_loss, invariance_loss])
def test_two_view_gradients_match_finite_differences(views, loss):
    assert torch.autograd.gradcheck(loss, tuple(view.clone().requires_grad_() for view in views))


def test_classification_passes_over_unlabelled_images():
    logits = torch.tensor([[0.5, 0.5], [0.9, 0.1], [0.2, 0.8]]).log()

    def loss(labels):
        return classification("kind")(
            [], logits, ImageBatch([], {"kind": torch.tensor(labels)}, torch.arange(3))
        ).item()

    assert loss([0, -1, 1]) == pytest.approx(-(math.log(0.5) + math.log(0.8)) / 2)
    assert loss([-1, -1, -1]) == 0
