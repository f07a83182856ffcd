"""When the fused CUDA kernels may stand in for plain torch."""

import logging
from collections.abc import Callable, Hashable
from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

_log = logging.getLogger(__name__)

# With fewer rows plain torch is quick, and too few roundings to float16 average out.
_FUSED_ROWS = 8192


def worth_fusing(points: Tensor) -> bool:
    return points.is_cuda and points.dtype == torch.float32 and len(points) >= _FUSED_ROWS


def kernels() -> ModuleType:
    """Imported on first use, since only CUDA builds of torch come with Triton."""
    return import_module("dcorlab.stats._fused")


@cache
def agrees(fused_and_plain: Callable[..., tuple[Tensor, Tensor]], *arguments: Hashable) -> bool:
    """Whether a kernel compiles here and gives plain torch's answer on a small trial.

    Triton needs a C compiler and a recent GPU at run time, and a user's statistics should not.
    """
    try:
        found, expected = fused_and_plain(*arguments)
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * expected.abs().max().item())
    except Exception as error:
        _log.warning("The fused GPU kernels are not usable here, so plain torch does the work: %s", error)
        return False
    return True


def trial_samples(count: int, device: torch.device) -> list[Tensor]:
    """Dependent samples that float16 holds exactly, with a row count that leaves ragged tiles."""
    noise = torch.randn(count + 1, 150, 32, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
    return list(((noise[1:] + noise[0]) / 8).half().float().to(device))
