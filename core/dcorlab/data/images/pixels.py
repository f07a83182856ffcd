"""From an image set to uint8 arrays: decoded once and kept, or batch by batch in loader processes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from dcorlab.base.atomic import replacing
from dcorlab.base.errors import InputError
from dcorlab.data.images.augment import Augmentation, Draws, crop_boxes
from dcorlab.data.images.decoding import central_part
from dcorlab.data.samples import Samples


@dataclass(frozen=True)
class View:
    """How one network sees an image. The default `mean` and `std` leave pixels in [0, 1].

    With no augmentation the shorter side is resized to `size / crop_pct` and the centre is cut out.
    """

    size: int
    mean: Sequence[float] = (0.0, 0.0, 0.0)
    std: Sequence[float] = (1.0, 1.0, 1.0)
    augmentation: Augmentation | None = None
    crop_pct: float = 1.0
    interpolation: str = "bicubic"


@dataclass(frozen=True)
class Request:
    """The images of one batch, with each view's draws; a view without draws is not augmented."""

    indices: np.ndarray
    draws: Sequence[Draws | None]


def stream_pixels(
    images: Samples, views: Sequence[View], requests: Iterable[Request], workers: int, pin: bool = False
) -> Iterator[tuple[Request, list[Tensor]]]:
    """Each request with its views [n, size, size, 3], cropped and flipped, read ahead by `workers`."""
    loader = DataLoader(
        _Decoder(images, views),
        batch_size=None,
        sampler=requests,
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=pin,
        generator=torch.Generator(),  # or starting the loader would draw from the training's generator
    )
    for request, pixels in loader:
        if isinstance(pixels, InputError):
            raise pixels
        yield request, pixels


def resident_pixels(images: Samples, view: View, workers: int, cache_dir: Path | None) -> Tensor:
    """All the images [n, size, size, 3], unaugmented."""

    def decode() -> Tensor:
        pixels = torch.empty(len(images), view.size, view.size, 3, dtype=torch.uint8)
        parts = np.array_split(np.arange(len(images)), len(images) // 256 + 1)
        for request, (part,) in stream_pixels(
            images, [view], [Request(each, [None]) for each in parts], workers
        ):
            pixels[request.indices] = part
        return pixels

    if cache_dir is None:
        return decode()
    key = f"{images.content_fingerprint('image')}-{view.size}-{view.crop_pct}-{view.interpolation}"
    file = cache_dir / "pixels" / f"{key}.npy"
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):
        with suppress(OSError, ValueError, EOFError):  # missing or cut short
            return torch.from_numpy(np.load(file))
        pixels = decode()
        with replacing(file) as draft:
            np.save(draft, pixels.numpy())
        return pixels


def default_workers(device: torch.device) -> int:
    """A GPU gets this rank's share of the cores. On a CPU the training itself needs them."""
    if device.type != "cuda":
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1")) - 1, 1), 16)


class _Decoder(Dataset):
    def __init__(self, images: Samples, views: Sequence[View]) -> None:
        self.images = images
        self.views = views

    def __getitem__(self, request: Request) -> tuple[Request, list[Tensor] | InputError]:
        batch = [np.empty((len(request.indices), view.size, view.size, 3), np.uint8) for view in self.views]
        for row, index in enumerate(request.indices):
            try:
                image = self.images.image(index)
            except InputError as error:
                return request, error  # raised in a loader process, its message would gain a traceback
            for pixels, view, draws in zip(batch, self.views, request.draws, strict=True):
                crop = _random_crop(image, view, draws, row) if draws else _central_crop(image, view)
                pixels[row] = np.asarray(crop)
        return request, [torch.from_numpy(pixels) for pixels in batch]


def _unchanged(item: object) -> object:
    return item


def _central_crop(image: Image.Image, view: View) -> Image.Image:
    """The pixels of timm's evaluation transform, so that a saved encoder behaves as it was measured."""
    image = central_part(image)
    shorter = int(view.size / view.crop_pct)
    width, height = (shorter * side // min(image.size) for side in image.size)
    left, top = round((width - view.size) / 2), round((height - view.size) / 2)
    resized = image.resize((width, height), Image.Resampling[view.interpolation.upper()])
    return resized.crop((left, top, left + view.size, top + view.size))


def _random_crop(image: Image.Image, view: View, draws: Draws, row: int) -> Image.Image:
    assert view.augmentation is not None
    box = crop_boxes(draws.crops[row : row + 1], np.array([image.size]), view.augmentation.min_area)[0]
    crop = image.resize((view.size, view.size), Image.Resampling.BILINEAR, box=tuple(box))
    return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if draws.flips[row] < 0.5 else crop
