"""Faster convolutions: each batch norm folded into the one before it, and weights in channels-last order.

The model is never changed. One plain pass shows what may be folded, and later passes get copies of weights.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from dcorlab.features._axes import tensors_in

_CONVOLUTIONS = (F.conv1d, F.conv2d, F.conv3d)
_READS_VALUES = ("item", "tolist", "numpy", "__setitem__")  # these give no tensor


class _Norm(NamedTuple):
    """The arguments of `batch_norm`, after its input."""

    running_mean: Tensor
    running_var: Tensor
    weight: Tensor | None = None
    bias: Tensor | None = None
    training: bool = False
    momentum: float = 0.1
    eps: float = 1e-5


class ConvolutionTrace(TorchFunctionMode):
    """Notes all that uses each convolution's output. A layer's pooling is a use like any other."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._own = {id(each) for each in model.parameters() if type(each) is nn.Parameter}
        self._made_by = WeakIdKeyDictionary()
        # A convolution is known by its weight's id, and a norm by its mean's. None is anything else.
        self._weights: dict[int, tuple[Tensor, Tensor | None]] = {}
        self._norms: dict[int, _Norm] = {}
        self._users: dict[int, set[int | None]] = defaultdict(set)
        self._sources: dict[int, set[int | None]] = defaultdict(set)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, user = func(*args, **(kwargs or {})), None
        if func is F.batch_norm:
            norm = _Norm(*args[1:], **(kwargs or {}))
            if not norm.training:
                user = id(norm.running_mean)
                self._norms[user] = norm
                self._sources[user].add(self._made_by.get(args[0]))
        if any(True for _ in tensors_in(result)) or getattr(func, "__name__", "") in _READS_VALUES:
            for used in tensors_in([args, kwargs]):
                if used in self._made_by:
                    self._users[self._made_by[used]].add(user)
        if func in _CONVOLUTIONS and len(args) > 2 and id(args[1]) in self._own:
            self._made_by[result] = id(args[1])
            if self._weights.setdefault(id(args[1]), args[1:3])[1] is not args[2]:
                self._users[id(args[1])].add(None)  # one weight with two biases
        return result

    @property
    def has_picture_convolutions(self) -> bool:
        return sum(weight.ndim == 4 for weight, _ in self._weights.values()) > 1

    def faster(self, fold: bool, reorder: bool) -> "FasterConvolutions | None":
        weights: dict[int, tuple[Tensor, ...]] = {}
        folded = set()
        for key, (weight, bias) in self._weights.items():
            (user,) = self._users[key] if len(self._users[key]) == 1 else (None,)
            if fold and user is not None and self._sources[user] == {key}:
                norm = self._norms[user]
                weights[key] = fuse_conv_bn_weights(
                    weight, bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
                )
                folded.add(user)
            if reorder and weight.ndim == 4:
                values, *own_bias = weights.get(key, (weight,))
                weights[key] = nn.Parameter(values.contiguous(memory_format=torch.channels_last)), *own_bias
        return FasterConvolutions(weights, folded) if weights else None


class FasterConvolutions(TorchFunctionMode):
    def __init__(self, weights: dict[int, tuple[Tensor, ...]], folded: set[int]) -> None:
        super().__init__()
        self._weights = weights  # what stands in for a weight and, if it is folded, for the bias after it
        self._folded = folded

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _CONVOLUTIONS and len(args) > 2 and (own := self._weights.get(id(args[1]))):
            args = (args[0], *own, *args[1 + len(own) :])
        elif func is F.batch_norm and id(args[1]) in self._folded:
            return args[0]
        return func(*args, **(kwargs or {}))
