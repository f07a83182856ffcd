"""Weights from a safetensors file: a user's checkpoint, or a training job's encoder."""

import json
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from dcorlab.base.errors import InputError

# Heads that a method of training puts on a model, in its classifier's place or beside it.
_HEAD = re.compile(r"(\w+_)?(head|fc|classifier|projector|projection|predictor|pooler)\.")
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
    left_out: tuple[str, ...] = ()  # the keys that are not the model's

    @classmethod
    def read(cls, path: Path, architecture: str = "") -> Self:
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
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

    def within(self, model: nn.Module) -> Self:
        """Only what lies under the prefix that a wrapper of `model` put before its keys, without that."""
        tensors = {key.replace("_orig_mod.", ""): values for key, values in self.tensors.items()}
        prefix = wrapper_prefix(tensors, model.state_dict(), self.architecture)
        inside = {
            key.removeprefix(prefix): values for key, values in tensors.items() if key.startswith(prefix)
        }
        return replace(
            self, tensors=inside, left_out=tuple(key for key in tensors if not key.startswith(prefix))
        )


def wrapper_prefix(given: Collection[str], expected: Collection[str], name: str) -> str:
    """What stands before the `expected` keys among those `given`, such as `module.` or `model.backbone.`."""
    expected = set(expected)
    starts = ((key, at) for key in given for at in range(len(key)) if not at or key[at - 1] == ".")
    counts = Counter(key[:at] for key, at in starts if key[at:] in expected)
    prefixes = [prefix for prefix, count in counts.most_common() if 2 * count > len(expected)]
    if len(prefixes) > 1:
        raise InputError(
            f"The weights hold {name} twice, under {prefixes[0]!r} and {prefixes[1]!r}. Save one alone."
        )
    return next(iter(prefixes), "")


def load_weights(model: nn.Module, saved: SavedModel) -> dict[str, str]:
    """Load every tensor, or list the keys that do not fit. Returns the facts of what was left out."""
    expected = model.state_dict()
    heads = [key for key in saved.tensors if key not in expected and _HEAD.match(key)]
    given = {key: values for key, values in saved.tensors.items() if key not in heads}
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
    left_out = [*saved.left_out, *heads]
    return {"left out": _some_of(left_out, "of the file's tensors", shown=3)} if left_out else {}


def _some_of(keys: list[str], problem: str, shown: int = 10) -> str:
    rest = f"; and {len(keys) - shown} more" if len(keys) > shown else ""
    return f"{len(keys)} {problem}: {'; '.join(keys[:shown])}{rest}."
