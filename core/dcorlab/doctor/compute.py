"""torch, the driver, the devices, and each fast path against its float64 formula."""

import copy
import platform
import time
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from dcorlab.doctor.check import Check, attempt
from dcorlab.features.extraction import extract_features
from dcorlab.nn.dependence_networks import DependenceNetworks
from dcorlab.service import gpus
from dcorlab.service.torch_probe import torch_problem
from dcorlab.stats import FastPath, fast_paths


def checks() -> Iterator[Check]:
    build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
    yield Check("torch", "ok", f"{torch.__version__}, {build}, on Python {platform.python_version()}")
    yield attempt("torchvision and timm", _vision_libraries)
    yield attempt("driver", _driver)
    yield Check("cpu", "ok", f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads")
    yield (gpu := attempt("gpu", _gpu))
    usable = torch.cuda.device_count() if gpu.status == "ok" else 0
    for device in [torch.device("cpu"), *(torch.device("cuda", number) for number in range(usable))]:
        for path in checked_paths(device):
            name = f"{device}: {path.name}"
            yield attempt(name, partial(_measure, name, path))


def checked_paths(device: torch.device) -> list[FastPath]:
    return [*fast_paths(device), *_network_paths(device)]


def _vision_libraries() -> str:
    """torchvision fails at import beside a torch that it was not built for."""
    import timm
    import torchvision

    return f"{torchvision.__version__} and {timm.__version__}"


def _driver() -> Check | str:
    if version := gpus.driver_version():
        return f"NVIDIA {version}"
    return Check("driver", "absent", "nvidia-smi is not installed")


def _gpu() -> Check | str:
    if not torch.cuda.is_available() and not gpus.visible_cards():
        return Check("gpu", "absent", "none is visible, so jobs run on the CPU")
    if problem := torch_problem(max(1, torch.cuda.device_count())):
        return Check("gpu", "failed", problem)
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return "; ".join(f"{card.name}, {card.total_memory / 2**30:.0f} GiB" for card in cards)


def _measure(name: str, path: FastPath) -> Check:
    path.run()  # compiles, and fills caches
    began = time.perf_counter()
    values = path.run().detach().cpu()
    seconds = time.perf_counter() - began
    error = (values.double() - path.oracle().cpu()).abs().max().item()
    agrees = error <= path.tolerance
    detail = f"{error:.0e} from float64" + ("" if agrees else f", past the limit of {path.tolerance:.0e}")
    return Check(
        name,
        "ok" if agrees else "failed",
        detail + ("" if path.default else "; off by default"),
        seconds,
        error,
    )


def _network_paths(device: torch.device) -> list[FastPath]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        images, embeddings = torch.randn(64, 3, 32, 32), torch.randn(256, 64)
        model = nn.Sequential(
            nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 64, 3, 2)
        ).eval()
        networks = DependenceNetworks(64)
    exact_model, weights = (
        copy.deepcopy(model).double(),
        {n: p.detach().double() for n, p in networks.named_parameters()},
    )
    model.to(device)
    networks.to(device)

    def each_predictor() -> Tensor:
        hidden = (
            torch.einsum("nd,phd->nph", embeddings.double(), weights["input_weight"]) + weights["input_bias"]
        )
        return (nn.functional.gelu(hidden) * weights["output_weight"]).sum(2) + weights["output_bias"]

    return [
        FastPath(
            "feature extraction",
            lambda: extract_features(model, images.split(32), ["3"], "mean")["3"],
            lambda: exact_model(images.double()).mean((2, 3)).detach(),
        ),
        FastPath("dependence networks", lambda: networks(embeddings.to(device)), each_predictor),
    ]
