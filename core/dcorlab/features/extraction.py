"""Run models over a loader, and collect what their layers output."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from operator import length_hint
from typing import Any

import torch
from torch import nn

from dcorlab.base.errors import InputError
from dcorlab.base.progress import progress_bar
from dcorlab.features._loaders import Mask, as_batch, in_stable_order
from dcorlab.features._passes import AnyPooling, AxesArgument, Found
from dcorlab.features.reader import Reader, joined
from dcorlab.features.sets import FeatureSet, notes_of
from dcorlab.models.backbones import as_backbone
from dcorlab.models.modules import Backbone
from dcorlab.specs.analysis import Precision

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
    """Each layer's features over a loader, for any PyTorch model.

    The model runs in eval mode on its own device, and is left as it was. One whose features depend on the
    batch or on chance is refused, and so is a loader that changes its order.

    Args:
        model: Any module. It may be wrapped by DataParallel, DDP, `torch.compile` or peft.
        loader: Gives tensors, packed sequences or mappings, or tuples that start with one. A mapping's keys
            become the model's keywords. For a `SentenceTransformer` it may give lists of texts.
        layers: Names from `named_modules()`, or `embedding`. Every block by default.
        pooling: How a layer's positions become one vector: `auto`, `mean`, `max`, `last` or `flatten`; or a
            function from the layer's output, and the mask if it takes a second argument, to [n, d].
            `tokens` makes each real position a row. A causal model's first position is never pooled.
        forward: `forward(model, batch)` calls the model, for any other kind of batch or call.
        mask: `mask(batch)` gives [n, positions], true at real ones. By default, the `attention_mask`.
        axes: Letters such as `NHWC` or `TNC`, or a mapping of layer to those, where nothing declares them.
        precision: `bfloat16` or `float16` runs the model under autocast.

    Returns:
        A dict of [n, d] tensors on the CPU, by layer. Its `facts` say how they were read. With
        `pooling="tokens"`, its `groups` give the sample that each row is from.

    Example:
        >>> batch = tokenizer(sentences, padding=True, return_tensors="pt")
        >>> extract_features(gpt2, [batch], ["h.3"], pooling="last")["h.3"]  # [len(sentences), 768]
    """
    reader = _reader(model, layers, pooling, forward, axes, precision)
    return _extract([reader], in_stable_order(loader), length_hint(loader), mask)[0]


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
) -> list[FeatureSet]:
    """As `extract_features` for several models, with rows that line up.

    One loader is read once for all of them, so it may shuffle. A loader for each must keep its order.
    """
    layers = list(layers or [None] * len(models))
    if len(layers) != len(models):
        raise InputError(f"'layers' needs one list for each of the {len(models)} models, not {len(layers)}.")
    readers = [_reader(*each, pooling, forward, axes, precision) for each in zip(models, layers, strict=True)]
    if all(loader is loaders[0] for loader in loaders):
        sets = _extract(readers, loaders[0], length_hint(loaders[0]), mask)
    else:
        sets = [
            _extract([reader], in_stable_order(loader), length_hint(loader), mask)[0]
            for reader, loader in zip(readers, loaders, strict=True)
        ]
    groups = [each.groups for each in sets if each.groups is not None]
    if any(not each.equal(groups[0]) for each in groups):
        raise InputError(
            "'pooling: tokens' needs the same tokens from every model. They must share a tokenizer, and all "
            "or none be causal."
        )
    if len(counts := {len(values) for found in sets for values in found.values()}) > 1:
        raise InputError(f"The loaders give {' and '.join(map(str, counts))} samples, not the same ones.")
    return sets


def _reader(
    model: nn.Module | Backbone,
    layers: Sequence[str] | None,
    pooling: AnyPooling,
    forward: Forward | None,
    axes: AxesArgument,
    precision: Precision,
) -> Reader:
    backbone, named = as_backbone(model, forward), [layers] if isinstance(layers, str) else list(layers or ())
    readings = [(layer, pooling) for layer in named or backbone.blocks]
    return Reader(backbone, readings, precision, axes, all_run=bool(named))


def _extract(readers: list[Reader], items: Iterable[Any], length: int, mask: Mask | None) -> list[FeatureSet]:
    parts: list[list[Found]] = [[] for _ in readers]
    with ExitStack() as stack, progress_bar("Extracting features") as progress:
        for reader in readers:
            stack.enter_context(reader)
        for done, item in enumerate(items, start=1):
            for reader, found in zip(readers, parts, strict=True):
                batch = as_batch(item, reader.backbone, mask)
                if reader is not readers[-1]:
                    batch = batch.map(torch.clone)  # a model may change its input in place
                found.append({reading: values.cpu() for reading, values in reader.read(batch).items()})
            progress(done / length if length else 0)
    if not parts[0]:
        raise InputError("loader gives no batches.")
    return [_feature_set(reader, found) for reader, found in zip(readers, parts, strict=True)]


def _feature_set(reader: Reader, parts: list[Found]) -> FeatureSet:
    backbone, groups = reader.backbone, None
    found = joined(parts, backbone.name)
    count = len(next(iter(found.values())))
    if reader.token_counts:
        groups, count = torch.repeat_interleave(counts := torch.cat(reader.token_counts)), len(counts)
    noted = {reading[0]: (values, notes_of(reader, reading, count)) for reading, values in found.items()}
    return FeatureSet(backbone.name, noted, backbone.facts, groups)
