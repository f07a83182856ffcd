"""A model's features batch by batch, such that no sample's depend on its batch, its padding or the pass."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from math import inf
from typing import Any, Self

import torch
from torch import Tensor

from dcorlab.base.allocator import reusing_memory
from dcorlab.base.errors import InputError, check_choice
from dcorlab.features._arithmetic import check_precision, computing, placed
from dcorlab.features._convolutions import ConvolutionTrace, FasterConvolutions
from dcorlab.features._passes import AnyReading, AxesArgument, Found, Passes
from dcorlab.models.batches import Batch
from dcorlab.models.modules import Backbone, evaluating
from dcorlab.models.pooling import AFTER_THE_FIRST, POOLINGS, MaskError
from dcorlab.models.taps import check_layers, is_quantized
from dcorlab.specs.analysis import Precision

# On a CPU, larger passes spend their time in the kernel, which hands out and zeroes large blocks of memory.
_VALUES_PER_THREAD = 2 * 3 * 224 * 224
# How far two passes may differ by rounding: shares of a vector's length, and of the samples' spread.
_ROUNDING, _HALF_ROUNDING = (1e-4, 1e-3), (3e-2, 5e-2)

_RANDOM = (
    "gives other features at each pass over the same samples. It does something at random even in eval "
    "mode, such as masking patches, sampling or dropout, or it keeps a state between calls. Turn that off."
)
_ORDER = (
    "gives a sample other features when the order of its batch changes. It probably takes the first axis "
    "for time, as torch's recurrent and attention layers do without batch_first: transpose the batch in "
    "'forward', or name the layer's 'axes'."
)
_COMPANY = (
    "gives a sample other features among other samples. It probably uses batch statistics, as a batch norm "
    "without running ones does; or it attends along the wrong axis, as without batch_first; or a padded "
    "batch has no 'mask'."
)
_ONE_TOKEN = (
    "is a causal model, whose first position is never pooled, and a text has only that one. Put the "
    "tokenizer's start token (bos_token) before each text."
)


class Reader:
    """Use it in a `with` block, after which the model is as it was."""

    def __init__(
        self,
        backbone: Backbone,
        readings: Iterable[AnyReading],
        precision: Precision = "float32",
        axes: AxesArgument = None,
        all_run: bool = True,
    ) -> None:
        readings = list(dict.fromkeys(readings))
        backbone.check_layers([layer for layer, _ in readings])
        if axes and not isinstance(axes, str):
            check_layers(axes, [layer for layer, _ in readings], "'layers'")
        for _, pooling in readings:
            if not callable(pooling):
                check_choice("pooling", pooling, POOLINGS)
        self.backbone, self.precision = backbone, precision
        self.passes = Passes(backbone, readings, axes, all_run)
        self.changes: Counter[tuple[str, str]] = Counter()
        self.shapes: set[tuple[int, ...]] = set()  # of one sample's input
        self.reads_tokens = self.saw_padding = False
        weights = [each for each in backbone.module.parameters() if each.is_floating_point()]
        self._device, self.dtype = backbone.device, weights[0].dtype if weights else None
        check_precision(precision, self._device)
        self._is_half = precision != "float32" or self.dtype in (torch.float16, torch.bfloat16)
        self._is_custom = bool(backbone.forward) or any(callable(pooling) for _, pooling in readings)
        quantized = [type(part).__module__ for part in backbone.module.modules() if is_quantized(part)]
        self.is_quantized = bool(quantized)
        # Dynamic quantization takes its scale from the whole batch, padding included.
        self._runs_singly = any(".dynamic" in home for home in quantized)
        self._by_token = any(pooling == "tokens" for _, pooling in readings)
        self.token_counts: list[Tensor] = []  # with `pooling: tokens`, how many rows each sample gave
        self._modes = ExitStack()
        self._faster: FasterConvolutions | None = None
        self._is_tuned = self._reorders = self._trims = False
        self._sample_axis: int | None = 0
        self._checked_size = 0
        self._checked_padding = [0.0, 0.0]  # before and after

    def __enter__(self) -> Self:
        self._modes.enter_context(evaluating(self.backbone.module))
        self._modes.enter_context(reusing_memory())
        return self

    def __exit__(self, *error: Any) -> None:
        self._untune()
        self._modes.close()

    def read(self, batch: Batch) -> Found:
        """[n, d] features on the model's device. With `pooling: tokens`, a row for each chosen token."""
        if batch.is_padded and batch.mask is not None and not batch.mask.flatten(1).any(dim=1).all():
            raise InputError(
                "The 'mask' leaves a sample with no real position. It must be true at real ones."
            )
        if self._by_token and batch.chosen is None:
            batch = self._choosing_every_token(batch)
        self.changes.update(batch.changes)
        self.saw_padding |= batch.is_padded
        with computing(self.precision, self._device):
            is_checked = self._checked_size >= min(batch.size or 1, 2)
            found = (
                self._read(replace(batch, sample_axis=self._sample_axis))
                if is_checked
                else self._begin(batch)
            )
        if isinstance(batch.main, Tensor):
            axis = self._sample_axis or 0
            self.shapes.add((*batch.main.shape[:axis], *batch.main.shape[axis + 1 :]))
            self.reads_tokens = batch.main.ndim == 2 and batch.main.dtype == torch.int64
        if any(how.endswith(AFTER_THE_FIRST) for how in self.passes.how.values()):
            self._refuse_lone_tokens(batch)
        if batch.chosen is None:
            return found
        kept = batch.chosen >= 0
        self.token_counts.append(kept.sum(dim=1))
        rows = kept.flatten().nonzero()[:, 0]
        return {reading: values.view(kept.numel(), -1)[rows] for reading, values in found.items()}

    def _choosing_every_token(self, batch: Batch) -> Batch:
        if (mask := _token_mask(batch)) is None:
            raise InputError("'pooling: tokens' needs batches of token ids, or a 'mask' of their positions.")
        first = int(bool(self.backbone.causal_layers))
        if first:
            self._refuse_lone_tokens(batch)
        places = torch.arange(first, mask.shape[1])
        return replace(batch.masked(mask), chosen=places.where(places < mask.sum(dim=1, keepdim=True), -1))

    def _refuse_lone_tokens(self, batch: Batch) -> None:
        if (mask := _token_mask(batch)) is not None and (mask.sum(dim=1) < 2).any():
            raise self._refusal(_ONE_TOKEN)

    def _begin(self, batch: Batch) -> Found:
        """With the user's own call or pooling, samples may also lie along the second axis, or be a list."""
        errors: list[Exception] = []
        for axis in (0, 1, None) if self._is_custom else (0,):
            candidate = replace(batch, sample_axis=axis)
            if errors and not (candidate.args and candidate.size):
                continue
            self.passes.forget()
            try:
                found = self._check(candidate)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                errors.append(error)
                self._checked_padding, self._trims = [0, 0], False
            else:
                self._sample_axis, self._checked_size = axis, batch.size or 2
                return found
        if isinstance(first := errors[0], InputError):
            raise first
        raise InputError(
            f"{self.backbone.name} fails on its first batch ({type(first).__name__}: {first}). "
            "If it is called in another way, extract_features takes a 'forward'."
        ) from first

    def _check(self, batch: Batch) -> Found:
        """The batch's features, if two of its samples give the same ones in another order and company."""
        self._untune()
        if (size := batch.size) is None:  # an object of the user's own, which can only be run again
            found = self._read(batch)
            if not self._agree(self._read(batch), found):
                raise self._refusal(_RANDOM)
            return found
        rows = [size - 1, 0, size - 1] if size == 2 else [size - 1, 0]
        try:
            with ConvolutionTrace(self.backbone.module) as trace:
                few = self._read(batch.select(rows))
        except RuntimeError as error:  # it may be built for one size of batch, or pack sorted sequences
            rows = sorted(rows) if "sorted" in str(error) else (rows * size)[:size]
            few = self._read(batch.select(rows))
        else:
            self._tune(batch, trace)
            try:
                if self._agree(few, found := self._read(batch), rows):
                    return found
            except (RuntimeError, InputError) as error:  # `view` fails on some tensors that are channels-last
                if is_out_of_memory(error):
                    raise
            self._untune()
        if self._agree(few, found := self._read(batch), rows):
            return found
        if not self._agree(self._read(batch), found):
            raise self._refusal(_RANDOM)
        backwards = list(range(size))[::-1]
        is_order = size == 1 or not self._agree(self._read(batch.select(backwards)), found, backwards)
        raise self._refusal(_ORDER if is_order else _COMPANY)

    def _tune(self, batch: Batch, trace: ConvolutionTrace) -> None:
        """Take the faster ways that suit `batch`."""
        self._is_tuned = not self.backbone.forward
        self._reorders = bool(
            self._is_tuned
            and batch.aspect
            and (self._device.type == "cpu" or self._is_half)  # a GPU's float32 kernels are channels-first
            and trace.has_picture_convolutions
        )
        self._faster = trace.faster(fold=self._is_tuned and not self._is_half, reorder=self._reorders)

    def _untune(self) -> None:
        self._is_tuned, self._reorders, self._faster = False, False, None

    def _read(self, batch: Batch) -> Found:
        """Where padding would change a sample, as it shifts GPT-2's positions, it runs without any."""
        if (padding := batch.padding()) is None:
            return self._run(batch)
        if not (self._trims or self._runs_singly) and (found := self._read_padded(batch, padding)):
            return found
        self._trims = True
        amounts, kinds = padding.unique(dim=0, return_inverse=True)
        groups = [(kinds == kind).nonzero()[:, 0].tolist() for kind in range(len(amounts))]
        parts = [
            self._run(batch.select(rows).trimmed(*ends))
            for rows, ends in zip(groups, amounts.tolist(), strict=True)
        ]
        back = kinds.argsort(stable=True).argsort()
        return {reading: values[back] for reading, values in joined(parts, self.backbone.name).items()}

    def _read_padded(self, batch: Batch, padding: Tensor) -> Found | None:
        """None if padding matters. That is tried again whenever one end has twice as much of it."""
        alone: dict[int, Found] = {}
        for end, (row, most) in enumerate(
            zip(padding.argmax(0).tolist(), padding.amax(0).tolist(), strict=True)
        ):
            if most > 2 * self._checked_padding[end]:
                self._checked_padding[end] = most
                try:
                    alone[row] = self._run(batch.select([row]).trimmed(*padding[row].tolist()))
                except (ValueError, RuntimeError, AssertionError, IndexError):
                    self._checked_padding = [inf, inf]  # it takes one length only, as Whisper does
        try:
            found = self._run(batch)
        except MaskError:
            if self._checked_padding[0] == inf:
                raise
            return None
        return found if all(self._agree(each, found, [row]) for row, each in alone.items()) else None

    def _run(self, batch: Batch) -> Found:
        size = step = batch.size or 1
        main = batch.main
        if self._runs_singly:
            step = 1
        elif (
            self._is_tuned
            and self._device.type == "cpu"
            and isinstance(main, Tensor)
            and main.is_floating_point()
        ):
            step = max(2, max(2, torch.get_num_threads()) * _VALUES_PER_THREAD * size // max(1, main.numel()))
        parts = [batch] if step >= size else (batch.select(rows) for rows in in_order(size, step))
        with self._faster or nullcontext():
            found = [
                self.passes.run(placed(part, self._device, self.dtype, self._reorders)) for part in parts
            ]
        return joined(found, self.backbone.name)

    def _agree(self, some: Found, whole: Found, rows: Sequence[int] | None = None) -> bool:
        of_length, of_spread = _HALF_ROUNDING if self._is_half else _ROUNDING
        for reading, values in whole.items():
            expected = values if rows is None else values[list(rows)]
            if some[reading].shape != expected.shape or not torch.equal(
                some[reading].isnan(), expected.isnan()
            ):
                return False
            length = values.norm(dim=1).max()
            spread = (values - values.mean(dim=0)).norm(dim=1).max() if len(values) > 1 else length
            if ((some[reading] - expected).norm(dim=1) > of_length * length + of_spread * spread).any():
                return False
        return True

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{self.backbone.name} {cause}")


def _token_mask(batch: Batch) -> Tensor | None:
    """[n, positions], also where nothing is padded."""
    ids = batch.main
    if batch.mask is None and isinstance(ids, Tensor) and ids.ndim == 2 and not ids.is_floating_point():
        return torch.ones(ids.shape, dtype=torch.bool)
    return batch.mask if batch.mask is not None and batch.mask.ndim == 2 else None


def joined(parts: Sequence[Found], owner: str) -> Found:
    """The rows of all `parts`, which are emptied."""
    if len(parts) == 1:
        return parts[0]
    for part in parts[1:]:
        check_widths(part, parts[0], owner)
    return {reading: torch.cat([part.pop(reading) for part in parts]) for reading in list(parts[0])}


def check_widths(found: Found, earlier: Found, owner: str) -> None:
    for reading in {**earlier, **found}:
        widths = [part[reading].shape[1] if reading in part else 0 for part in (earlier, found)]
        if widths[0] != widths[1]:
            raise InputError(
                f"Layer {reading[0]!r} of {owner} gives {widths[0]:,} values for some samples and "
                f"{widths[1]:,} for others. Samples of differing sizes need a 'pooling' such as 'mean'."
            )


def in_order(count: int, batch_size: int) -> list[range]:
    return [range(start, min(start + batch_size, count)) for start in range(0, count, batch_size)]


def is_out_of_memory(error: Exception) -> bool:
    # The CPU allocator raises a plain RuntimeError.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
