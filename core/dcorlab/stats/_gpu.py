"""When the fused CUDA kernels may stand in for plain torch."""

import logging
import os
from collections.abc import Hashable
from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from dcorlab.stats._groups import Groups

SWITCH = "DCORLAB_FUSED"

_log = logging.getLogger(__name__)
_notices: list[str] = []

# With fewer rows plain torch is quick, and too few roundings to float16 average out.
_FUSED_ROWS = 8192
_FUSED_WIDTH = 32


def kernel_notices() -> list[str]:
    """Why fused GPU kernels that this process tried were replaced by plain torch; empty if none were.

    The kernels are tried only if the environment sets `DCORLAB_FUSED=1`.

    Examples:
        >>> for notice in kernel_notices():
        ...     print(notice)  # doctest: +SKIP
    """
    return list(_notices)


def worth_fusing(points: Tensor, groups: Groups) -> bool:
    plain = groups.codes is None and not (points.requires_grad and torch.is_grad_enabled())
    suits = points.dtype == torch.float32 and len(points) >= _FUSED_ROWS and points.shape[1] >= _FUSED_WIDTH
    return os.environ.get(SWITCH) == "1" and is_on_a_gpu(points) and plain and suits


def fused() -> ModuleType:
    """Imported on first use, since only CUDA builds of torch come with Triton."""
    return import_module("dcorlab.stats._fused")


@cache
def agrees(trial: str, *arguments: Hashable) -> bool:
    """Whether a kernel compiles here and gives plain torch's answer in the named small trial.

    Triton needs a C compiler and a recent GPU at run time, and a user's statistics should not.
    """
    try:
        for found, expected in zip(*getattr(fused(), trial)(*arguments), strict=True):
            torch.testing.assert_close(found, expected, rtol=0, atol=2e-4 * expected.abs().max().item())
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        notice = f"A fused GPU kernel is not usable here, so plain torch does the work. {cause}"
        _log.warning(notice)
        if notice not in _notices:
            _notices.append(notice)
        return False
    return True


def is_on_a_gpu(points: Tensor) -> bool:
    return points.is_cuda
