"""A trained model as a safetensors file that timm loads, and that says how to rebuild and feed it."""

import json
from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import save
from timm.models import VisionTransformer
from torch import nn

from dcorlab.models.preprocessing import Preprocessor


def save_encoder(
    module: nn.Module,
    architecture: str,
    preprocessing: Preprocessor,
    path: Path,
    classes: Sequence[str] | None = None,
) -> None:
    """Write the state dict of `module`. `classes` names the outputs of its classifier, if it has one."""
    model_args = {"num_classes": getattr(module, "num_classes", 0)}
    if isinstance(module, VisionTransformer):
        model_args["img_size"] = module.patch_embed.img_size
    metadata = {
        "format": "pt",
        "dcorlab_format": "1",
        "architecture": architecture,
        "model_args": json.dumps(model_args),
        "preprocessing": preprocessing.to_json(),
        "classes": json.dumps(list(classes or ())),
    }
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in module.state_dict().items()}
    path.write_bytes(save(tensors, metadata))
