from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torch.testing import assert_close
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as reference

from dcorlab.data.images.augment import (
    BYOL_SECOND,
    CROP,
    Augmentation,
    Draws,
    crop_and_flip,
    crop_boxes,
    recolor,
    spin,
)


@pytest.fixture
def images():
    return torch.rand(16, 3, 40, 40, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def draws():
    return Draws.new(np.random.default_rng(0), 16)


@pytest.mark.parametrize(("width", "height", "min_area"), [(900, 900, 0.6), (1200, 800, 0.08)])
def test_boxes_are_distributed_as_torchvisions(width, height, min_area):
    torch.manual_seed(0)
    image = torch.empty(1, height, width)
    theirs = np.array(
        [RandomResizedCrop.get_params(image, (min_area, 1), (3 / 4, 4 / 3)) for _ in range(1500)]
    )
    draws = Draws.new(np.random.default_rng(0), 1500)
    left, top, right, bottom = crop_boxes(draws.crops, np.tile([width, height], (1500, 1)), min_area).T
    assert min(left.min(), top.min()) >= 0 and right.max() <= width and bottom.max() <= height
    for ours, expected in zip((top, left, bottom - top, right - left), theirs.T, strict=True):
        assert ks_2samp(ours, expected).pvalue > 0.001


@pytest.mark.parametrize("quarters", range(4))
def test_a_spin_turns_the_picture_and_blends_its_channels(images, draws, quarters):
    spins = draws.spins.copy()
    spins[:, 0] = quarters / 4
    blends = spins[:, 5:].reshape(16, 3, 3) ** 2
    blends *= (0.6 + 0.8 * spins[:, 2:5, None]) / blends.sum(axis=2, keepdims=True)
    expected = np.einsum("nij,njhw->nihw", blends, np.rot90(images, quarters, axes=(2, 3)))
    expected += 0.16 * (spins[:, 1, None, None, None] - 0.5)
    np.testing.assert_allclose(spin(images, replace(draws, spins=spins)), expected, atol=1e-4)


def test_the_draws_of_released_augmentations_keep_their_place_in_the_stream():
    ours, released = np.random.default_rng(1), np.random.default_rng(1)
    for _ in range(2):
        draws = Draws.new(ours, 4)
        for found in draws.crops, draws.flips, draws.colors:
            np.testing.assert_array_equal(found, released.random(found.shape, dtype=np.float32))
        np.testing.assert_array_equal(draws.jitter_order, released.permutation(4))


def test_a_panorama_falls_back_to_its_centre(draws):
    boxes = crop_boxes(draws.crops, np.tile([3000, 30], (16, 1)), min_area=0.6)
    np.testing.assert_allclose(boxes, np.tile([1480, 0, 1520, 30], (16, 1)))


def test_each_image_gets_its_own_crop_and_flip(draws):
    centres = (torch.arange(200) + 0.5) / 200
    coordinates = torch.stack(
        [centres.expand(200, 200), centres[:, None].expand(200, 200), torch.zeros(200, 200)]
    )
    cropped = crop_and_flip(coordinates.expand(16, 3, 200, 200), CROP, draws).numpy()
    boxes = crop_boxes(draws.crops, np.ones((16, 2)), CROP.min_area)
    for crop, (left, top, right, bottom), flip in zip(cropped, boxes, draws.flips < 0.5, strict=True):
        across = (right, left) if flip else (left, right)
        np.testing.assert_allclose(crop[0, 0, [0, -1]], across, atol=0.005)
        np.testing.assert_allclose(crop[1, [0, -1], 0], (top, bottom), atol=0.005)
    assert 0 < (draws.flips < 0.5).sum() < 16


def test_colour_changes_equal_torchvisions_image_by_image(images, draws):
    augmentation = replace(BYOL_SECOND, blur=0.5, solarize=0.5)
    changed = recolor(images, augmentation, draws)
    for image, ours, row in zip(images, changed, draws.colors.tolist(), strict=True):
        jitter, grayscale, blur, solarize, width = row[:5]
        brightness, contrast, saturation, hue = (2 * value - 1 for value in row[5:])
        jitters = [
            (reference.adjust_brightness, 1 + 0.4 * brightness),
            (reference.adjust_contrast, 1 + 0.4 * contrast),
            (reference.adjust_saturation, 1 + 0.2 * saturation),
            (reference.adjust_hue, 0.1 * hue),
        ]
        for index in draws.jitter_order if jitter < 0.8 else ():
            image = jitters[index][0](image, jitters[index][1])
        if grayscale < 0.2:
            image = reference.rgb_to_grayscale(image, 3)
        if blur < 0.5:
            image = reference.gaussian_blur(image, 5, (0.1 + 1.9 * width) * 40 / 224)
        if solarize < 0.5:
            image = reference.solarize(image, 0.5)
        assert_close(ours, image, atol=1e-3, rtol=0)


def test_blur_at_full_size_is_byols(draws):
    images = torch.rand(2, 3, 224, 224)
    blurred = recolor(images, Augmentation(1, blur=1.0), replace(draws, colors=draws.colors[:2]))
    for image, ours, width in zip(images, blurred, draws.colors[:2, 4].tolist(), strict=True):
        assert_close(ours, reference.gaussian_blur(image, 23, 0.1 + 1.9 * width))
