from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import create_transform
from torch.testing import assert_close

from dcorlab.base.errors import InputError
from dcorlab.data.images.augment import BYOL_FIRST, BYOL_SECOND, LIGHT
from dcorlab.data.images.pixels import View
from dcorlab.data.images.shapes4 import shapes4
from dcorlab.training import batches as batches_module
from dcorlab.training.batches import Batches

CPU = torch.device("cpu")


@dataclass
class Noise:
    """Images of many shapes, one of which may be unreadable."""

    broken: int = -1
    edition: int = 0

    def read(self, position):
        if position == self.broken:
            raise InputError("Cannot read the image.")
        random = np.random.default_rng([position, self.edition])
        return Image.fromarray(random.integers(256, size=(*random.integers(20, 70, 2), 3), dtype=np.uint8))

    def version(self, position):
        return f"{position} {self.edition}"


@pytest.fixture
def drawn():
    return shapes4().select(range(22))


@pytest.fixture
def photos(drawn):
    return replace(drawn, source=Noise())


@pytest.mark.parametrize("resident", [True, False])
def test_unaugmented_pixels_are_timms(photos, resident, monkeypatch):
    if not resident:
        monkeypatch.setattr(batches_module, "_RESIDENT_BYTES", 0)
    settings = {
        "mean": (0.4, 0.5, 0.6),
        "std": (0.2, 0.3, 0.1),
        "crop_pct": 0.875,
        "interpolation": "bicubic",
    }
    transform = create_transform(24, **settings)
    ours = torch.cat([batch.images for batch in Batches(photos, [View(24, **settings)], 8, CPU).in_order()])
    assert_close(ours, torch.stack([transform(photos.image(index)) for index in range(22)]))


def test_an_epoch_shows_each_image_once_with_its_labels(drawn):
    batches = Batches(drawn, [View(32)], 7, CPU)
    seen = list(islice(batches.from_step(0), 6))
    first, second = (torch.cat([batch.indices for batch in epoch]).tolist() for epoch in (seen[:3], seen[3:]))
    assert len(batches) == 3
    assert len(set(first)) == len(set(second)) == 21
    assert first != second
    for row, index in enumerate(seen[4].indices.tolist()):
        assert seen[4].labels["color"][row] == drawn.labels["color"].codes[index]
        assert_close(seen[4].images[row], torch.tensor(np.array(drawn.image(index))).permute(2, 0, 1) / 255)


@pytest.mark.parametrize(("source", "workers"), [("drawn", 0), ("photos", 0), ("photos", 2)])
def test_a_step_gives_the_same_batch_however_it_is_reached(request, source, workers):
    images = request.getfixturevalue(source)
    views = [View(32, augmentation=BYOL_FIRST), View(32, augmentation=BYOL_SECOND)]
    undisturbed = list(islice(Batches(images, views, 7, CPU).from_step(0), 8))
    random_state = torch.get_rng_state()
    resumed = list(islice(Batches(images, views, 7, CPU, workers=workers).from_step(4), 4))
    assert torch.equal(torch.get_rng_state(), random_state)
    for ours, expected in zip(resumed, undisturbed[4:], strict=True):
        assert_close(ours.views, expected.views, atol=0, rtol=0)
        assert not torch.equal(*ours.views)


def test_seeds_and_streams_differ(drawn):
    def first(seed, stream):
        return tuple(
            next(Batches(drawn, [View(32)], 16, CPU, seed=seed).from_step(0, stream)).indices.tolist()
        )

    assert len({first(0, 0), first(0, 1), first(1, 0)}) == 3


def test_cropping_on_the_device_agrees_with_cropping_by_pillow(drawn, monkeypatch):
    views = [View(32, augmentation=LIGHT)]
    on_device = next(Batches(drawn, views, 16, CPU).from_step(0))
    monkeypatch.setattr(batches_module, "_RESIDENT_BYTES", 0)
    assert_close(
        on_device.images, next(Batches(drawn, views, 16, CPU).from_step(0)).images, atol=2 / 255, rtol=0
    )


def test_cached_pixels_are_reused_until_the_images_change(photos, tmp_path):
    def pixels(source):
        return next(
            Batches(replace(photos, source=source), [View(16)], 22, CPU, cache_dir=tmp_path).in_order()
        ).images

    first = pixels(Noise())
    assert torch.equal(pixels(Noise(broken=3)), first)
    assert not torch.equal(pixels(Noise(edition=1)), first)


def test_a_loader_process_reports_a_bad_image_without_a_traceback(photos):
    with pytest.raises(InputError, match=r"^Cannot read the image\.$"):
        Batches(replace(photos, source=Noise(broken=3)), [View(16)], 8, CPU, workers=1)
