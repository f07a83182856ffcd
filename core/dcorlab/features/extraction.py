"""Run a model over images, and collect what its layers output."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from dcorlab.base.errors import InputError
from dcorlab.data.samples import Samples
from dcorlab.features.store import TensorCache
from dcorlab.models.backbones import Backbone, Reading, as_backbone
from dcorlab.models.layouts import Pooling

_log = logging.getLogger(__name__)

MAX_FEATURE_BYTES = 16 * 2**30


def extract_features(
    model: nn.Module | Backbone,
    loader: Iterable[Any],
    layers: Sequence[str] | None = None,
    pooling: Pooling = "auto",
) -> dict[str, Tensor]:
    """Each layer's [n, d] features over `loader`, on the CPU. `layers` defaults to every block.

    A batch is a tensor, a tuple or list that starts with one, or a mapping with `pixel_values` or `image`.
    The model runs in eval mode on its own device, and is left as it was. To compare two models, both
    loaders must give the same samples in the same order, so shuffling loaders are refused.
    """
    if isinstance(getattr(loader, "sampler", None), _SHUFFLING):
        raise InputError(
            "loader shuffles, so its rows would not line up with another pass. Use shuffle=False."
        )
    backbone = as_backbone(model)
    layers = [layers] if isinstance(layers, str) else list(layers or backbone.blocks)
    backbone.check_layers(layers)
    readings: list[Reading] = [(layer, pooling) for layer in dict.fromkeys(layers)]
    with evaluating(backbone.module):
        batches = [
            {
                reading: values.cpu()
                for reading, values in read_batch(backbone, _inputs_of(batch), readings).items()
            }
            for batch in loader
        ]
    if not batches:
        raise InputError("loader gives no batches.")
    return {reading[0]: torch.cat([batch.pop(reading) for batch in batches]) for reading in readings}


_SHUFFLING = (
    torch.utils.data.RandomSampler,
    torch.utils.data.SubsetRandomSampler,
    torch.utils.data.WeightedRandomSampler,
)


def _inputs_of(batch: Any) -> Tensor:
    if isinstance(batch, Mapping):
        batch = batch.get("pixel_values", batch.get("image"))
    elif isinstance(batch, tuple | list):
        batch = batch[0]
    if not isinstance(batch, Tensor):
        raise InputError("A batch must be a tensor, start with one, or map 'pixel_values' or 'image' to one.")
    return batch


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put `model` in eval mode, then give each part its own mode back."""
    modes = [(part, part.training) for part in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


@torch.no_grad()
def read_batch(backbone: Backbone, inputs: Tensor, readings: Sequence[Reading]) -> dict[Reading, Tensor]:
    return backbone.read(inputs.to(backbone.device, non_blocking=True), readings)


def input_batches(backbone: Backbone, images: Samples, batches: Iterable[Sequence[int]]) -> Iterator[Tensor]:
    """The model's inputs for each list of indices. Threads decode the next batch while the caller works."""
    preprocessing = backbone.preprocessing
    if preprocessing is None:
        raise InputError(f"{backbone.name} needs a preprocessing to read images.")

    def stacked(futures: list[Future[Tensor]]) -> Tensor:
        inputs = [future.result() for future in futures]
        if len({tensor.shape for tensor in inputs}) > 1:
            raise InputError(f"The preprocessing of {backbone.name} gives images of differing sizes.")
        return torch.stack(inputs)

    def load(index: int) -> Tensor:
        return preprocessing(images.image(index))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        pending = None
        for indices in batches:
            ready, pending = pending, [pool.submit(load, index) for index in indices]
            if ready:
                yield stacked(ready)
        if pending:
            yield stacked(pending)


def in_order(count: int, batch_size: int) -> list[range]:
    return [range(start, min(start + batch_size, count)) for start in range(0, count, batch_size)]


def image_features(
    backbone: Backbone,
    images: Samples,
    readings: Sequence[Reading],
    *,
    batch_size: int = 32,
    cache: TensorCache | None = None,
    progress: Callable[[float], None] | None = None,
) -> dict[Reading, Tensor]:
    """[n, d] features on the CPU for each layer and pooling. Those not in `cache` take one pass together."""
    backbone.check_layers([layer for layer, _ in readings])
    source = (backbone.fingerprint(), images.fingerprint) if cache else ()
    features = {
        reading: kept for reading in readings if cache and (kept := cache.get(*source, *reading)) is not None
    }
    if missing := [reading for reading in dict.fromkeys(readings) if reading not in features]:
        _log.info("Running %s over %d images", backbone.name, len(images))
        features.update(_run(backbone, images, missing, batch_size, progress))
        if cache:
            for reading in missing:
                cache.put(features[reading], *source, *reading)
    else:
        _log.info("Features of %s come from the cache", backbone.name)
    if progress:
        progress(1.0)
    return {reading: features[reading] for reading in readings}


def _run(
    backbone: Backbone,
    images: Samples,
    readings: list[Reading],
    batch_size: int,
    progress: Callable[[float], None] | None,
) -> dict[Reading, Tensor]:
    batches = in_order(len(images), batch_size)
    features: dict[Reading, Tensor] = {}
    with evaluating(backbone.module):
        for rows, inputs in zip(batches, input_batches(backbone, images, batches), strict=True):
            batch = read_batch(backbone, inputs, readings)
            features = features or _allocate(batch, len(images), backbone.name)
            for reading, values in batch.items():
                features[reading][rows.start : rows.stop] = values
            if progress:
                progress(rows.stop / len(images))
    for (layer, _), values in features.items():
        check_finite(values, layer, backbone.name)
    return features


def _allocate(batch: dict[Reading, Tensor], count: int, owner: str) -> dict[Reading, Tensor]:
    size = count * sum(values.shape[1] * values.element_size() for values in batch.values())
    if size > MAX_FEATURE_BYTES:
        raise InputError(
            f"These features of {owner} would take {size / 2**30:.0f} GiB; the limit is "
            f"{MAX_FEATURE_BYTES // 2**30} GiB. Lower 'samples', name fewer layers, or pool them."
        )
    return {
        reading: torch.empty(count, values.shape[1], dtype=values.dtype) for reading, values in batch.items()
    }


def check_finite(values: Tensor, layer: str, owner: str) -> None:
    if not torch.stack(torch.aminmax(values)).isfinite().all():
        raise InputError(
            f"Layer {layer!r} of {owner} gives NaN or infinite values. Its weights may be damaged."
        )


def shuffled_batches(count: int, batch_size: int, seed: int, min_rows: int = 5) -> list[Tensor]:
    """Seeded batches of indices. A last batch too small for an interval joins the one before."""
    batches = list(torch.randperm(count, generator=torch.Generator().manual_seed(seed)).split(batch_size))
    if len(batches) > 1 and len(batches[-1]) < min_rows:
        batches[-2:] = [torch.cat(batches[-2:])]
    return batches


def stream_features(
    backbone: Backbone,
    images: Samples,
    readings: Sequence[Reading],
    batches: Sequence[Tensor],
    batch_size: int,
) -> Iterator[dict[Reading, Tensor]]:
    """The features of each batch in turn, on the model's device, from forward passes of `batch_size`."""
    passes = [part.tolist() for batch in batches for part in batch.split(batch_size)]
    inputs = input_batches(backbone, images, passes)
    with evaluating(backbone.module):
        for batch in batches:
            features: dict[Reading, Tensor] = {}
            for rows in in_order(len(batch), batch_size):
                for reading, values in read_batch(backbone, next(inputs), readings).items():
                    if reading not in features:
                        features[reading] = values.new_empty(len(batch), values.shape[1])
                    features[reading][rows.start : rows.stop] = values
            for reading in features:
                check_finite(features[reading], reading[0], backbone.name)
            yield features
