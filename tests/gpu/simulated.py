"""A GPU that is not there: CPU storages are marked as "cuda", so the CUDA branches run with real values.

It raises where CUDA would, on mixed devices and on a tensor that reaches numpy, and it counts the waits for
the device. It says nothing of speed, memory or kernels.
"""

import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CUDA = torch.device("cuda", 0)

# Each brings a value to the host, or a size that depends on the values, or checks a result for errors.
_WAITS = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"),
    *("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"),
    *("linalg_cholesky", "linalg_eigh", "linalg_eigvalsh", "linalg_svd", "linalg_svdvals", "linalg_solve"),
}
# These take only a shape or a type from their other tensor, or copy between devices.
_ANY_DEVICES = {"copy_", "view_as", "expand_as", "reshape_as", "new_tensor", "__set__", "result_type"}
_ANY_DEVICES |= {"_has_compatible_shallow_copy_type", "_foreach_copy_"}


class MisplacedTensorError(BaseException):
    """Not an `Exception`, so that code which goes on past a failing model cannot hide it."""


class SimulatedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = Counter()  # by the file of dcorlab that waited

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("to", "cuda", "cpu", "type_as"):
            return self._move(name, args, kwargs)
        if name == "pin_memory":
            return args[0]
        tensors = _tensors((*args, *kwargs.values()))
        on_gpu, device = any(map(is_on_gpu, tensors)), kwargs.get("device")
        if device is not None and name != "_parse_to":
            if on_gpu and not _is_cuda(device) and name in ("tensor", "as_tensor"):
                self._wait()
            on_gpu, kwargs["device"] = _is_cuda(device), "cpu" if _is_cuda(device) else device
            if name in ("as_tensor", "asarray"):
                return _placed(func(*args, **kwargs), on_gpu)
        elif on_gpu:
            self._check(name, args, kwargs, tensors)
            on_gpu = is_on_gpu(args[0]) if name in _ANY_DEVICES | {"__getitem__"} else True
        if on_gpu and kwargs.get("generator") is not None:
            raise MisplacedTensorError(f"{name} draws on the GPU from a generator of the CPU.")
        result = func(*args, **kwargs)
        if on_gpu:
            inputs = {id(each) for each in tensors}
            for each in _tensors([result]):
                if id(each) not in inputs:
                    _mark(each)
        return result

    def _check(self, name, args, kwargs, tensors):
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise MisplacedTensorError("A tensor on the GPU reaches numpy.")
        if name in ("__getitem__", "__setitem__"):
            indices = [each for each in _tensors([args[1]]) if each.ndim]
            if any(index.dtype == torch.bool and is_on_gpu(index) for index in indices):
                self._wait()
            # Indices may stay on the CPU, and an assignment to a slice is a copy.
            tensors = [args[0], *filter(is_on_gpu, indices), *(args[2:] if indices else ())]
            tensors = [each for each in tensors if isinstance(each, Tensor)]
        elif name in _WAITS or name == "numpy":
            self._wait()
        on_cpu = [each for each in tensors if not is_on_gpu(each) and (each.ndim or name in ("stack", "cat"))]
        if (
            name.endswith("_")
            and not name.endswith("__")
            and tensors[0].ndim == 0
            and not is_on_gpu(tensors[0])
        ):
            on_cpu.append(tensors[0])
        if on_cpu and any(map(is_on_gpu, tensors)) and name not in _ANY_DEVICES:
            raise MisplacedTensorError(f"{name} mixes the GPU with a CPU tensor of {list(on_cpu[0].shape)}.")

    def _attribute(self, getter, tensor):
        name, value = getattr(getter.__self__, "__name__", ""), getter(tensor)
        if name == "grad" and value is not None and is_on_gpu(tensor):
            return _mark(value)
        answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
        return answers[name] if name in answers and is_on_gpu(tensor) else value

    def _move(self, name, args, kwargs):
        tensor, *given = args
        on_gpu, dtype = {"cuda": True, "cpu": False}.get(name, is_on_gpu(tensor)), tensor.dtype
        for each in (*given, kwargs.get("device"), kwargs.get("dtype")):
            if isinstance(each, Tensor):
                on_gpu, dtype = is_on_gpu(each), each.dtype
            elif isinstance(each, torch.dtype):
                dtype = each
            elif isinstance(each, str | torch.device):
                if torch.device(each).type == "meta":
                    return tensor.to(*given, **kwargs)
                on_gpu = _is_cuda(each)
        if is_on_gpu(tensor) and not on_gpu:
            self._wait()
        copy = kwargs.get("copy", False) or on_gpu != is_on_gpu(tensor)
        moved = tensor.to(dtype, copy=copy, memory_format=kwargs.get("memory_format", torch.preserve_format))
        return _mark(moved) if on_gpu else moved

    def _wait(self):
        frame = sys._getframe()
        while frame and "dcorlab" not in Path(frame.f_code.co_filename).parts[-4:-1]:
            frame = frame.f_back
        self.waits["/".join(Path(frame.f_code.co_filename).parts[-2:]) if frame else "the test"] += 1


@contextmanager
def simulated_gpu():
    """Inside, torch finds one GPU."""
    mode, run_backward = SimulatedGpu(), torch.autograd._engine_run_backward
    apply_backward = torch.autograd.function.BackwardCFunction.apply

    def backward(roots, *args, **kwargs):
        """A mode is off while it handles a call, but the backward passes written in Python need it."""
        with mode:
            gradients = run_backward(roots, *args, **kwargs)
        for source, gradient in zip(args[3] if gradients else (), gradients or (), strict=True):
            if gradient is not None and is_on_gpu(source):
                _mark(gradient)
        return gradients

    def custom_backward(context, *gradients):
        on_gpu = any(is_on_gpu(each) for each in context.saved_tensors if each is not None)
        return apply_backward(
            context, *(_placed(each, on_gpu) if each is not None else None for each in gradients)
        )

    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": "simulated GPU",
        "get_device_properties": SimpleNamespace(name="simulated GPU", total_memory=2**34, major=9, minor=0),
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "get_rng_state": torch.zeros(1, dtype=torch.uint8),
        "stream": nullcontext(),
        **dict.fromkeys(
            ["synchronize", "set_device", "set_rng_state", "empty_cache", "Stream", "current_stream"],
            MagicMock(),
        ),
    }
    cuda = {name: lambda *args, answer=answer, **kwargs: answer for name, answer in answers.items()}
    with (
        patch.multiple(torch.cuda, **cuda),
        patch.object(Tensor, "record_stream", lambda tensor, stream: None),
        patch.object(torch.accelerator, "current_accelerator", lambda check_available=False: None),
        patch.object(torch.autograd, "_engine_run_backward", backward),
        patch.object(torch.autograd.function.BackwardCFunction, "apply", custom_backward),
        mode,
    ):
        yield mode


def is_on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.layout == torch.strided and getattr(tensor.untyped_storage(), "is_marked", False)


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
    return found


def _mark(tensor):
    with torch._C.DisableTorchFunction():
        tensor.untyped_storage().is_marked = True
    return tensor


def _placed(tensor, on_gpu):
    """A copy if it has to move, since it may share its storage with a tensor that stays."""
    if is_on_gpu(tensor) == on_gpu:
        return tensor
    with torch._C.DisableTorchFunction():
        copy = tensor.clone()
    return _mark(copy) if on_gpu else copy


def _is_cuda(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"
