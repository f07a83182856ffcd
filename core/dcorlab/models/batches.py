"""What a model is called with, whatever a loader or a dataset gave."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_sequence, unpack_sequence


@dataclass(frozen=True)
class Batch:
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    mask: Tensor | None = None  # [n, ...] bool, true at real positions
    is_padded: bool = False  # whether any of the mask is false; asking a GPU would wait for it
    remask: Callable[[Any], Any] | None = None  # the mask of the one argument, if the call itself pads it
    sample_axis: int | None = 0  # None if the one argument is a list with an item for each sample
    changes: tuple[tuple[str, str], ...] = ()  # what was done to a sample, as ("truncation", "cut to ...")
    chosen: Tensor | None = None  # [n, k] for `pooling: tokens`: which of its real positions, or -1

    @property
    def main(self) -> Any:
        """The first array or list of values; None if the batch is an object of the user's own."""
        axis = self.sample_axis or 0
        return next((leaf for leaf in leaves((self.args, self.kwargs)) if len(_shape(leaf)) > axis), None)

    @property
    def size(self) -> int | None:
        if self.sample_axis is None:
            return len(self.args[0]) if isinstance(self.args[0], list | tuple) else None
        return None if self.main is None else _shape(self.main)[self.sample_axis]

    @property
    def aspect(self) -> float | None:
        """The height over the width, if the samples are pictures."""
        shapes = (_shape(leaf) for leaf in leaves((self.args, self.kwargs)))
        return next((shape[2] / shape[3] for shape in shapes if len(shape) == 4), None)

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """With `change` applied to every tensor but the mask."""

        def changed(leaf: Any) -> Any:
            if isinstance(leaf, PackedSequence):
                data = change(leaf.data)
                orders = [None if order is None else order.to(data.device) for order in leaf[2:]]
                return PackedSequence(data, leaf.batch_sizes, *orders)
            return change(leaf) if isinstance(leaf, Tensor) else leaf

        return self._map(changed)

    def pin_memory(self) -> Self:
        """A DataLoader calls this."""
        return self.map(Tensor.pin_memory)

    def select(self, rows: Sequence[int]) -> Self:
        """Those samples. Arguments without a row for each sample stay whole."""
        rows, size, sample_axis = list(rows), self.size, self.sample_axis

        def some_of(leaf: Any) -> Any:
            if isinstance(leaf, PackedSequence):
                each = unpack_sequence(leaf)
                return pack_sequence([each[row] for row in rows], enforce_sorted=False)
            for axis in (sample_axis or 0, 0):
                if _shape(leaf)[axis : axis + 1] == (size,):
                    if isinstance(leaf, list | tuple):
                        return [leaf[row] for row in rows]
                    return leaf[(*[slice(None)] * axis, rows)]
            return leaf

        some = (
            replace(self, args=([self.args[0][row] for row in rows],))
            if sample_axis is None
            else self._map(some_of)
        )
        some = replace(some, chosen=None if self.chosen is None else self.chosen[rows])
        if (
            self.remask
            and not self._holds_padding
            and len(mask := torch.as_tensor(self.remask(*some.args))) == len(rows)
        ):
            return some.masked(mask)
        return some.masked(None if self.mask is None else self.mask[rows])

    def padding(self) -> Tensor | None:
        """[n, 2]: the positions before and after each sample's own. None if there are none to cut off."""
        if self.mask is None or self.mask.ndim != 2 or not self.is_padded:
            return None
        if not (self._holds_padding or self.remask):
            return None
        real = self.mask.byte()
        amounts = torch.stack([real.argmax(dim=1), real.flip(1).argmax(dim=1)], dim=1)
        return amounts if amounts.any() else None

    def trimmed(self, before: int, after: int) -> Self:
        """Without so many positions at each end."""
        if self.mask is None or not self._holds_padding:
            return self
        length = self.mask.shape[1] - before - after

        def cut(leaf: Any) -> Any:
            axis = self._time_axis(leaf)
            return leaf if axis is None else leaf.narrow(axis, before, length).contiguous()

        return self._map(cut).masked(self.mask.narrow(1, before, length))

    def masked(self, mask: Tensor | None) -> Self:
        real = None if mask is None else mask.cpu().bool()
        return replace(self, mask=real, is_padded=real is not None and not real.all())

    @property
    def _holds_padding(self) -> bool:
        return any(self._time_axis(leaf) is not None for leaf in leaves((self.args, self.kwargs)))

    def _time_axis(self, leaf: Any) -> int | None:
        if self.mask is None or not isinstance(leaf, Tensor) or leaf.ndim < 2 or self.sample_axis is None:
            return None
        axes = [axis for axis in range(leaf.ndim) if axis != self.sample_axis]
        return next((axis for axis in axes if leaf.shape[axis] == self.mask.shape[1]), None)

    def _map(self, change: Callable[[Any], Any]) -> Self:
        args = tuple(_mapped(part, change) for part in self.args)
        return replace(self, args=args, kwargs=_mapped(dict(self.kwargs), change))


def to_device(values: Tensor, device: torch.device) -> Tensor:
    if device.type != "cuda" or values.device.type != "cpu" or not values.is_pinned():
        return values.to(device)
    # On a stream of its own, the copy runs while the GPU still works on the batch before.
    working, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        values = values.to(device, non_blocking=True)
    working.wait_stream(copying)
    values.record_stream(working)
    return values


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _parts(value: Any) -> list[Any] | None:
    """What a container holds. A list of strings or numbers is none: it has an item for each sample."""
    if isinstance(value, PackedSequence):
        return None
    if isinstance(value, Mapping):
        return list(value.values())
    holders = Tensor | np.ndarray | Mapping | list | tuple
    if isinstance(value, list | tuple) and (not value or any(isinstance(part, holders) for part in value)):
        return list(value)
    return None


def leaves(value: Any) -> Iterator[Any]:
    if (parts := _parts(value)) is None:
        yield value
    for part in parts or ():
        yield from leaves(part)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if (parts := _parts(value)) is None:
        return change(value)
    changed, kind = [_mapped(part, change) for part in parts], type(value)
    if isinstance(value, Mapping):
        plain = dict(zip(value, changed, strict=True))
        return plain if isinstance(value, dict) else kind(plain)
    return kind(*changed) if hasattr(value, "_fields") else kind(changed)


def _shape(leaf: Any) -> tuple[int, ...]:
    if isinstance(leaf, Tensor | np.ndarray):
        return tuple(leaf.shape)
    if isinstance(leaf, PackedSequence):
        return (int(leaf.batch_sizes[0]),)
    return (len(leaf),) if isinstance(leaf, list | tuple) else ()
