import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.special import softmax
from scipy.stats import entropy
from torch.testing import assert_close

from dcorlab.models.backbones import load_backbone
from dcorlab.nn.disentangler import Disentangler, Sizes
from dcorlab.nn.generator import RESOLUTIONS, Generator, ResidualEncoder, _ModulatedConv
from dcorlab.nn.perceptual import PerceptualLoss
from dcorlab.nn.pixel_classifier import PixelClassifier
from dcorlab.training.recipes.disentangling import (
    edit_loss,
    entropy_loss,
    label_loss,
    reflected,
    residual_dependence,
)
from dcorlab.training.recipes.ensemble import dependence_loss, response_loss
from tests.stats import oracle


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_ensembles_term_sums_biased_dcor_of_unit_features_and_spares_earlier_models():
    own, *earlier = (torch.randn(16, width, requires_grad=True) for width in (5, 3, 7))
    unit = [
        each.detach().numpy() / each.detach().norm(dim=1, keepdim=True).numpy() for each in (own, *earlier)
    ]
    loss = dependence_loss(own, earlier)
    assert loss.item() == pytest.approx(sum(oracle.dcor_sq(unit[0], x, False) for x in unit[1:]), abs=1e-5)
    loss.backward()
    assert own.grad.abs().sum() > 0 and all(each.grad is None for each in earlier)


def test_the_term_on_responses_sums_unbiased_dcor_of_them_as_they_are():
    own, *earlier = (torch.randn(16, 6) * torch.rand(16, 1) for _ in range(3))
    expected = sum(oracle.dcor_sq(own, each) for each in earlier)
    assert response_loss(own, earlier).item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("upright", "poses"), [(True, 2), (False, 8)])
def test_reflections_show_every_pose_that_the_images_can_have_and_no_other(upright, poses):
    picture = np.arange(25.0).reshape(5, 5)
    turns = [np.rot90(side, k) for k in range(4) for side in (picture, picture[:, ::-1])][:poses]
    shown = reflected(torch.tensor(picture).expand(200, 1, 5, 5), upright)[:, 0].numpy()
    assert {each.tobytes() for each in shown} == {each.tobytes() for each in turns}


def test_the_edit_loss_asks_for_at_most_one_change_and_leaves_the_classifier_alone(monkeypatch):
    attributes = {"first": "abcd", "second": "abc"}
    model = Disentangler(
        load_backbone("convnet4:random", num_classes=7), attributes, Sizes(16, 4, 64, 4, 1, 8)
    )
    labels = torch.tensor([[1, -1]]).repeat(64, 1)
    logits = [torch.eye(4)[[3] * 64], torch.eye(3)[[2] * 64]]  # the label counts, and else this guess
    before = {name: value.clone() for name, value in model.classifier.state_dict().items()}
    asked = []
    monkeypatch.setattr(
        "dcorlab.training.recipes.disentangling.label_loss",
        lambda read, wanted: asked.append(wanted) or label_loss(read, wanted),
    )
    edit_loss(model, logits, labels, torch.randn(64, 64)).backward()

    changed = asked[0] != torch.tensor([1, 2])
    assert changed.sum(dim=1).max() == 1 and changed.any(dim=0).all()
    assert all(weight.grad is None for weight in model.classifier.parameters())
    assert all(weight.grad.abs().sum() > 0 for weight in model.generator.parameters())
    assert_close(model.classifier.state_dict(), before)
    assert model.classifier.training


def test_the_residuals_term_is_unbiased_dcor_with_the_joined_codes_and_spares_them():
    codes, residual = [torch.randn(16, 3, requires_grad=True) for _ in range(2)], torch.randn(16, 8)
    loss = residual_dependence(codes, residual.requires_grad_())
    assert loss.item() == pytest.approx(
        oracle.dcor_sq(torch.cat(codes, 1).detach(), residual.detach()), abs=1e-5
    )
    loss.backward()
    assert residual.grad.abs().sum() > 0 and all(each.grad is None for each in codes)


def test_cross_entropy_counts_only_labels_and_entropy_only_their_absence():
    logits, labels = [torch.randn(3, 2), torch.randn(3, 4)], torch.tensor([[1, -1], [-1, -1], [0, 3]])
    first, second = (softmax(each.numpy(), axis=1) for each in logits)
    expected = -np.log([first[0, 1], first[2, 0], second[2, 3]]).sum() / 3
    assert label_loss(logits, labels).item() == pytest.approx(expected, rel=1e-5)
    expected = (entropy(first[1]) + entropy(second[0]) + entropy(second[1])) / 3
    assert entropy_loss(logits, labels).item() == pytest.approx(expected, rel=1e-5)
    assert label_loss(logits, torch.full((3, 2), -1)) == 0


def test_the_modulated_convolution_equals_stylegan2s_per_image_weights():
    layer, x, style = _ModulatedConv(3, 5, 4), torch.randn(2, 3, 6, 6), torch.randn(2, 4)
    for image, scale, found in zip(x, layer.to_scale(style), layer(x, style), strict=True):
        weight = layer.conv.weight * scale.view(1, 3, 1, 1)
        weight = weight / weight.square().sum(dim=(1, 2, 3), keepdim=True).sqrt()
        assert_close(found, 2**0.5 * F.leaky_relu(F.conv2d(image, weight, padding=1), 0.2))


@pytest.mark.parametrize("resolution", RESOLUTIONS)
def test_every_resolution_draws_and_trains_every_weight(resolution):
    encoder, generator = ResidualEncoder(resolution, 128, 4), Generator(resolution, 6, 128, 4, depth=2)
    images = torch.rand(2, 3, resolution, resolution)
    with torch.autocast("cpu", torch.bfloat16, enabled=resolution == 16):
        drawn = generator(torch.randn(2, 6), encoder(images))
    assert drawn.shape == images.shape
    F.l1_loss(drawn.float(), images).backward()
    assert all(weight.grad.abs().sum() > 0 for weight in (*encoder.parameters(), *generator.parameters()))


@pytest.mark.parametrize("name", ["convnet4:random", "test_vit:random"])
def test_the_perceptual_loss_grows_with_the_damage_and_leaves_its_backbone_alone(name):
    backbone = load_backbone(name)
    before, loss = backbone.fingerprint(), PerceptualLoss(backbone, 32, torch.device("cpu"))
    images, noise = torch.rand(2, 3, 32, 32), torch.randn(2, 3, 32, 32, requires_grad=True)
    none, little, much = (loss(images + size * noise, images) for size in (0, 0.05, 0.3))
    assert none.item() == pytest.approx(0, abs=1e-5) and 1e-3 < little < much
    much.backward()
    assert noise.grad.abs().sum() > 0 and backbone.fingerprint() == before


def test_the_cifar_resnet_has_the_published_size_and_normalises_pixels_itself():
    backbone, images = load_backbone("resnet18_cifar:random", num_classes=10), torch.rand(1, 3, 32, 32)
    assert sum(weight.numel() for weight in backbone.module.parameters()) == 11_173_962
    mean, std = torch.tensor([backbone.preprocessing.mean, backbone.preprocessing.std])[..., None, None]
    assert backbone.module.forward_features(images).shape == (1, 512, 4, 4)
    assert_close(PixelClassifier(backbone).classify(images), backbone.module((images - mean) / std))
