"""Augmentation of a whole batch at once, on its device, with separate random choices for each image."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_CROP_ATTEMPTS = 10


@dataclass(frozen=True)
class Augmentation:
    """A random resized crop and a flip; then colour changes, each with its probability, and a `spin`."""

    min_area: float
    jitter: float = 0.0
    grayscale: float = 0.0
    blur: float = 0.0
    solarize: float = 0.0
    spin: bool = False


LIGHT = Augmentation(min_area=0.6)
CROP = Augmentation(min_area=0.08)
COLOR = Augmentation(min_area=0.3, jitter=0.8, grayscale=0.2)
BYOL_FIRST = Augmentation(min_area=0.08, jitter=0.8, grayscale=0.2, blur=1.0)
BYOL_SECOND = Augmentation(min_area=0.08, jitter=0.8, grayscale=0.2, blur=0.1, solarize=0.2)
SPIN = Augmentation(min_area=1.0, spin=True)

# By name, the augmentations of a first and a second view.
AUGMENTATIONS: dict[str, tuple[Augmentation | None, Augmentation | None]] = {
    "none": (None, None),
    "light": (LIGHT, LIGHT),
    "crop": (CROP, CROP),
    "color": (COLOR, COLOR),
    "byol": (BYOL_FIRST, BYOL_SECOND),
    "spin": (SPIN, SPIN),
}


@dataclass(frozen=True)
class Draws:
    """The uniform random numbers behind one batch's augmentation, with a row for each image."""

    crops: np.ndarray  # [n, attempts, 4]
    flips: np.ndarray  # [n]
    colors: np.ndarray  # [n, 9]
    jitter_order: np.ndarray  # [4], shared by the batch
    spins: np.ndarray  # [n, 14]

    @classmethod
    def new(cls, random: np.random.Generator, count: int, rows: slice = slice(None)) -> Self:
        """`rows` of a batch of `count`, so that an image's draws do not depend on the number of ranks."""
        shapes = (count, _CROP_ATTEMPTS, 4), (count,), (count, 9)
        crops, flips, colors = (random.random(shape, dtype=np.float32)[rows] for shape in shapes)
        # From a stream of their own: a stored run must resume with the draws above as they were.
        spins = random.spawn(1)[0].random((count, 14), dtype=np.float32)[rows]
        return cls(crops, flips, colors, random.permutation(4), spins)


def crop_boxes(draws: np.ndarray, sizes: np.ndarray, min_area: float) -> np.ndarray:
    """[n, 4] left, top, right and bottom for images of `sizes` [n, 2], as RandomResizedCrop picks them."""
    area = sizes.prod(axis=1, keepdims=True) * (min_area + (1 - min_area) * draws[..., 0])
    aspect = (4 / 3) ** (2 * draws[..., 1] - 1)
    attempts = np.stack([np.sqrt(area * aspect), np.sqrt(area / aspect)], axis=2)
    fits = np.logical_and.reduce(attempts <= sizes[:, None], axis=2)
    first = np.arange(len(sizes)), fits.argmax(axis=1)
    found = fits[first][:, None]
    # When no attempt fits, take the largest central box of an allowed aspect.
    extent = np.where(found, attempts[first], np.minimum(sizes, sizes[:, ::-1] * 4 / 3))
    corner = (sizes - extent) * np.where(found, draws[first][:, 2:], 0.5)
    return np.hstack([corner, np.minimum(corner + extent, sizes)])


def crop_and_flip(images: Tensor, augmentation: Augmentation, draws: Draws) -> Tensor:
    """Resample square images [n, 3, size, size] from their random boxes."""
    left, top, right, bottom = crop_boxes(draws.crops, np.ones((len(images), 2)), augmentation.min_area).T
    affine = np.zeros((len(images), 2, 3), dtype=np.float32)
    affine[:, 0, 0] = np.where(draws.flips < 0.5, left - right, right - left)
    affine[:, 1, 1] = bottom - top
    affine[:, 0, 2] = left + right - 1
    affine[:, 1, 2] = top + bottom - 1
    grid = functional.affine_grid(_beside(images, affine), list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def recolor(images: Tensor, augmentation: Augmentation, draws: Draws) -> Tensor:
    """BYOL's colour changes, on images [n, 3, h, w] in [0, 1]."""
    columns = _beside(images, draws.colors).T[:, :, None, None, None]
    jitter, grayscale, blur, solarize, blur_width, *strengths = columns
    if augmentation.jitter:
        jittered = images
        for index in draws.jitter_order:
            change, limit = _JITTERS[index]
            jittered = change(jittered, limit * (2 * strengths[index] - 1))
        images = torch.where(jitter < augmentation.jitter, jittered, images)
    if augmentation.grayscale:
        images = torch.where(grayscale < augmentation.grayscale, _gray(images), images)
    if augmentation.blur:
        # BYOL's widths are for 224 px; unscaled, they would wipe out a small image.
        sigma = (0.1 + 1.9 * blur_width) * images.shape[-1] / 224
        images = torch.where(blur < augmentation.blur, _blur(images, sigma), images)
    if augmentation.solarize:
        images = torch.where((solarize < augmentation.solarize) & (images >= 0.5), 1 - images, images)
    return images


def spin(images: Tensor, draws: Draws) -> Tensor:
    """Turn square images [n, 3, size, size] by any angle, and make each channel a random blend of all three.

    Two views then share neither orientation nor colour, which a network otherwise learns before texture.
    """
    turn, shift, gains, blends = _beside(images, draws.spins).split([1, 1, 3, 9], dim=1)
    cos, sin, zero = (2 * torch.pi * turn).cos(), (2 * torch.pi * turn).sin(), torch.zeros_like(turn)
    affine = torch.cat([cos, -sin, zero, sin, cos, zero], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
    turned = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    blends = functional.normalize(blends.reshape(-1, 3, 3).square(), p=1, dim=2)
    blended = (blends * (0.6 + 0.8 * gains[..., None])) @ turned.flatten(2)
    return blended.view(images.shape) + 0.16 * (shift[..., None, None] - 0.5)


def _beside(images: Tensor, values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).to(images.device, images.dtype, non_blocking=True)


def _gray(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _brightness(images: Tensor, change: Tensor) -> Tensor:
    return (images * (1 + change)).clamp(0, 1)


def _contrast(images: Tensor, change: Tensor) -> Tensor:
    return (images + change * (images - _gray(images).mean(dim=(2, 3), keepdim=True))).clamp(0, 1)


def _saturation(images: Tensor, change: Tensor) -> Tensor:
    return (images + change * (images - _gray(images))).clamp(0, 1)


def _hue(images: Tensor, turn: Tensor) -> Tensor:
    """Turn the HSV hue, counted here in sixths of the circle."""
    red, green, blue = images.split(1, dim=1)
    value = torch.maximum(torch.maximum(red, green), blue)
    chroma = value - torch.minimum(torch.minimum(red, green), blue)
    off_red = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = torch.where(value == red, green - blue, off_red) / chroma.clamp(min=1e-8) + 6 * turn
    sector = torch.cat([hue + 5, hue + 3, hue + 1], dim=1) % 6
    return value - chroma * torch.minimum(sector, 4 - sector).clamp(0, 1)


_JITTERS = (_brightness, 0.4), (_contrast, 0.4), (_saturation, 0.2), (_hue, 0.1)


def _blur(images: Tensor, sigma: Tensor) -> Tensor:
    """A separable Gaussian a tenth of the image wide, with its own `sigma` [n, 1, 1, 1] for each image."""
    radius = max(images.shape[-1] // 20, 1)
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    kernels = (-((offsets / sigma) ** 2) / 2).softmax(dim=3).repeat_interleave(3, dim=0)
    planes = functional.pad(images, [radius] * 4, mode="reflect").flatten(0, 1)[None]
    for kernel in kernels, kernels.mT:
        planes = functional.conv2d(planes, kernel, groups=len(kernels))
    return planes.reshape(images.shape)
