"""Grad-CAM (Selvaraju et al. 2017) and HiResCAM (Draelos and Carin 2020) for any score of a model."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.models.layouts import aspect_of
from dcorlab.models.modules import Backbone, evaluating
from dcorlab.models.taps import first_tensor, tap

Weighting = Literal["gradcam", "hirescam"]

_NORMS_BEFORE_ATTENTION = ("norm1", "layernorm_before", "layer_norm1", "ln_1", "norm_out")


@dataclass(frozen=True)
class Map:
    """Where one image supports one score."""

    values: Tensor  # [height, width] on the CPU, never negative
    stability: float | None = None  # the correlation of the maps from two disjoint references
    empty_because: str = ""  # the likely cause, if every value is zero

    @property
    def scaled(self) -> Tensor:
        return self.values / self.values.max().clamp(min=torch.finfo(self.values.dtype).tiny)


class LayerTrace:
    """One forward pass, with the graph from `layer` onwards kept for any number of maps.

    The model is left as it was: no hook stays, no weight gets a gradient, and frozen weights do no harm.
    """

    @torch.inference_mode(False)
    def __init__(self, backbone: Backbone, inputs: Tensor, layer: str | None = None) -> None:
        inputs = inputs.to(backbone.device, copy=inputs.is_inference())
        self.layer = layer or target_layer(backbone, inputs)
        self._backbone = backbone
        self._aspect = aspect_of(inputs)

        def start_graph(_layer: str, output: Tensor) -> Tensor:
            self._activation = output.detach().requires_grad_()
            torch.set_grad_enabled(True)  # until `no_grad` below ends; earlier layers need no graph
            return self._activation.clone()  # an in-place ReLU may follow

        model = backbone.module
        with evaluating(model), tap(model, [self.layer], start_graph, backbone.name), torch.no_grad():
            self.embedding, self.logits = backbone.classify(inputs)
            if self.logits is not None and self.logits[0].numel() == 1:
                self.logits = torch.stack([-self.logits.flatten(), self.logits.flatten()], dim=1)
        self._activation_map = self._as_map(self._activation.detach())

    @property
    def is_connected(self) -> bool:
        """Whether the embedding is made from the layer's positions, so that a map can show anything."""
        # Not ones: the sum of a normalized embedding is constant.
        direction = torch.linspace(1, 2, self.embedding.shape[1]).expand_as(self.embedding)
        gradient = self._gradient(self.embedding, direction)
        if gradient is None:
            return False
        # A gradient of zero may be this image's alone, as behind a ReLU. One at a class token only is not.
        return bool(self._as_map(gradient).any() or not gradient.any())

    def signed_maps(self, output: Tensor, direction: Tensor, weighting: Weighting) -> tuple[Tensor, Tensor]:
        """[n, height, width] maps before the ReLU, and whether any gradient reached each image's positions.

        `output` is the embedding or the logits, and `direction` the score's gradient with respect to it.
        """
        gradient = self._gradient(output, direction)
        weights = self._as_map(torch.zeros_like(self._activation) if gradient is None else gradient)
        reached = weights.flatten(1).ne(0).any(dim=1)
        if weighting == "gradcam":
            weights = weights.mean(dim=(2, 3), keepdim=True)
        return (weights * self._activation_map).sum(dim=1).cpu(), reached.cpu()

    def class_maps(self, classes: Tensor, weighting: Weighting = "gradcam") -> list[Map]:
        """The ordinary map: of the logit `classes[i]` for image i. A lone logit is class 1 against 0."""
        if self.logits is None:
            raise InputError(f"{self._backbone.name} has no classifier, so it has no class-logit map.")
        direction = torch.zeros_like(self.logits).scatter_(1, classes.to(self.logits.device)[:, None], 1.0)
        signed, reached = self.signed_maps(self.logits, direction, weighting)
        return [self.finish(row, signed[row], bool(reached[row])) for row in range(len(signed))]

    def finish(self, row: int, signed: Tensor, reached: bool, stability: float | None = None) -> Map:
        values = signed.clamp(min=0)
        return Map(values, stability, "" if values.any() else self._why_empty(row, reached))

    def _gradient(self, output: Tensor, direction: Tensor) -> Tensor | None:
        if not output.requires_grad:
            return None
        return torch.autograd.grad(
            output, self._activation, direction.to(output), retain_graph=True, allow_unused=True
        )[0]

    def _why_empty(self, row: int, reached: bool) -> str:
        if not self._activation_map[row].any():
            return f"layer {self.layer!r} outputs only zeros for this image"
        if not reached:
            return f"no gradient reaches layer {self.layer!r} for this image"
        return "every position counts against the score, and a map shows only what counts for it"

    def _as_map(self, values: Tensor) -> Tensor:
        found = self._backbone.layout.as_map(values, self._aspect)
        if found is None or len(found) != len(self.embedding):
            raise InputError(
                f"Layer {self.layer!r} of {self._backbone.name} gives shape {list(values.shape)}, which is "
                "neither a feature map nor a grid of patches. Choose an earlier layer."
            )
        return found.float()


def target_layer(backbone: Backbone, inputs: Tensor, layer: str | None = None) -> str:
    """The layer to draw maps from. One that is named is refused if its maps could only be zero.

    By default it is the last map that the embedding is made from. With a class token it is the norm before
    the last attention, after which the patches are not read.
    """
    # transformers' models return their last map beside the embedding that was pooled from it.
    for candidate in [layer] if layer else _layers_with_maps(backbone, inputs[:1]):
        if LayerTrace(backbone, inputs[:1], candidate).is_connected:
            return candidate
    if not layer:
        raise InputError(f"{backbone.name} has no layer that is a feature map or a grid of patches.")
    if backbone.layout.class_token:
        cause = "only the class token is read after it. Choose a layer before the last attention"
    else:
        cause = "the embedding is not made from its output. Choose a layer inside it or before it"
    raise InputError(f"Every map of layer {layer!r} of {backbone.name} would be zero: {cause}.")


@torch.no_grad()
def _layers_with_maps(backbone: Backbone, inputs: Tensor) -> list[str]:
    """The likeliest target first."""
    calls: Counter[str] = Counter()
    with_maps: list[str] = []

    def note(name: str, _module: Any, _inputs: Any, output: Any) -> None:
        calls[name] += 1
        try:
            values = first_tensor(output, name)
        except InputError:
            return
        is_pooled = values.ndim == 3 and values.shape[2] == 1  # [n, channels, 1], not a grid of patches
        found = None if is_pooled else backbone.layout.as_map(values, aspect_of(inputs))
        if found is not None and found.is_floating_point() and len(found) == 1 and found[0, 0].numel() > 1:
            with_maps.append(name)

    with evaluating(backbone.module), ExitStack() as hooks:
        for name, module in backbone.module.named_modules():
            if name:
                hooks.enter_context(module.register_forward_hook(partial(note, name)))
        backbone.classify(inputs.to(backbone.device))
    candidates = [name for name in reversed(with_maps) if calls[name] == 1]
    norms = [name for name in candidates if name.rpartition(".")[2] in _NORMS_BEFORE_ATTENTION]
    return norms + candidates if backbone.layout.class_token else candidates


def map_correlation(first: Tensor, second: Tensor) -> float:
    """Pearson's correlation over positions; 0 if either map is flat."""
    first, second = (values.flatten().double() - values.double().mean() for values in (first, second))
    spread = first.norm() * second.norm()
    return (first @ second / spread).item() if spread > 0 else 0.0
