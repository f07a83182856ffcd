"""Where and in which number format a pass runs."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import get_args

import torch
from torch import Tensor

from dcorlab.base.errors import InputError, check_choice
from dcorlab.models.batches import Batch, to_device
from dcorlab.specs.analysis import Precision


def check_precision(precision: str, device: torch.device) -> None:
    check_choice("precision", precision, get_args(Precision))
    if precision == "float16" and device.type == "cpu":
        raise InputError("'precision: float16' needs a GPU. On a CPU, use bfloat16 or float32.")


@contextmanager
def computing(precision: Precision, device: torch.device) -> Iterator[None]:
    """For the length of one batch, so that a caller's own code between batches runs as it would."""
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        if precision != "float32":
            stack.enter_context(torch.autocast(device.type, getattr(torch, precision)))
        elif device.type == "cuda":  # by default, cuDNN rounds float32 to ten bits
            convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
            stack.callback(setattr, convolutions, "fp32_precision", convolutions.fp32_precision)
            convolutions.fp32_precision = "ieee"
        if "torch._dynamo" in sys.modules:  # compiled parts would not call new hooks
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def placed(batch: Batch, device: torch.device, dtype: torch.dtype | None, reorder: bool) -> Batch:
    """The batch on `device`, its real values as `dtype` and, to `reorder`, its pictures channels-last."""

    def place(values: Tensor) -> Tensor:
        values = to_device(values, device)
        if values.is_floating_point() and values.ndim > 1:
            values = values.to(dtype or values.dtype)
            if reorder and values.ndim == 4:
                values = values.contiguous(memory_format=torch.channels_last)
        return values

    return replace(batch.map(place), mask=None if batch.mask is None else to_device(batch.mask, device))
