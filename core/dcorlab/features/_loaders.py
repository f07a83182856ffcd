"""From what a user's loader gives to a model's arguments, and whether its order can be trusted."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils import data

from dcorlab.base.errors import InputError
from dcorlab.models.batches import Batch, leaves
from dcorlab.models.hub_models import HubBackbone
from dcorlab.models.modules import Backbone
from dcorlab.models.sentence_models import SentenceBackbone, sentence_batch

Mask = Callable[[Any], Tensor | None]

_PICTURES = ("pixel_values", "image")
_MASKS = ("attention_mask", "pixel_attention_mask")
_TARGETS = ("label", "labels", "start_positions", "end_positions")
_TRIED_BATCHES = 1000
_SHUFFLING = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


def as_batch(item: Any, backbone: Backbone, mask: Mask | None) -> Batch:
    is_whole = not isinstance(item, tuple | list) or isinstance(item, PackedSequence) or _are_texts(item)
    inputs = item if is_whole else item[0]
    if backbone.forward:
        batch = Batch((item,), remask=mask)
    elif isinstance(backbone, SentenceBackbone) and _are_texts(inputs):
        return backbone.preparer.batch(inputs)
    elif isinstance(backbone, SentenceBackbone) and isinstance(inputs, Mapping):
        batch = sentence_batch({key: value for key, value in inputs.items() if key not in _TARGETS})
    elif isinstance(inputs, PackedSequence):
        batch = Batch((inputs,))
    elif isinstance(inputs, Mapping):
        batch = _call_with(inputs, backbone)
    elif isinstance(inputs, Tensor | np.ndarray):
        batch = Batch((torch.as_tensor(inputs),))
    else:
        raise InputError(
            "A batch must be a tensor or a mapping, or start with one. For any other, give 'forward'."
        )
    if mask:
        real = mask(item)
    else:
        real = (
            next((inputs[key] for key in _MASKS if key in inputs), None)
            if isinstance(inputs, Mapping)
            else None
        )
    if real is None:
        if not mask and not backbone.forward and _lacks_its_mask(batch, item, backbone):
            raise InputError(
                f"A batch seems to be padded, but {backbone.name} would get no mask. Make it a mapping with "
                "'input_ids' and 'attention_mask', or give 'mask'."
            )
        return batch
    real = torch.as_tensor(real)
    if real.ndim < 2 or not _is_binary(real) or (not backbone.forward and len(real) != batch.size):
        raise InputError(
            "A 'mask' must be [samples, positions]: true or 1 at real positions, and 0 at padding."
        )
    return batch.masked(real)


def _are_texts(item: Any) -> bool:
    return isinstance(item, tuple | list) and all(isinstance(each, str) for each in item)


def _call_with(inputs: Mapping[str, Any], backbone: Backbone) -> Batch:
    """Keys become the keywords that the model takes. If it takes none, it gets the mapping itself."""
    parameters = _parameters(backbone)
    named = [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    keywords = {name: inputs[name] for name in named if name in inputs}
    if isinstance(backbone, HubBackbone):  # with targets it would compute a loss
        keywords = {name: value for name, value in keywords.items() if name not in _TARGETS}
    elif any(each.kind == each.VAR_KEYWORD for each in parameters) and (not named or named[0] in inputs):
        keywords |= inputs
    picture = next((inputs[key] for key in _PICTURES if key in inputs and key not in keywords), None)
    if picture is not None and named[:1] != ["batch"] and not (named and named[0] in keywords):
        return Batch((picture,))
    if not keywords:
        return Batch((inputs,))
    if any(isinstance(value, list) and isinstance(backbone, HubBackbone) for value in keywords.values()):
        raise InputError(
            "A batch holds lists where the model needs tensors. Tokenize with return_tensors='pt'."
        )
    return Batch(kwargs=keywords)


def _lacks_its_mask(batch: Batch, item: Any, backbone: Backbone) -> bool:
    """Whether token ids come with a mask that has no name, or a row ends in a run of padding tokens."""
    ids = batch.main
    if not isinstance(ids, Tensor) or ids.is_floating_point() or ids.ndim != 2:
        return False
    if all(each.name != "attention_mask" for each in _parameters(backbone)):
        return False
    others = [part for part in item[1:] if isinstance(part, Tensor)] if isinstance(item, tuple | list) else []
    if any(part.shape == ids.shape and _is_binary(part) for part in others):
        return True
    config = getattr(backbone.module, "config", None)
    pads = [getattr(config, name, None) for name in ("pad_token_id", "eos_token_id")]
    ends = torch.cat([ids[:, :3], ids[:, -3:]])
    return ids.shape[1] > 3 and any((ends == pad).all(dim=1).any() for pad in pads if isinstance(pad, int))


def _is_binary(values: Tensor) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _parameters(backbone: Backbone) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(backbone.module.forward).parameters.values())
    except ValueError:  # TorchScript has no signature
        return []


def in_stable_order(loader: Iterable[Any]) -> Iterator[Any]:
    """The batches of a loader whose next pass will give the same samples in the same order."""
    sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", getattr(loader, "sampler", None))
    if isinstance(sampler, _SHUFFLING):
        raise InputError(
            "loader shuffles, so its rows would not line up with another pass. Use shuffle=False."
        )
    if isinstance(loader, data.DataLoader) and not isinstance(loader.dataset, data.IterableDataset):
        # Its indices tell, so its samples may be augmented at random.
        order = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        if not isinstance(order, Iterator) and not isinstance(sampler, Iterator):
            _check_same(
                *([np.asarray(rows).tolist() for rows in islice(order, _TRIED_BATCHES)] for _ in "ab")
            )
        yield from loader
        return
    first = None
    for index, item in enumerate(loader):
        if index == 0:
            first = _contents(item)
        yield item
    if not isinstance(loader, Iterator | list | tuple) and (again := next(iter(loader), None)) is not None:
        _check_same(first, _contents(again))


def _contents(item: Any) -> list[Any]:
    def content(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            leaf = leaf.detach().to("cpu", torch.float64).numpy()
        if isinstance(leaf, list | tuple):
            return [content(each) for each in leaf]
        return leaf if isinstance(leaf, str | int) else leaf.tobytes() if hasattr(leaf, "tobytes") else None

    return [content(leaf) for leaf in leaves(item)]


def _check_same(first: Any, second: Any) -> None:
    if first != second:
        raise InputError(
            "loader gives another order, or other samples, at each pass, so its rows would not line up with "
            "another pass. Do not shuffle it, or keep one pass with list(loader)."
        )
