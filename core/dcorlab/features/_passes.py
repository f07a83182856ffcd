"""One forward pass, with each layer pooled as soon as it is computed."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from dcorlab.base.errors import InputError
from dcorlab.features._axes import AxisTrace, declared_sample_axis, parse_axes
from dcorlab.models.batches import Batch
from dcorlab.models.modules import EMBEDDING, Backbone
from dcorlab.models.pooling import Axes, MaskError, Pooling, pool, take_tokens
from dcorlab.models.taps import tap_streams

AnyPooling = Pooling | Callable[..., Tensor]
AnyReading = tuple[str, AnyPooling]
Found = dict[AnyReading, Tensor]
AxesArgument = str | Mapping[str, str] | None


@dataclass
class Passes:
    """The first pass also learns each layer's axes."""

    backbone: Backbone
    readings: list[AnyReading]
    axes: AxesArgument = None
    all_run: bool = True  # else layers that the batch never reaches are dropped, as a second tower's are
    how: dict[AnyReading, str] = field(default_factory=dict)  # each reading's pooling, in words
    embedding_is: str = ""
    _learnt: dict[tuple[str, str], tuple[int, int, bool]] = field(default_factory=dict)
    _has_run: bool = False

    def __post_init__(self) -> None:
        known = self.backbone.layers
        self._modules = {layer: known[layer] for layer, _ in self.readings if layer != EMBEDDING}

    def forget(self) -> None:
        self._learnt, self._has_run = {}, False

    def run(self, batch: Batch) -> Found:
        trace = None if self._has_run else AxisTrace(self.backbone.module)
        found: Found = {}

        def keep(streams: Sequence[Tensor], reading: AnyReading, role: str = "") -> None:
            parts = [
                self._pool(reading, f"{role}{index}", stream, batch, trace)
                for index, stream in enumerate(streams)
            ]
            found[reading] = torch.cat(parts, dim=1)  # a copy, which later in-place layers cannot change

        def keep_all(layer: str, streams: list[Tensor]) -> None:
            for reading in self.readings:
                if reading[0] == layer:
                    keep(streams, reading)

        with tap_streams(self._modules, keep_all, self.backbone.name, self.all_run), trace or nullcontext():
            output = self.backbone.represent(batch)
        for reading in self.readings:
            if reading[0] == EMBEDDING and reading[1] == "auto" and output.own is not None:
                keep([output.own], reading, "own")
                self.how[reading] = "the model's own"
            elif reading[0] == EMBEDDING:
                keep(output.maps, reading)
        is_own = output.own is not None and any(pooling == "auto" for _, pooling in self.readings)
        self.embedding_is = output.own_is if is_own else output.maps_are
        if not found:
            raise InputError(f"{self.backbone.name} calls none of its blocks. Name the 'layers' to read.")
        self._has_run = True
        return {reading: found[reading] for reading in self.readings if reading in found}

    def _pool(
        self, reading: AnyReading, stream: str, output: Any, batch: Batch, trace: AxisTrace | None
    ) -> Tensor:
        layer, pooling = reading
        source = f"Layer {layer!r} of {self.backbone.name}"
        axes = None
        if isinstance(output, PackedSequence):
            output, lengths = pad_packed_sequence(output, batch_first=True)
            batch, axes = batch.masked(torch.arange(output.shape[1]) < lengths[:, None]), Axes(0, 2)
        if output.is_quantized:
            output = output.dequantize()
        if batch.mask is not None:  # a large model's layers lie on several devices
            batch = replace(batch, mask=batch.mask.to(output.device))
        if output.is_nested:  # torch's transformer encoder leaves out the padding
            length = batch.mask.shape[1] if batch.mask is not None else max(map(len, output.unbind()))
            output = output.to_padded_tensor(0.0, (output.size(0), length, output.size(2)))
        if not output.ndim:
            raise InputError(f"{source} gives one number for the whole batch. Name a layer before it.")
        if callable(pooling):
            pooled, how = _call(pooling, _as_float(output), batch, source), "the given function"
        else:
            axes = axes or self._axes(reading, stream, output, batch, trace, source)
            mask = batch.mask if batch.is_padded else None
            try:
                if batch.chosen is not None and batch.mask is not None:
                    pooled, how = take_tokens(output, axes, batch.mask, batch.chosen), "each token is a row"
                else:
                    pooled, how = pool(_as_float(output), pooling, axes, mask)
            except MaskError as error:
                raise MaskError(f"{source}: {error}") from None
        if batch.size not in (None, len(pooled)):
            raise InputError(
                f"{source} gives shape {list(output.shape)} for {batch.size} samples, so its rows are not "
                "samples. Name the block that contains it, or give a 'pooling' function that returns a row "
                "for each sample. If the model wants time first, transpose the batch in 'forward'."
            )
        self.how[reading] = how
        return _as_float(pooled)

    def _axes(
        self,
        reading: AnyReading,
        stream: str,
        output: Tensor,
        batch: Batch,
        trace: AxisTrace | None,
        source: str,
    ) -> Axes:
        layer, pooling = reading
        letters = self.axes.get(layer) if isinstance(self.axes, Mapping) else self.axes
        if letters and (output.ndim > 2 or len(letters) == output.ndim):
            parse_axes(letters, output, source)
        elif output.ndim <= 2:
            return Axes()
        if (layer, stream) not in self._learnt:
            if trace is None:
                raise InputError(
                    f"{source} has other axes than in the first batch. Give a 'pooling' function."
                )
            module = self._modules.get(layer, self.backbone.module)
            sample, channel = (
                parse_axes(letters, output, source) if letters else _declared(module, output, batch, trace)
            )
            if channel is None and pooling == "flatten":
                channel = output.ndim - 1  # any will do
            if channel is None:
                raise InputError(
                    f"{source} gives shape {list(output.shape)}, and nothing declares which axis holds the "
                    "channels. Say so with 'axes', such as 'NCHW' or 'NTC', or give a 'pooling' function."
                )
            if not trace.class_token_leads and pooling != "flatten":
                raise InputError(
                    f"{self.backbone.name} does not put its class token first. Give a 'pooling' function."
                )
            self._learnt[layer, stream] = sample, channel, trace.has_used_class_token
        sample, channel, after_class_token = self._learnt[layer, stream]
        layout, causal = self.backbone.layout, self.backbone.causal_layers
        is_causal = self._modules[layer] in causal if layer in self._modules else causal and not batch.aspect
        if output.ndim == 3 and is_causal:
            return Axes(sample, channel, start_token=True)
        if output.ndim == 3 and (after_class_token or not layout.class_token):
            return layout.token_axes(output.shape[3 - sample - channel], batch.aspect, sample, channel)
        return Axes(sample, channel)


def _declared(module: nn.Module, output: Tensor, batch: Batch, trace: AxisTrace) -> tuple[int, int | None]:
    sample = declared_sample_axis(module)
    if sample is None:  # a wrong choice shows in the next batch, whose size differs
        sample = 1 if output.shape[0] != batch.size == output.shape[1] and output.ndim == 3 else 0
    return sample, trace.channel_axis(output, sample)


def _call(pooling: Callable[..., Tensor], output: Tensor, batch: Batch, source: str) -> Tensor:
    """The function gets the mask too if it has a place for it. Where nothing is padded, that is all true."""
    try:
        second = list(inspect.signature(getattr(pooling, "forward", pooling)).parameters.values())[1]
    except (ValueError, IndexError):  # torch's own functions have no signature
        second = None
    is_required = second and second.default is second.empty and second.kind <= second.POSITIONAL_OR_KEYWORD
    if second and (is_required or second.name == "mask"):
        mask = output.new_ones(output.shape[:2], dtype=torch.bool) if batch.mask is None else batch.mask
        pooled = pooling(output, mask=mask) if second.name == "mask" else pooling(output, mask)
    else:
        pooled = pooling(output)
    if not isinstance(pooled, Tensor) or not pooled.ndim:
        raise InputError(f"{source}: the 'pooling' function must return a tensor with a row for each sample.")
    return pooled.reshape(len(pooled), -1)


def _as_float(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()
