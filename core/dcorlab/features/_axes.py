"""Which axis of an output holds its samples, and which its channels.

Shapes cannot tell: [8, 8, 8, 8] may be in any order. But a convolution declares that its channels come first,
and a linear layer that they come last, so one pass follows those declarations through every operation.
"""

import re
from collections.abc import Callable, Iterator
from itertools import count
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from dcorlab.base.errors import InputError
from dcorlab.models.layouts import class_tokens

_CONVOLUTION = re.compile(r"conv(?:_transpose)?(\d)d(?:_relu|_dynamic)?")
_CHANNELS_LAST = re.compile(
    r"linear(_relu)?(_dynamic.*)?|addmm|embedding|(quantized_)?(lstm|gru)|rnn_(tanh|relu)"
    r"|multi_head_attention_forward"
)
# Norms and pools declare an axis only for a tensor that has none yet, such as the input.
_ASSUMES_FIRST = re.compile(r"(batch|group|instance)_norm|(adaptive_)?(avg|max)_pool\dd.*|interpolate")
_ASSUMES_LAST = re.compile(r"(layer|rms)_norm")
_RESHAPES = re.compile(r"(view|reshape)(_as)?|(un)?flatten|(un)?squeeze")
_JOINS = re.compile(r"[ri]?(add|mul|sub)|addcmul|cat|concat|stack|where")
_MIXES = re.compile(r"einsum|baddbmm|scaled_dot_product_attention|new_.*")


class _Channels(NamedTuple):
    axis: int
    age: int  # where two disagree, as after mixing tokens, the older is the residual stream's


class AxisTrace(TorchFunctionMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._channels = WeakIdKeyDictionary()
        self._clock = count()
        self._by_shape: dict[torch.Size, _Channels] = {}
        self._last_width = 0
        self._class_tokens = class_tokens(model)
        self.has_used_class_token = False
        self.class_token_leads = True

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if outputs := list(tensors_in(result)):
            name, inputs = getattr(func, "__name__", "").strip("_"), list(tensors_in([args, kwargs]))
            self._note_class_token(name, inputs)
            for output in outputs:
                if output.ndim > 1 and inputs and (found := self._follow(name, inputs, output)):
                    self._channels[output] = self._by_shape[output.shape] = found
        return result

    def channel_axis(self, output: Tensor, sample_axis: int) -> int | None:
        """None where it would be a guess."""
        if (found := self._channels.get(output)) and found.axis != sample_axis:
            return found.axis
        others = [axis for axis in range(output.ndim) if axis != sample_axis]
        longer = [axis for axis in others if output.shape[axis] > 1]
        if len(longer) <= 1:
            return (longer or others)[0]
        as_wide = [axis for axis in others if output.shape[axis] == self._last_width]
        # As after attention, whose heads were split and joined again. Its weights are square.
        return as_wide[0] if as_wide == [output.ndim - 1] else None

    def _follow(self, name: str, inputs: list[Tensor], output: Tensor) -> _Channels | None:
        if convolution := _CONVOLUTION.fullmatch(name):
            return self._declare(output, -1 - int(convolution[1]))
        if _CHANNELS_LAST.fullmatch(name):
            return self._declare(output, -1)
        if name in ("matmul", "bmm", "mm"):
            right = inputs[-1]
            known = self._channels.get(right)
            is_weight = isinstance(right, nn.Parameter) or isinstance(right._base, nn.Parameter)
            return (
                self._declare(output, -1) if is_weight or (known and known.axis == right.ndim - 1) else None
            )
        if _MIXES.fullmatch(name):
            return None
        sources = inputs if _JOINS.fullmatch(name) else inputs[:1]
        carried = [
            _Channels(axis, known.age)
            for source in sources
            if (known := self._channels.get(source))
            and (axis := _carried(name, source, known.axis, output)) is not None
        ]
        if carried:
            return min(carried, key=lambda found: found.age)
        if _RESHAPES.fullmatch(name) and (before := self._by_shape.get(output.shape)):
            # The channels were split and are joined again, as by ShuffleNet.
            return before if output.shape[1:].count(output.shape[before.axis]) == 1 else None
        if _ASSUMES_FIRST.fullmatch(name):
            return self._declare(output, 1)
        return self._declare(output, -1) if _ASSUMES_LAST.fullmatch(name) else None

    def _declare(self, output: Tensor, axis: int) -> _Channels:
        self._last_width = output.shape[axis]
        return _Channels(axis % output.ndim, next(self._clock))

    def _note_class_token(self, name: str, inputs: list[Tensor]) -> None:
        is_token = [any(each is own or each._base is own for own in self._class_tokens) for each in inputs]
        self.has_used_class_token |= any(is_token)
        if name in ("cat", "concat") and is_token[-1:] == [True] and not is_token[0]:
            self.class_token_leads = False


def _carried(name: str, source: Tensor, axis: int, output: Tensor) -> int | None:
    """Where an operation puts that axis of `source`."""
    width, axes = source.shape[axis], range(output.ndim)
    if _RESHAPES.fullmatch(name):
        before = prod(source.shape[:axis])
        found = [at for at in axes if output.shape[at] == width and prod(output.shape[:at]) == before]
    elif _shares_memory(source, output) and (source.stride(), source.shape) != (
        output.stride(),
        output.shape,
    ):
        found = [
            at for at in axes if output.stride(at) == source.stride(axis) and 1 < output.shape[at] <= width
        ]
    elif output.ndim == source.ndim:
        is_spread = width == 1 and output.shape[axis] > 1 and name not in ("cat", "concat")
        found = [] if is_spread else [axis]
    else:
        found = [at for at in axes[1:] if output.shape[at] == width]
    return found[0] if len(found) == 1 else None


def _shares_memory(first: Tensor, second: Tensor) -> bool:
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        if value.layout == torch.strided and not value.is_nested:
            yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(part)


def declared_sample_axis(module: nn.Module | None) -> int | None:
    """torch's recurrent and attention layers say whether their samples come first."""
    layers = getattr(module, "layers", None) if isinstance(module, nn.TransformerEncoder) else None
    inner = layers[0] if layers else module
    batch_first = getattr(getattr(inner, "self_attn", inner), "batch_first", None)
    return (
        None
        if batch_first is None or not type(module).__module__.startswith("torch.")
        else int(not batch_first)
    )


def parse_axes(letters: str, output: Tensor, source: str) -> tuple[int, int]:
    """The sample and channel axes that letters such as `NHWC` name."""
    upper = letters.upper()
    if upper.count("N") != 1 or upper.count("C") != 1 or len(upper) != output.ndim:
        raise InputError(
            f"{source} gives shape {list(output.shape)}, which 'axes' {letters!r} does not fit. "
            "Give a letter for each axis, with N for the samples and C for the channels."
        )
    return upper.index("N"), upper.index("C")
