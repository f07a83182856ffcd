"""Training batches as a function of the seed and the step, so that a run can resume at any step."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.data.images.augment import Draws, crop_and_flip, recolor, spin
from dcorlab.data.images.pixels import Request, View, default_workers, resident_pixels, stream_pixels
from dcorlab.data.samples import Samples
from dcorlab.models.batches import to_device
from dcorlab.training.distributed import rank, world_size

_RESIDENT_BYTES = 2 * 2**30


@dataclass(frozen=True)
class ImageBatch:
    """This rank's share of a batch, on the device."""

    views: list[Tensor]  # each [n, 3, size, size] normalised, channels-last
    labels: dict[str, Tensor]  # by column, [n] int64; -1 is unlabelled
    indices: Tensor  # [n] positions in the image set

    @property
    def images(self) -> Tensor:
        return self.views[0]


class Batches:
    """Shuffled batches of `batch_size` images over all ranks; an epoch leaves out its last, short batch.

    A set that fits in 2 GiB is decoded once and stays on the device as uint8. A larger one is decoded
    and cropped by loader processes. Colour changes and normalisation always run on the device.
    """

    def __init__(
        self,
        images: Samples,
        views: Sequence[View],
        batch_size: int,
        device: torch.device,
        *,
        seed: int = 0,
        workers: int | None = None,
        cache_dir: Path | None = None,
    ) -> None:
        self.images = images
        self.views = list(views)
        self.batch_size = batch_size
        self.device = device
        self.seed = seed
        self._workers = default_workers(device) if workers is None else workers
        self._labels = {
            name: torch.tensor(column.codes, device=device) for name, column in images.labels.items()
        }
        self._statistics = [
            torch.tensor([view.mean, view.std], device=device)[..., None, None] for view in views
        ]
        self._resident = self._load_resident(cache_dir)

    @property
    def fingerprint(self) -> str:
        return self.images.fingerprint

    def __len__(self) -> int:
        """Steps in an epoch."""
        if len(self.images) < self.batch_size:
            raise InputError(
                f"{self.images.name} has {len(self.images)} training images, fewer than one batch of "
                f"{self.batch_size}. Lower 'batch_size'."
            )
        if self.batch_size % world_size():
            raise InputError(f"'batch_size' ({self.batch_size}) must divide among {world_size()} processes.")
        return len(self.images) // self.batch_size

    def from_step(self, step: int, stream: int = 0) -> Iterator[ImageBatch]:
        """Batches without end. Each `stream` is a separate sequence of shuffles and augmentations."""
        return self._load(self._requests(step, stream))

    def in_order(self, indices: np.ndarray | None = None) -> Iterator[ImageBatch]:
        """Every image, or those at `indices`, once and unaugmented, all on this rank."""
        chosen = np.arange(len(self.images)) if indices is None else indices
        size, plain = max(self.batch_size // world_size(), 1), [None] * len(self.views)
        return self._load(
            [Request(chosen[start : start + size], plain) for start in range(0, len(chosen), size)]
        )

    def _requests(self, first_step: int, stream: int) -> Iterator[Request]:
        steps, share = len(self), self.batch_size // world_size()
        rows = slice(rank() * share, (rank() + 1) * share)
        for epoch in itertools.count(first_step // steps):
            order = np.random.default_rng([self.seed, stream, epoch, 0]).permutation(len(self.images))
            for step in range(max(first_step - epoch * steps, 0), steps):
                random = np.random.default_rng([self.seed, stream, epoch, step + 1])
                draws = [
                    Draws.new(random, self.batch_size, rows) if view.augmentation else None
                    for view in self.views
                ]
                yield Request(order[step * self.batch_size : (step + 1) * self.batch_size][rows], draws)

    def _load(self, requests: Iterable[Request]) -> Iterator[ImageBatch]:
        if self._resident is None:
            pin = self.device.type == "cuda"
            for request, pixels in stream_pixels(self.images, self.views, requests, self._workers, pin):
                yield self._batch(request, [to_device(view, self.device) for view in pixels])
        else:
            for request in requests:
                yield self._batch(request)

    def _batch(self, request: Request, cropped: list[Tensor] | None = None) -> ImageBatch:
        indices = torch.from_numpy(request.indices).to(self.device, non_blocking=True)
        sources = cropped or [whole.index_select(0, indices) for whole in self._resident or ()]
        views = []
        for pixels, view, draws, (mean, std) in zip(
            sources, self.views, request.draws, self._statistics, strict=True
        ):
            images = pixels.permute(0, 3, 1, 2).to(mean.dtype).div_(255)
            if view.augmentation and draws:
                images = images if cropped else crop_and_flip(images, view.augmentation, draws)
                images = recolor(images, view.augmentation, draws)
                images = spin(images, draws) if view.augmentation.spin else images
            views.append(images.sub_(mean).div_(std).contiguous(memory_format=torch.channels_last))
        return ImageBatch(views, {name: codes[indices] for name, codes in self._labels.items()}, indices)

    def _load_resident(self, cache_dir: Path | None) -> list[Tensor] | None:
        plain = [replace(view, mean=(), std=(), augmentation=None) for view in self.views]
        if len(self.images) * sum(3 * view.size**2 for view in set(plain)) > _RESIDENT_BYTES:
            return None
        if any(view.augmentation and not self._keeps_every_pixel(view) for view in self.views):
            return None
        loaded = {view: resident_pixels(self.images, view, self._workers, cache_dir) for view in set(plain)}
        on_device = {view: pixels.to(self.device) for view, pixels in loaded.items()}
        return [on_device[view] for view in plain]

    def _keeps_every_pixel(self, view: View) -> bool:
        """Whether a crop of the resized image is as good as one of the original, going by a few images."""
        spread = range(0, len(self.images), len(self.images) // 16 + 1)
        sizes = [self.images.image(index).size for index in spread]
        return view.crop_pct == 1 and all(width == height <= view.size for width, height in sizes)
