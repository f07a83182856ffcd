"""Find a model's layers, and read what they output during a forward pass."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from dcorlab.base.errors import InputError, did_you_mean

_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.MultiheadAttention)
_BLOCK_CLASS = re.compile(r"Block|Bottleneck|Cell|Layer|Inception")
# These are one block even if they repeat smaller units, as DenseNet's do. MobileViT's run on patches.
_WHOLE_CLASS = re.compile(r"(Block|MobileViT(V2)?Layer)$")
_GATE_CLASS = re.compile(r"(SELayer|SEModule|SqueezeExcit\w*)$")  # these are part of a block
# Blocks that return more than one stream, by class: which parts of their tuple are their output.
_STREAMS = {
    "timm.models.coat.ParallelBlock": slice(1, None),  # the first scale passes through unchanged
    "timm.models.crossvit.MultiScaleBlock": slice(None),
    "timm.models.tnt.Block": slice(1, None),  # the first has a row for each patch
}


def find_blocks(model: nn.Module) -> list[str]:
    """The model's repeated units in order, such as residual or transformer blocks. Runs no forward pass."""
    if len(blocks := list(_innermost_blocks(model, ""))) > 1:
        return blocks
    modules = dict(model.named_modules())
    stages = [stage["module"] for stage in getattr(model, "feature_info", None) or []]
    if stages and all(stage and stage in modules for stage in stages):
        return stages
    return list(_parts_with_weights(model, ""))


def _innermost_blocks(parent: nn.Module, prefix: str) -> Iterator[str]:
    for name, child in parent.named_children():
        if name.lower().startswith("aux"):  # auxiliary heads run in training only
            continue
        inner = list(_innermost_blocks(child, f"{prefix}{name}."))
        if _is_block(name, child) and (not inner or _WHOLE_CLASS.search(type(child).__name__)):
            yield prefix + name
        else:
            yield from inner


def _is_block(name: str, module: nn.Module) -> bool:
    numbered = name.isdigit() or (re.search(r"\d", name) and _BLOCK_CLASS.search(type(module).__name__))
    weighted = sum(map(_is_weighted, module.modules()))
    is_part = isinstance(module, nn.ModuleList) or _GATE_CLASS.search(type(module).__name__)
    return bool(numbered) and weighted >= 2 and not is_part


def _is_weighted(module: nn.Module) -> bool:
    """GPT-2's linear layers are of a class of its own."""
    return isinstance(module, _WEIGHTED) or type(module).__name__ == "Conv1D" or is_quantized(module)


def is_quantized(layer: nn.Module) -> bool:
    has_width = any(hasattr(layer, width) for width in ("in_features", "in_channels", "input_size"))
    return has_width and "quant" in f"{type(layer).__module__}.{type(layer).__name__}".lower()


def _parts_with_weights(parent: nn.Module, prefix: str) -> Iterator[str]:
    for name, child in parent.named_children():
        if isinstance(child, nn.ModuleList):
            yield from _parts_with_weights(child, f"{prefix}{name}.")
        elif next(child.parameters(), None) is not None or any(map(_is_weighted, child.modules())):
            yield prefix + name


def named_layers(model: nn.Module) -> dict[str, nn.Module]:
    return {name: module for name, module in model.named_modules(remove_duplicate=False) if name}


def check_layers(layers: Iterable[str], known: Collection[str], owner: str) -> None:
    for layer in layers:
        if layer not in known:
            raise InputError(f"{owner} has no layer {layer!r}.{did_you_mean(str(layer), known)}")


@contextmanager
def tap(
    model: nn.Module, layers: Iterable[str], read: Callable[[str, Tensor], Tensor | None], owner: str
) -> Iterator[None]:
    """For one forward pass, call `read(layer, output)` as each layer finishes.

    Later layers may overwrite `output` in place, so `read` must copy what it keeps. A tensor that it
    returns takes the output's place.
    """
    layers, known = list(layers), named_layers(model)
    check_layers(layers, known, owner)
    modules = {layer: known[layer] for layer in layers}
    with tap_streams(modules, lambda layer, streams: read(layer, streams[0]), owner):
        yield


@contextmanager
def tap_streams(
    modules: Mapping[str, nn.Module],
    read: Callable[[str, list[Tensor]], Tensor | None],
    owner: str,
    all_run: bool = True,
) -> Iterator[None]:
    """As `tap`, but `read` gets every branch of a block that has several."""
    finished: set[str] = set()

    def hook(layer: str, module: nn.Module, _inputs: Any, output: Any) -> Any:
        if layer in finished:
            raise InputError(
                f"{owner} runs layer {layer!r} more than once per sample, so its output is ambiguous. "
                "Name the module that contains it."
            )
        finished.add(layer)
        parts = _STREAMS.get(f"{type(module).__module__}.{type(module).__name__}")
        streams = list(output[parts]) if parts else [first_tensor(output, f"Layer {layer!r} of {owner}")]
        replacement = read(layer, streams)
        return None if replacement is None else _replaced(output, streams[0], replacement)

    with ExitStack() as hooks:
        for layer, module in modules.items():
            hooks.enter_context(module.register_forward_hook(partial(hook, layer)))
        yield
    for layer, module in modules.items():
        if all_run and layer not in finished:
            inside = [f"{layer}.{name}" for name, _ in module.named_children()]
            hint = f" Name a part of it, such as {inside[-1]!r}." if inside else ""
            raise InputError(f"{owner} never calls layer {layer!r}, so it has no output.{hint}")


def first_tensor(output: Any, source: str) -> Any:
    """The output proper, a tensor or a `PackedSequence`.

    Tuples and mappings hold it after any loss, and before states and the like. The steps of
    sentence-transformers add it to their input.
    """
    if isinstance(output, Tensor | PackedSequence):
        return output
    parts = output
    if isinstance(output, Mapping):
        parts = [output.get("sentence_embedding"), output.get("token_embeddings"), *output.values()]
    if isinstance(parts, tuple | list):
        for part in parts:
            if part is not None and getattr(part, "ndim", None) != 0:
                return first_tensor(part, source)
    raise InputError(f"{source} returns {type(output).__name__}, not a tensor.")


def _replaced(output: Any, old: Tensor, new: Tensor) -> Any:
    if output is old:
        return new
    if isinstance(output, dict):
        return type(output)(**{key: _replaced(part, old, new) for key, part in output.items()})
    if type(output) in (tuple, list):
        return type(output)(_replaced(part, old, new) for part in output)
    return output
