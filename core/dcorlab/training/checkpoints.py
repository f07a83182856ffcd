"""All that a run needs to carry on where it stopped."""

import io
import pickle
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.training.objective import Objective

# All that a run is trained from, each part under the words that a refusal names it by. A tensor stands for
# an input that is computed, and so is equal on another machine only up to rounding.
Origin = Mapping[str, Any]

_FORMAT = 3
# What format 1 called the backbone of `train` and of `finetune`.
_OLD_BACKBONE = re.compile(r"^(encoder(?=\.backbone\.)|classifier(?=\.encoder\.))\.\w+")


@dataclass
class RunState:
    """A run's position. Learning rates, data order and random numbers all follow from `seed` and `step`."""

    seed: int
    total_steps: int
    dataset_fingerprint: str
    origin: Origin | None = None  # formats 1 and 2 hold none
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
    if changed := _changes(state, fresh):
        raise InputError(
            f"The checkpoint is of another run: {changed[0]} has changed since. Restore that to resume, "
            "or start a new job in a new folder."
        )
    objective.load_state_dict(checkpoint["networks"])
    for name, optimizer in objective.optimizers.items():
        optimizer.load_state_dict(checkpoint["optimizers"][name])
    return replace(state, origin=fresh.origin)


def _changes(old: RunState, new: RunState) -> list[str]:
    pairs: dict[str, tuple[Any, Any]] = {}
    if old.origin is not None and new.origin is not None:
        pairs = {part: (old.origin.get(part), new.origin.get(part)) for part in {**new.origin, **old.origin}}
    pairs["the seed"] = old.seed, new.seed
    pairs["the dataset"] = old.dataset_fingerprint, new.dataset_fingerprint
    pairs["the number of steps"] = old.total_steps, new.total_steps
    return [part for part, pair in pairs.items() if not _same(*pair)]


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, Tensor) and isinstance(new, Tensor):
        return old.shape == new.shape and bool((old - new).norm() <= 1e-4 * new.norm())
    return bool(old == new)
