import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from dcorlab.base.errors import InputError
from dcorlab.features.extraction import extract_features
from dcorlab.models.layouts import Layout
from dcorlab.models.taps import find_blocks


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def hook_count(model):
    return sum(len(module._forward_hooks) for module in model.modules())


@pytest.fixture(scope="module")
def resnet():
    return timm.create_model("resnet10t").eval()


def tiny_vit(**options):
    sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 2, "num_heads": 2}
    return timm.models.VisionTransformer(**{**sizes, **options}).eval()


@torch.no_grad()
def test_34_images_at_batch_16_keep_their_short_last_batch(resnet):
    images = noise(34, 3, 32, 32)
    features = extract_features(resnet, DataLoader(TensorDataset(images, torch.arange(34)), 16), ["layer4"])
    torch.testing.assert_close(features["layer4"], resnet.forward_features(images).mean(dim=(2, 3)))


@torch.no_grad()
def test_nested_taps_keep_their_labels(resnet):
    images = noise(5, 3, 64, 64)
    features = extract_features(resnet, [images], ["layer4", "layer4.0.conv1"], "flatten")
    (third,) = resnet.forward_intermediates(images, indices=[3], intermediates_only=True)
    assert list(features) == ["layer4", "layer4.0.conv1"]
    torch.testing.assert_close(features["layer4"], resnet.layer4(third).flatten(1))
    torch.testing.assert_close(features["layer4.0.conv1"], resnet.layer4[0].conv1(third).flatten(1))


@pytest.mark.parametrize("pooling", ["auto", "flatten"])
def test_an_in_place_relu_does_not_change_the_layer_before_it(pooling):
    model, inputs = nn.Sequential(nn.Linear(4, 6), nn.ReLU(inplace=True)), noise(9, 4)
    features = extract_features(model, [inputs], ["0"], pooling)["0"]
    assert features.min() < 0
    torch.testing.assert_close(features, model[0](inputs))


def test_a_tuple_output_gives_its_first_tensor():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(3, 5, batch_first=True)

        def forward(self, sequences):
            return {"loss": None, "last": self.lstm(sequences)[0][:, -1]}

    model, sequences = Recurrent(), noise(6, 7, 3)
    features = extract_features(model, [sequences], ["lstm", "embedding"])
    torch.testing.assert_close(features["lstm"], model.lstm(sequences)[0].mean(dim=1))
    torch.testing.assert_close(features["embedding"], model(sequences)["last"])


def test_the_model_is_left_as_it_was():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5).eval())
    extract_features(model, [noise(8, 4)])
    assert [part.training for part in model] == [True, True, False]
    assert model[1].num_batches_tracked == 0
    assert hook_count(model) == 0


def test_an_unknown_layer_suggests_the_nearest(resnet):
    with pytest.raises(InputError, match=r"no layer 'layer5'\. Did you mean 'layer4'\?"):
        extract_features(resnet, [noise(1, 3, 32, 32)], ["layer5"])


def test_layers_that_run_twice_or_never_are_refused():
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks, self.act = nn.ModuleList([nn.Linear(4, 4)]), nn.ReLU()

        def forward(self, x):
            return self.act(self.blocks[0](self.act(x)))

    model = Odd()
    with pytest.raises(InputError, match="more than once"):
        extract_features(model, [noise(3, 4)], ["act"])
    with pytest.raises(InputError, match=r"never calls layer 'blocks'.*'blocks\.0'"):
        extract_features(model, [noise(3, 4)], ["blocks"])
    assert hook_count(model) == 0


def test_a_shuffling_loader_is_refused():
    with pytest.raises(InputError, match="shuffle"):
        extract_features(nn.Linear(4, 2), DataLoader(noise(8, 4), 4, shuffle=True))


@torch.no_grad()
@pytest.mark.parametrize("size", [(32, 32), (24, 56)])
def test_a_vit_gives_its_class_token_and_means_over_patches_only(size):
    model, images = tiny_vit(reg_tokens=4, img_size=size), noise(3, 3, *size)
    ((patches, prefix),) = model.forward_intermediates(
        images, indices=[0], return_prefix_tokens=True, intermediates_only=True
    )
    torch.testing.assert_close(extract_features(model, [images])["blocks.0"], prefix[:, 0])
    mean = extract_features(model, [images], pooling="mean")["blocks.0"]
    torch.testing.assert_close(mean, patches.mean(dim=(2, 3)))
    tokens = torch.cat([prefix, patches.flatten(2).transpose(1, 2)], dim=1)
    assert torch.equal(Layout.of(model).as_map(tokens, size[0] / size[1]), patches)


@torch.no_grad()
def test_a_vit_without_a_class_token_gives_its_mean():
    model, images = tiny_vit(class_token=False, global_pool="avg"), noise(3, 3, 32, 32)
    (patches,) = model.forward_intermediates(images, indices=[1], intermediates_only=True)
    torch.testing.assert_close(extract_features(model, [images])["blocks.1"], patches.mean(dim=(2, 3)))


@torch.no_grad()
def test_swin_is_pooled_over_positions_even_when_every_axis_is_as_long():
    model = timm.models.SwinTransformer(
        32, embed_dim=8, depths=(1, 1), num_heads=(1, 1), window_size=4
    ).eval()
    images = noise(3, 3, 32, 32)
    expected = model.forward_intermediates(images, intermediates_only=True)
    assert expected[0].shape[1:] == (8, 8, 8)
    features = extract_features(model, [images])
    assert list(features) == ["layers.0.blocks.0", "layers.1.blocks.0"]
    for found, stage in zip(features.values(), expected, strict=True):
        torch.testing.assert_close(found, stage.mean(dim=(2, 3)))


def test_a_channels_last_layer_inside_a_cnn_is_pooled_over_positions():
    model = timm.models.ConvNeXt(depths=(1, 1, 1, 1), dims=(12, 12, 12, 12))
    (features,) = extract_features(model, [noise(2, 3, 32, 32)], ["stages.0.blocks.0.norm"]).values()
    assert features.shape == (2, 12)


@pytest.mark.parametrize(
    ("name", "count", "last"),
    [
        ("resnet18", 8, "layer4.1"),
        ("resnet50", 16, "layer4.2"),
        ("vit_tiny_patch16_224", 12, "blocks.11"),
        ("swin_tiny_patch4_window7_224", 12, "layers.3.blocks.1"),
        ("convnext_atto", 12, "stages.3.blocks.1"),
        ("efficientnet_b0", 16, "blocks.6.0"),
        ("regnetx_002", 13, "s4.b7"),
        ("densenet121", 4, "features.denseblock4"),
        ("mobilevit_xxs", 10, "stages.4.1"),
        ("vgg11", 6, "features.20"),
    ],
)
def test_blocks_are_those_of_the_architectures_paper(name, count, last):
    with torch.device("meta"):
        blocks = find_blocks(timm.create_model(name))
    assert (len(blocks), blocks[-1]) == (count, last)


@torch.no_grad()
def test_shuffled_channels_are_still_channels():
    model, images = torchvision.models.shufflenet_v2_x0_5().eval(), noise(3, 3, 32, 32)
    expected = model.stage2(model.maxpool(model.conv1(images))).mean(dim=(2, 3))
    torch.testing.assert_close(extract_features(model, [images], ["stage2"])["stage2"], expected)


def test_a_squeeze_and_excitation_gate_is_no_block():
    with torch.device("meta"):
        blocks = find_blocks(torchvision.models.efficientnet_b0())
    assert (len(blocks), blocks[-1]) == (16, "features.7.0")
