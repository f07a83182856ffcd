"""Weights from a safetensors file: a user's checkpoint, or a training job's encoder."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from dcorlab.base.errors import InputError

# What DistributedDataParallel, torch.compile and Lightning modules put before every key.
_WRAPPERS = ("module.", "_orig_mod.", "model.")
# timm's other arguments can read files, so a file's metadata may set only these.
_MODEL_ARGS = {"img_size"}


@dataclass(frozen=True)
class SavedModel:
    architecture: str
    tensors: dict[str, Tensor]
    preprocessing: dict[str, Any] = field(default_factory=dict)
    model_args: dict[str, Any] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    trained_on: str | None = None  # see `training_record`

    @classmethod
    def read(cls, path: Path, architecture: str = "") -> Self:
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                tensors = _unwrapped({key: file.get_tensor(key) for key in file.keys()})  # noqa: SIM118
        except SafetensorError as error:
            raise InputError(
                f"{path.name} is not a safetensors file ({error}). "
                "Save the weights with safetensors.torch.save_file(model.state_dict(), ...)."
            ) from error
        if "architecture" not in metadata:
            if not architecture:
                raise InputError(f"{path.name} does not say which architecture it is for.")
            return cls(architecture, tensors)
        try:
            arguments = json.loads(metadata.get("model_args", "{}"))
            return cls(
                architecture or metadata["architecture"],
                tensors,
                dict(json.loads(metadata.get("preprocessing", "{}"))),
                {name: value for name, value in arguments.items() if name in _MODEL_ARGS},
                list(json.loads(metadata.get("classes", "[]"))),
                metadata.get("trained_on"),
            )
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"The metadata of {path.name} is damaged: {error}.") from error


def _unwrapped(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    for wrapper in _WRAPPERS:
        if tensors and all(key.startswith(wrapper) for key in tensors):
            return _unwrapped({key.removeprefix(wrapper): value for key, value in tensors.items()})
    return tensors


def load_weights(model: nn.Module, saved: SavedModel) -> None:
    """Load every tensor, or list the keys that do not fit. No part of the model stays random."""
    expected, given = model.state_dict(), saved.tensors
    problems = {
        "missing": [key for key in expected if key not in given and not key.endswith("num_batches_tracked")],
        "unexpected": [key for key in given if key not in expected],
        "of another shape": [
            f"{key} is {list(given[key].shape)}, not {list(expected[key].shape)}"
            for key in expected
            if key in given and given[key].shape != expected[key].shape
        ],
    }
    if listed := [_some_of(keys, problem) for problem, keys in problems.items() if keys]:
        raise InputError(f"The weights do not fit {saved.architecture}. {' '.join(listed)}")
    model.load_state_dict(given, strict=False)


def _some_of(keys: list[str], problem: str, shown: int = 10) -> str:
    rest = f"; and {len(keys) - shown} more" if len(keys) > shown else ""
    return f"{len(keys)} {problem}: {'; '.join(keys[:shown])}{rest}."
