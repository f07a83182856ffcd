"""A module with its preprocessing. This class serves any module; each family of models has a subclass."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from dcorlab.base.errors import InputError
from dcorlab.models.batches import Batch
from dcorlab.models.layouts import Layout, aspect_of, causal_layers
from dcorlab.models.pooling import Pooling, pool
from dcorlab.models.preprocessing import Preparer, Preprocessor
from dcorlab.models.taps import check_layers, find_blocks, first_tensor, named_layers

# Stands for a model's final representation, whatever its modules are called.
EMBEDDING = "embedding"

Reading = tuple[str, Pooling]  # a layer, and how it is pooled


class Output(NamedTuple):
    """What `embedding` is made of. The texts are for the user."""

    maps: list[Tensor]  # the last feature map, or one for each branch
    maps_are: str
    own: Tensor | None = None  # the model's own pooling of them
    own_is: str = ""


@dataclass(eq=False)
class Backbone:
    """Any module. Its embedding is its output; subclasses know where a classifier begins."""

    name: str
    module: nn.Module
    preprocessing: Preprocessor | None = None  # of pictures
    architecture: str = ""  # the name that rebuilds the module
    trained_on: str | None = None  # the `training_record` in its file of weights
    forward: Callable[[Any], Any] | None = None  # the user's own way to run a batch
    prefix: str = ""  # what wrappers such as DataParallel put before every layer's name
    commits: dict[str, str] = field(default_factory=dict)  # what was read of each repository on the hub
    folders: dict[str, str] = field(default_factory=dict)  # the digest of each folder that was read
    notes: dict[str, str] = field(default_factory=dict)  # the rest of `facts`
    is_placed: bool = False  # whether accelerate has put it on its devices, where it must stay

    @property
    def facts(self) -> dict[str, str]:
        """How it was loaded, in words."""
        commits = "; ".join(f"{commit} of {name}" for name, commit in self.commits.items())
        return ({"commit": commits} if commits else {}) | self.notes

    @cached_property
    def causal_layers(self) -> set[nn.Module]:
        return causal_layers(self.module)

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.module)

    @cached_property
    def blocks(self) -> list[str]:
        return find_blocks(self.module) or [EMBEDDING]

    @property
    def layers(self) -> dict[str, nn.Module]:
        """Every submodule, by each name that it goes by."""
        bare = named_layers(self.module)
        return bare | {self.prefix + name: module for name, module in bare.items()}

    @property
    def preparer(self) -> Preparer:
        if self.preprocessing is None:
            raise InputError(f"{self.name} needs a preprocessing to read images.")
        return self.preprocessing

    @property
    def device(self) -> torch.device:
        held = (each.device for each in self.module.parameters() if not each.is_meta)
        return next(held, torch.device("cpu"))

    @property
    def class_names(self) -> list[str]:
        """What each logit means, where that is known."""
        return []

    @property
    def headless(self) -> Self:
        """The model whose `embedding` is the one that `classify` gives."""
        return self

    def fingerprint(self) -> str:
        """Changes with the architecture, the weights as they are now, or the preprocessing."""
        digest = hashlib.sha256(f"{self.architecture}\n{self.module}\n{self._settings()}".encode())
        # A placed model is known by its files, and may not hold all of its weights.
        for name, tensor in ({} if self.is_placed else self.module.state_dict()).items():
            digest.update(name.encode())
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()[:32]

    def move(self, device: torch.device | str) -> None:
        if not self.is_placed:
            self.module.to(device)

    def check_layers(self, layers: Sequence[str]) -> None:
        check_layers(layers, [*self.layers, EMBEDDING], self.name)

    def represent(self, batch: Batch) -> Output:
        """One forward pass."""
        output = (self.forward or self.module)(*batch.args, **batch.kwargs)
        return Output([first_tensor(output, self.name)], "the model's output")

    def embed(self, inputs: Tensor) -> Tensor:
        """The [n, d] embedding of pictures, with gradients."""
        return self._pooled(self.represent(Batch((inputs,))), inputs)

    def classify(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """The embedding and, if the model has a classifier, its logits, from one pass."""
        return self.embed(inputs), None

    def _pooled(self, output: Output, inputs: Tensor) -> Tensor:
        maps = output.maps if output.own is None else [output.own]
        parts = [pool(each, "auto", self.layout.axes(each, aspect_of(inputs)))[0] for each in maps]
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]

    def _settings(self) -> str:
        return self.preprocessing.to_json() if self.preprocessing else ""

    def _versions(self) -> str:
        """Stands for every file that the model was made from: its configuration, tokenizer and recipe."""
        return " ".join([*self.commits.values(), *self.folders.values(), self.notes.get("weights", "")])


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put `model` in eval mode, then give each part its own mode back."""
    modes = [(part, part.training) for part in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


def home_of_forward(model: nn.Module) -> str:
    """The package that defines the model's `forward`."""
    forward = getattr(type(model), "forward", None)  # TorchScript's classes have none
    return str(getattr(forward, "__module__", "")).partition(".")[0]
