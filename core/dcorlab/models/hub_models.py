"""transformers' models of pictures, text and sound. Only loading one imports transformers."""

from dataclasses import dataclass, replace
from typing import Any, Self

from torch import Tensor, nn

from dcorlab.base.errors import InputError
from dcorlab.models.batches import Batch
from dcorlab.models.modules import Backbone, Output, home_of_forward
from dcorlab.models.preprocessing import Preparer
from dcorlab.models.taps import first_tensor

# For each tower of CLIP and its kin: the argument that calls for it, and its projection.
TOWERS = {
    "vision_model": ("pixel_values", "visual_projection"),
    "text_model": ("input_ids", "text_projection"),
}


@dataclass(eq=False)
class HubBackbone(Backbone):
    """When loaded by name, the module is the bare encoder: layers have the same names under any head."""

    module: Any
    sequences: Preparer | None = None  # of text or sound

    @property
    def preparer(self) -> Preparer:
        return self.sequences or super().preparer

    @property
    def class_names(self) -> list[str]:
        if self._has_own_classifier:
            return [label for _, label in sorted(self.module.config.id2label.items())]
        return list(getattr(self.module, "dcorlab_classes", ()))

    @property
    def headless(self) -> Self:
        return replace(self, module=self.module.base_model) if self._has_own_classifier else self

    def represent(self, batch: Batch) -> Output:
        part, projection = self._part_for(batch)
        return self._output(part(*batch.args, **batch.kwargs), part, projection)

    def classify(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        if self._has_own_classifier:
            encoder, seen = self.module.base_model, []
            with encoder.register_forward_hook(lambda _module, _inputs, output: seen.append(output)):
                logits = self.module(inputs).logits
            return self._pooled(self._output(seen[0], encoder), inputs), logits
        embedding, head = self.embed(inputs), getattr(self.module, "dcorlab_classifier", None)
        return embedding, None if head is None else head(embedding)

    @property
    def _has_own_classifier(self) -> bool:
        return is_image_classifier(self.module) and self.module.base_model is not self.module

    def _output(self, output: Any, part: nn.Module, projection: Any = None) -> Output:
        embeds = next((output[key] for key in ("image_embeds", "text_embeds") if key in _keys(output)), None)
        if "feature_maps" in _keys(output):
            return Output([output.feature_maps[-1]], "the last feature map")
        if "last_hidden_state" not in _keys(output) or "logits" in _keys(output):
            return Output([first_tensor(output, self.name)], "the model's output")
        last = output.last_hidden_state
        if self.module.config.model_type == "dinov3_convnext":  # it puts the pooled map before the positions
            last = last[:, 1:]
        found = Output([last], "the last hidden state")
        own = None if has_dense_pooler(part) else output.get("pooler_output")
        if embeds is not None or (projection and own is not None):
            own = projection(own) if embeds is None else embeds
            return found._replace(own=own, own_is="the output of CLIP's projection")
        return found._replace(own=own, own_is="the pooler's output")

    def _part_for(self, batch: Batch) -> tuple[nn.Module, Any]:
        """The tower or encoder that the batch is meant for, and the projection that follows it."""
        model = self.module
        if all(hasattr(model, tower) for tower in TOWERS):
            positional = {"pixel_values" if batch.aspect else "input_ids"} if batch.args else set()
            wanted = [tower for tower, (key, _) in TOWERS.items() if key in {*batch.kwargs, *positional}]
            if len(wanted) != 1:
                raise InputError(f"{self.name} has two towers. Give it pictures or text, or a 'forward'.")
            return getattr(model, wanted[0]), getattr(model, TOWERS[wanted[0]][1], None)
        decodes = any(key.startswith("decoder_input") for key in batch.kwargs)
        if model.config.is_encoder_decoder and hasattr(model.base_model, "decoder") and not decodes:
            return model.get_encoder(), None
        return model, getattr(model, "dcorlab_projection", None)

    def _settings(self) -> str:
        preparation = self.sequences.to_json() if self.sequences else super()._settings()
        return f"{preparation}\n{self._versions()}"


def is_hub_model(model: nn.Module) -> bool:
    """Whether it is one of transformers' whole models, with their own `forward`."""
    return home_of_forward(model) == "transformers" and hasattr(model, "main_input_name")


def is_image_classifier(model: nn.Module) -> bool:
    return "ForImageClassification" in type(model).__name__


def has_dense_pooler(model: nn.Module) -> bool:
    """A dense layer over the first token serves BERT's pretraining; most checkpoints leave it untrained."""
    pooler = getattr(model, "pooler", None)
    return hasattr(getattr(pooler, "dense", pooler), "in_features")  # as a quantized linear layer has too


def _keys(output: Any) -> Any:
    return output.keys() if isinstance(output, dict) else ()
