"""Find a model's layers, and read what they output during a forward pass."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from dcorlab.base.errors import InputError, did_you_mean

_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_BLOCK_CLASS = re.compile(r"Block|Bottleneck|Cell|Layer|Inception")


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
        # What a class calls a block is one, even if it repeats smaller units, as DenseNet's does.
        if _is_block(name, child) and (not inner or type(child).__name__.endswith("Block")):
            yield prefix + name
        else:
            yield from inner


def _is_block(name: str, module: nn.Module) -> bool:
    numbered = name.isdigit() or (re.search(r"\d", name) and _BLOCK_CLASS.search(type(module).__name__))
    weighted = sum(isinstance(part, _WEIGHTED) for part in module.modules())
    return bool(numbered) and weighted >= 2 and not isinstance(module, nn.ModuleList)


def _parts_with_weights(parent: nn.Module, prefix: str) -> Iterator[str]:
    for name, child in parent.named_children():
        if isinstance(child, nn.ModuleList):
            yield from _parts_with_weights(child, f"{prefix}{name}.")
        elif next(child.parameters(), None) is not None:
            yield prefix + name


def find_layer(model: nn.Module, layer: str, owner: str, others: Iterable[str] = ()) -> nn.Module:
    """The submodule called `layer`. An error calls the model `owner`, and may suggest one of `others`."""
    modules = {name: module for name, module in model.named_modules(remove_duplicate=False) if name}
    if layer not in modules:
        raise InputError(f"{owner} has no layer {layer!r}.{did_you_mean(layer, [*modules, *others])}")
    return modules[layer]


@contextmanager
def tap(
    model: nn.Module, layers: Iterable[str], read: Callable[[str, Tensor], Tensor | None], owner: str
) -> Iterator[None]:
    """For one forward pass, call `read(layer, output)` as each layer finishes.

    Later layers may overwrite `output` in place, so `read` must copy what it keeps. A tensor that it
    returns takes the output's place.
    """
    modules = {layer: find_layer(model, layer, owner) for layer in layers}
    finished: set[str] = set()

    def hook(layer: str, _module: nn.Module, _inputs: Any, output: Any) -> Any:
        if layer in finished:
            raise InputError(
                f"{owner} runs layer {layer!r} more than once per image, so its output is ambiguous. "
                "Name the module that contains it."
            )
        finished.add(layer)
        tensor = first_tensor(output, f"Layer {layer!r} of {owner}")
        replacement = read(layer, tensor)
        return None if replacement is None else _replaced(output, tensor, replacement)

    with ExitStack() as hooks:
        for layer, module in modules.items():
            hooks.enter_context(module.register_forward_hook(partial(hook, layer)))
        yield
    for layer, module in modules.items():
        if layer not in finished:
            inside = [f"{layer}.{name}" for name, _ in module.named_children()]
            hint = f" Name a part of it, such as {inside[-1]!r}." if inside else ""
            raise InputError(f"{owner} never calls layer {layer!r}, so it has no output.{hint}")


def first_tensor(output: Any, source: str) -> Tensor:
    """The output proper. Tuples and mappings hold it first, before attention weights, states and the like."""
    if isinstance(output, Tensor):
        return output
    parts = output.values() if isinstance(output, Mapping) else output
    if isinstance(output, Mapping | tuple | list):
        for part in parts:
            if part is not None:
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
