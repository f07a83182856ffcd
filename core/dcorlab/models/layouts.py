"""Which of a model's positions are special, and its activations as maps over the picture."""

import re
from dataclasses import dataclass
from math import sqrt
from typing import Any, Self

from torch import Tensor, nn

from dcorlab.models.pooling import Axes

# CoaT and CrossViT number theirs, one for each stage or branch.
_CLASS_TOKEN = re.compile(r"(cls_token|class_token|class_embedding)_?\d*")
_OTHER_TOKENS = {"dist_token", "distillation_token", "reg_token", "register_tokens"}


def class_tokens(model: nn.Module) -> list[nn.Parameter]:
    return [each for name, each in model.named_parameters() if _CLASS_TOKEN.fullmatch(name.split(".")[-1])]


def causal_layers(model: nn.Module) -> set[nn.Module]:
    """All that belongs to a causal language model of transformers, wherever in `model` that lies."""
    config = getattr(model, "config", None)
    reads_tokens = getattr(model, "main_input_name", None) == "input_ids" and hasattr(config, "model_type")
    if not reads_tokens or hasattr(config, "vision_config"):
        is_translator = getattr(config, "is_encoder_decoder", False)
        return set().union(*(causal_layers(part) for part in model.children() if not is_translator))
    return set(model.modules()) if _is_causal(model, config) else set()


def _is_causal(model: nn.Module, config: Any) -> bool:
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING

    if (
        config.is_encoder_decoder
        or config.model_type == "xlnet"
        or getattr(config, "is_causal", True) is False
    ):
        return False
    if config.model_type in ("clip_text_model", "metaclip_2_text_model"):  # told so at each call
        return True
    if declared := [vars(part)["is_causal"] for part in model.modules() if "is_causal" in vars(part)]:
        return any(declared)
    return type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and type(config) not in MODEL_FOR_MASKED_LM_MAPPING


@dataclass(frozen=True)
class Layout:
    """What a model declares about its activations."""

    channels_last: bool = False
    class_token: bool = False
    prefix_tokens: int = 0  # class, distillation and register tokens, which stand before the patches

    @classmethod
    def of(cls, model: nn.Module) -> Self:
        others = {
            short_name: parameter
            for name, parameter in model.named_parameters()
            if (short_name := name.split(".")[-1]) in _OTHER_TOKENS
        }
        own = class_tokens(model)[:1]
        return cls(
            channels_last=any(getattr(part, "output_fmt", None) == "NHWC" for part in model.modules()),
            class_token=bool(own),
            prefix_tokens=sum(each.numel() // each.shape[-1] for each in [*own, *others.values()]),
        )

    def token_axes(self, tokens: int, aspect: float | None, sample: int = 0, channel: int = 2) -> Axes:
        """Of a sequence of `tokens`. `aspect` is the picture's height over its width, if it is of one."""
        # CaiT and XCiT have a class token, but add it only for their last blocks.
        only_patches = aspect and _grid(tokens, aspect) and not _grid(tokens - self.prefix_tokens, aspect)
        prefix = 0 if only_patches or tokens <= self.prefix_tokens else self.prefix_tokens
        return Axes(sample, channel, prefix, self.class_token and prefix > 0)

    def axes(self, activation: Tensor, aspect: float = 1.0) -> Axes:
        """Of a feature map, or of patches as [n, tokens, channels]."""
        if activation.ndim == 3:
            return self.token_axes(activation.shape[1], aspect)
        return Axes(channel=3 if activation.ndim == 4 and self._is_channels_last(activation, aspect) else 1)

    def as_map(self, activation: Tensor, aspect: float = 1.0) -> Tensor | None:
        """The activation as [n, channels, height, width], or None if it has no place in the image."""
        axes = self.axes(activation, aspect)
        if activation.ndim == 4:
            found = activation.movedim(axes.channel, 1)
            # Attention weights and blocks of tokens have four axes too. Only a square is sure to stay one.
            return None if aspect == 1 and found.shape[2] != found.shape[3] else found
        if activation.ndim == 3 and (grid := _grid(activation.shape[1] - axes.prefix, aspect)):
            return activation[:, axes.prefix :].transpose(1, 2).unflatten(2, grid)
        return None

    def _is_channels_last(self, activation: Tensor, aspect: float) -> bool:
        # Models mix the two orders: ConvNeXt's norms are channels-last, and Swin's stem is not.
        _, first, second, third = activation.shape
        fits_last, fits_first = _has_aspect(first, second, aspect), _has_aspect(second, third, aspect)
        return self.channels_last if fits_last == fits_first else fits_last


def aspect_of(inputs: Tensor) -> float:
    return inputs.shape[2] / inputs.shape[3] if inputs.ndim == 4 else 1.0


def _has_aspect(height: int, width: int, aspect: float) -> bool:
    """Whether striding over an input of this aspect can give this grid. Each side is rounded on its own."""
    return height == width if aspect == 1 else abs(height - width * aspect) < max(1, aspect)


def _grid(patches: int, aspect: float) -> tuple[int, int] | None:
    """The height and width of a grid with this many patches."""
    if patches < 1:
        return None
    ideal = sqrt(patches * aspect)
    for height in sorted(range(max(1, int(ideal) - 1), int(ideal) + 3), key=lambda side: abs(side - ideal)):
        if patches % height == 0 and _has_aspect(height, patches // height, aspect):
            return height, patches // height
    return None
