"""One job on several processes, as torchrun starts them. In a lone process all of this does nothing.

Every rank computes the loss of the whole batch from gathered rows, or the mean over its own rows.
Averaging the ranks' gradients then gives exactly what one process would get on that batch.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

_Value = TypeVar("_Value")

# The other ranks wait this long while rank 0 evaluates or saves. torchrun notices a dead rank at once.
_PATIENCE = timedelta(hours=6)

_is_alone = ContextVar("is_alone", default=False)


def is_main_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def launched_processes() -> int:
    """How many processes torchrun started on all nodes, whether or not they have joined yet."""
    return int(os.environ.get("WORLD_SIZE", "1"))


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() and not _is_alone.get() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() and not _is_alone.get() else 1


@contextmanager
def alone() -> Iterator[None]:
    """Train in this process only, even inside a user's own process group."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the other processes for the length of the block, unless the caller already has."""
    if launched_processes() == 1 or dist.is_initialized():
        yield
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    yield
    # Not after an error: closing can block on ranks that still wait in a collective.
    dist.destroy_process_group()


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        parts = [torch.empty_like(rows) for _ in range(world_size())]
        dist.all_gather(parts, rows)
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        # Keeping only this rank's own gradient would leave the average short by the world size.
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return own_rows(total)


def gather(rows: Tensor) -> Tensor:
    """Every rank's rows in rank order, with gradients. All ranks must call it, with one shape."""
    return _Gather.apply(rows.contiguous()) if world_size() > 1 else rows


def own_rows(rows: Tensor) -> Tensor:
    """This rank's share of a global batch: the inverse of `gather`."""
    return rows.tensor_split(world_size())[rank()]


def average(values: Tensor) -> Tensor:
    """The mean over ranks, without gradients."""
    if world_size() == 1:
        return values.detach()
    total = values.detach().clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total / world_size()


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """Do what DDP does, for an update that does not go through a `Player`. Call it after `backward`."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if world_size() > 1 and gradients:
        means = average(torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient, mean in zip(gradients, means.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(mean.view(gradient.shape))


def from_main_rank(value: _Value) -> _Value:
    """Rank 0's `value`, on every rank."""
    box = [value]
    if world_size() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def replicate(module: nn.Module, device: torch.device) -> None:
    """Give every rank rank 0's weights, and make the batch norms within `module` see the global batch."""
    if world_size() == 1:
        return
    for tensor in (*module.parameters(), *module.buffers()):
        shared = tensor.detach().contiguous()
        dist.broadcast(shared, 0)
        tensor.detach().copy_(shared)
    if device.type == "cuda":
        _use_sync_batch_norm(module)
        return
    # SyncBatchNorm has no CPU kernel, so there each rank normalises the gathered batch and keeps its rows.
    for layer in module.modules():
        if isinstance(layer, _BatchNorm) and _gather_input not in layer._forward_pre_hooks.values():
            layer.register_forward_pre_hook(_gather_input)
            layer.register_forward_hook(_keep_own_output, prepend=True)


def _use_sync_batch_norm(module: nn.Module) -> None:
    from timm.layers import convert_sync_batchnorm

    for name, child in module.named_children():
        if not isinstance(child, _BatchNorm):
            _use_sync_batch_norm(child)
        elif not isinstance(child, nn.SyncBatchNorm):  # converted again, timm's would lose its activation
            module.add_module(name, convert_sync_batchnorm(child))


def _gather_input(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (gather(inputs[0]),) if layer.training else inputs


def _keep_own_output(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return own_rows(output).clone() if layer.training else output
