"""Labels for unlabelled images from a CLIP model (Radford et al. 2021). They are a model's guesses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.data.samples import Samples
from dcorlab.models.checkpoints import Checkpoint
from dcorlab.models.downloads import downloading


@dataclass(frozen=True)
class ZeroShotLabeller:
    model: Any
    processor: Any

    @classmethod
    def load(cls, source: str | Path, device: torch.device | str = "cpu") -> Self:
        """A CLIP model by its Hugging Face id, or from a folder that is given as a `Path`."""
        import transformers

        from dcorlab.models.pretrained import load_config, load_pretrained, quietly

        with quietly():
            config = load_config(checkpoint := Checkpoint.open(source))
            if config.model_type != "clip" or checkpoint.is_adapter:
                kind = "an adapter" if checkpoint.is_adapter else f"a {config.model_type} model"
                raise InputError(f"{source} is {kind}; zero-shot labels need a CLIP model.")
            with checkpoint.with_weights() as folder, downloading(checkpoint.name):
                model = load_pretrained(checkpoint.name, folder, transformers.CLIPModel, config)
                processor = transformers.CLIPProcessor.from_pretrained(folder)
        return cls(model.to(device), processor)

    @torch.no_grad()
    def probabilities(
        self,
        images: Samples,
        prompts: Mapping[str, Sequence[str]],
        batch_size: int = 64,
        progress: Callable[[float], None] | None = None,
    ) -> dict[str, Tensor]:
        """For each attribute, [n, values]: the softmax over its prompts, one prompt per value."""
        texts = {name: self._embed_texts(name, each) for name, each in prompts.items()}
        parts = []
        for start in range(0, len(images), batch_size):
            pictures = [images.image(index) for index in range(start, min(start + batch_size, len(images)))]
            pixels = self.processor(images=pictures, return_tensors="pt")["pixel_values"]
            pooled = self.model.vision_model(pixel_values=pixels.to(self.model.device)).pooler_output
            parts.append(F.normalize(self.model.visual_projection(pooled)))
            if progress:
                progress((start + len(pictures)) / len(images))
        scaled = self.model.logit_scale.exp() * torch.cat(parts)
        return {name: (scaled @ text.T).softmax(dim=1).cpu() for name, text in texts.items()}

    def _embed_texts(self, attribute: str, texts: Sequence[str]) -> Tensor:
        tokens = self.processor.tokenizer(list(texts), padding=True, return_tensors="pt").to(
            self.model.device
        )
        limit = self.model.config.text_config.max_position_embeddings
        # Cutting a prompt short could cut off the value, the only part that differs.
        if tokens["input_ids"].shape[1] > limit:
            raise InputError(
                f"A prompt for {attribute!r} is longer than the model's {limit} tokens. Shorten it."
            )
        return F.normalize(self.model.text_projection(self.model.text_model(**tokens).pooler_output))
