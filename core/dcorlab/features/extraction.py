"""Run models over a loader, and collect what their layers output."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

from dcorlab.base.errors import InputError
from dcorlab.base.progress import progress_bar
from dcorlab.features._loaders import Mask, as_batch, in_stable_order
from dcorlab.features._passes import AnyPooling, AxesArgument, Found
from dcorlab.features.datasets import image_features, input_batches, shuffled_batches
from dcorlab.features.reader import Reader, in_order, joined
from dcorlab.features.sets import FeatureSet, notes_of
from dcorlab.models.backbones import Backbone, as_backbone
from dcorlab.models.modules import evaluating
from dcorlab.specs.analysis import Precision

__all__ = [
    "evaluating",
    "extract_features",
    "extract_together",
    "image_features",
    "in_order",
    "input_batches",
    "shuffled_batches",
]

Forward = Callable[[Any, Any], Any]


def extract_features(
    model: nn.Module | Backbone,
    loader: Iterable[Any],
    layers: Sequence[str] | None = None,
    pooling: AnyPooling = "auto",
    *,
    forward: Forward | None = None,
    mask: Mask | None = None,
    axes: AxesArgument = None,
    precision: Precision = "float32",
) -> FeatureSet:
    """Each layer's [n, d] features over `loader`, as a dict of tensors on the CPU.

    The model runs in eval mode on its own device, and is left as it was. One whose features depend on the
    batch or on chance is refused, and so is a loader that changes its order. `.facts` says how it was read.

    Args:
        model: any module, also in DataParallel, DDP or `torch.compile`.
        loader: gives tensors or mappings, or tuples that start with one. A mapping's keys become keywords.
        layers: names from `named_modules()`, or `embedding`. Every block by default.
        pooling: `auto`, `mean`, `max`, `last`, `flatten`, or a function from a layer's output, and the mask
            if it takes a second argument, to [n, d].
        forward: `forward(model, batch)` calls the model, for any other kind of batch or call.
        mask: `mask(batch)` gives [n, positions], true at real ones. By default, the `attention_mask`.
        axes: letters such as `NHWC` or `TNC`, or a mapping of layer to those, where nothing declares them.
        precision: `bfloat16` or `float16` runs the model under autocast.

    Example:
        >>> batch = tokenizer(sentences, padding=True, return_tensors="pt")
        >>> extract_features(gpt2, [batch], ["h.3"], pooling="last")["h.3"]  # [len(sentences), 768]
    """
    options: dict[str, Any] = {"forward": forward, "mask": mask, "axes": axes, "precision": precision}
    return extract_together(
        [model], [in_stable_order(loader)], [layers], pooling, **options, batches=_length(loader)
    )[0]


def extract_together(
    models: Sequence[nn.Module | Backbone],
    loaders: Sequence[Iterable[Any]],
    layers: Sequence[Sequence[str] | None] | None = None,
    pooling: AnyPooling = "auto",
    *,
    forward: Forward | None = None,
    mask: Mask | None = None,
    axes: AxesArgument = None,
    precision: Precision = "float32",
    batches: int = 0,
) -> list[FeatureSet]:
    """As `extract_features` for several models, with rows that line up.

    One loader is read once for all of them, so it may shuffle. A loader for each must keep its order.
    `batches` is for the progress bar, if the loader has no length.
    """
    layers = list(layers or [None] * len(models))
    if len(layers) != len(models):
        raise InputError(f"'layers' needs one list for each of the {len(models)} models, not {len(layers)}.")
    options: dict[str, Any] = {"forward": forward, "mask": mask, "axes": axes, "precision": precision}
    if any(loader is not loaders[0] for loader in loaders):
        sets = [
            extract_features(*each, pooling, **options) for each in zip(models, loaders, layers, strict=True)
        ]
        if len(counts := {len(values) for found in sets for values in found.values()}) > 1:
            raise InputError(f"The loaders give {' and '.join(map(str, counts))} samples, not the same ones.")
        return sets

    readers = []
    for model, named in zip(models, layers, strict=True):
        backbone, named = (
            as_backbone(model, forward),
            [named] if isinstance(named, str) else list(named or ()),
        )
        readings = [(layer, pooling) for layer in named or backbone.blocks]
        readers.append(Reader(backbone, readings, precision, axes, all_run=bool(named)))
    parts: list[list[Found]] = [[] for _ in readers]
    batches = batches or _length(loaders[0])
    with ExitStack() as stack, progress_bar("Extracting features") as progress:
        for reader in readers:
            stack.enter_context(reader)
        for done, item in enumerate(loaders[0], start=1):
            for reader, found in zip(readers, parts, strict=True):
                batch = as_batch(item, reader.backbone, mask)
                if reader is not readers[-1]:
                    batch = batch.map(torch.clone)  # a model may change its input in place
                found.append({reading: values.cpu() for reading, values in reader.read(batch).items()})
            progress(done / batches if batches else 0)
    if not parts[0]:
        raise InputError("loader gives no batches.")
    return [_feature_set(reader, found) for reader, found in zip(readers, parts, strict=True)]


def _feature_set(reader: Reader, parts: list[Found]) -> FeatureSet:
    found = joined(parts, reader.backbone.name).items()
    noted = {reading[0]: (values, notes_of(reader, reading, len(values))) for reading, values in found}
    return FeatureSet(reader.backbone.name, noted)


def _length(loader: Any) -> int:
    try:
        return len(loader)
    except TypeError:  # also of a DataLoader whose dataset has none
        return 0
