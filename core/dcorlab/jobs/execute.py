"""Run one job of any kind, and write what it found."""

import os
import platform
import random
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np
import torch
from pydantic_core import from_json, to_json

import dcorlab
from dcorlab.base.errors import InputError
from dcorlab.features.reader import is_out_of_memory
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.host import Host
from dcorlab.models.downloads import installed_versions
from dcorlab.results import Report
from dcorlab.service.torch_probe import torch_problem
from dcorlab.specs.base import Spec
from dcorlab.specs.kinds import KINDS
from dcorlab.stats import kernel_notices
from dcorlab.training.distributed import is_main_rank, launched_processes, process_group

_RECORDED_PACKAGES = ["torch", "torchvision", "numpy", "pillow", "datasets"]
_RECORDED_PACKAGES += ["timm", "transformers", "sentence-transformers", "peft"]
_MEMORY_SETTINGS = ("batch_size", "image_size", "samples", "predictor_hidden")


def execute(spec: Spec, host: Host) -> dict[str, Any]:
    """Run `spec` and return its summary. The host's folder gets that, the results and the provenance.

    Under torchrun every rank calls this. Only rank 0's host is given reports, checkpoints and files.
    """
    device = _choose_device(spec)
    _check_launch(spec)
    with process_group(device), ExitStack() as stack:
        if not is_main_rank():
            host = cast(Host, _FollowerHost(host, Path(stack.enter_context(TemporaryDirectory()))))
        return _run(spec, JobContext(host, device))


def _run(spec: Spec, context: JobContext) -> dict[str, Any]:
    context.record(**_environment(context.device), seed=spec.seed)
    random.seed(spec.seed)
    np.random.seed(spec.seed)
    torch.manual_seed(spec.seed)

    try:
        report: Report = resolve_name(KINDS[spec.kind].runner)(spec, context)
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            settings = [repr(name) for name in _MEMORY_SETTINGS if name in type(spec).model_fields]
            raise InputError(f"Out of memory on {context.device}. Lower {' or '.join(settings)}.") from error
        raise

    for name, facts in context.read.items():
        report.describe(name, facts)
    report.warn(*context.warnings, *kernel_notices())
    write_report(report, context.host.output_dir)
    context.artifact("provenance.json").write_bytes(to_json({"spec": spec, **context.provenance}, indent=2))
    return from_json(context.artifact("summary.json").read_bytes())


def write_report(report: Report, draft: Path) -> None:
    """Into a folder that is the job's own, so that nothing there needs guarding."""
    for path, content in report.contents().items():
        (draft / path).parent.mkdir(parents=True, exist_ok=True)
        (draft / path).write_bytes(content)


@dataclass
class _FollowerHost:
    """The host of a rank other than 0: it finds the job's inputs, and what it writes is thrown away."""

    host: Host
    output_dir: Path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("find_") or name == "cache_dir":
            return getattr(self.host, name)
        return lambda *arguments: None


def _check_launch(spec: Spec) -> None:
    launched = launched_processes()
    if launched > 1 and not KINDS[spec.kind].trains:
        raise InputError(f"A {spec.kind} job runs in one process. Start it without torchrun.")
    if launched == 1 and (wanted := getattr(spec, "processes", 1)) > 1:
        raise InputError(
            f"'processes: {wanted}' needs torchrun. Submit the job to a worker, or start it with: "
            f"torchrun --nproc-per-node {wanted} --no-python dcorlab run SPEC --out DIR"
        )


def _choose_device(spec: Spec) -> torch.device:
    # A worker that was given GPUs sets this, so that its jobs never fall back to the CPU unseen.
    is_meant_for_gpu = spec.device == "gpu" or (spec.device == "auto" and os.environ.get("DCORLAB_NEEDS_GPU"))
    if is_meant_for_gpu and not torch.cuda.is_available():
        raise InputError(
            f"The job is meant for a GPU, but torch finds no GPU that it can use. {torch_problem(1) or ''} "
            "Set 'device: cpu' to run without one."
        )
    if spec.device != "cpu" and torch.cuda.is_available():
        if launched_processes() > 1:
            if int(os.environ["LOCAL_WORLD_SIZE"]) > (gpus := torch.cuda.device_count()):
                raise InputError(f"Each process needs a GPU, and there are {gpus} here. Lower 'processes'.")
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def _environment(device: torch.device) -> dict[str, Any]:
    versions = installed_versions(*_RECORDED_PACKAGES)
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "processes": launched_processes(),
        "versions": {"dcorlab": dcorlab.__version__, "python": platform.python_version(), **versions},
    }
