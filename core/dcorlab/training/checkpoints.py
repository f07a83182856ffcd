"""All that a run needs to carry on where it stopped."""

import io
import pickle
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from dcorlab.base.errors import InputError
from dcorlab.training.objective import Objective

_FORMAT = 2
# What format 1 called the backbone of `train` and of `finetune`.
_OLD_BACKBONE = re.compile(r"^(encoder(?=\.backbone\.)|classifier(?=\.encoder\.))\.\w+")


@dataclass
class RunState:
    """A run's position. Learning rates, data order and random numbers all follow from `seed` and `step`."""

    seed: int
    total_steps: int
    dataset_fingerprint: str
    step: int = 0
    history: list[tuple[int, dict[str, float]]] = field(default_factory=list)


def serialize(state: RunState, objective: Objective) -> memoryview:
    buffer = io.BytesIO()
    optimizers = {name: optimizer.state_dict() for name, optimizer in objective.optimizers.items()}
    content = {"run": vars(state), "networks": objective.state_dict(), "optimizers": optimizers}
    torch.save({"format": _FORMAT, **content}, buffer)
    return buffer.getbuffer()


def read(file: Path) -> dict[str, Any]:
    try:
        checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(f"The checkpoint {file.name!r} is damaged. Start the job afresh.") from error
    if checkpoint["format"] > _FORMAT:
        raise InputError(f"The checkpoint {file.name!r} is from a newer dcorlab. Upgrade to resume it.")
    if checkpoint["format"] == 1:
        networks = checkpoint["networks"]
        checkpoint["networks"] = {_OLD_BACKBONE.sub(r"\1.network", name): networks[name] for name in networks}
    return checkpoint


def restore(checkpoint: dict[str, Any], fresh: RunState, objective: Objective) -> RunState:
    """Load `checkpoint` into `objective`, provided that it is of the same run as `fresh`."""
    state = RunState(**checkpoint["run"])
    if state.dataset_fingerprint != fresh.dataset_fingerprint:
        raise InputError("The dataset has changed since the checkpoint. Restore it, or start a new job.")
    if (state.seed, state.total_steps) != (fresh.seed, fresh.total_steps):
        raise InputError("The checkpoint is of a run with another seed or length. Start a new job.")
    objective.load_state_dict(checkpoint["networks"])
    for name, optimizer in objective.optimizers.items():
        optimizer.load_state_dict(checkpoint["optimizers"][name])
    return state
