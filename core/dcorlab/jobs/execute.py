"""Run one job of any kind, and write what it found."""

import platform
import random
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from pydantic_core import from_json, to_json

import dcorlab
from dcorlab.errors import InputError
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.host import Host
from dcorlab.kinds import KINDS
from dcorlab.results import RESULTS, Outcome, Result, Text
from dcorlab.specs.base import Spec


class Finished(BaseModel):
    summary: dict[str, Any]
    provenance: dict[str, Any]


def execute(spec: Spec, host: Host) -> Finished:
    """Run `spec`, and write `results.json`, `summary.json` and `provenance.json` to the host's folder."""
    context = JobContext(host, _choose_device(spec))
    context.provenance.update(_environment(context.device), seed=spec.seed)
    random.seed(spec.seed)
    np.random.seed(spec.seed)
    torch.manual_seed(spec.seed)

    try:
        outcome: Outcome = resolve_name(KINDS[spec.kind].runner)(spec, context)
    except (MemoryError, RuntimeError) as error:
        if _is_out_of_memory(error):
            raise InputError(f"Out of memory on {context.device}. Lower 'batch_size'.") from error
        raise

    results: dict[str, Result] = {}
    if context.warnings:
        text = "\n".join(dict.fromkeys(context.warnings))
        results["warnings"] = Text(title="Warnings", text=text, level="warning")
    results.update(outcome.results)
    summary = to_json(outcome.summary, indent=2, inf_nan_mode="null")
    context.artifact("summary.json").write_bytes(summary)
    context.artifact("provenance.json").write_bytes(to_json({"spec": spec, **context.provenance}, indent=2))
    context.artifact("results.json").write_bytes(RESULTS.dump_json(results))
    return Finished(summary=from_json(summary), provenance=context.provenance)


def _choose_device(spec: Spec) -> torch.device:
    if spec.device != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if spec.device == "gpu":
        raise InputError("The job asks for 'device: gpu', but torch finds no GPU here.")
    return torch.device("cpu")


def _environment(device: torch.device) -> dict[str, Any]:
    versions = {name: version(name) for name in ("torch", "torchvision", "timm", "numpy", "pillow")}
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "versions": {"dcorlab": dcorlab.__version__, "python": platform.python_version(), **versions},
    }


def _is_out_of_memory(error: Exception) -> bool:
    # The CPU allocator raises a plain RuntimeError.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
