"""A trained model as a safetensors file that timm loads, and that says how to rebuild and feed it."""

import json
from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import save
from timm.models import VisionTransformer

from dcorlab.data.samples import Samples
from dcorlab.models.preprocessing import Preprocessing
from dcorlab.models.training_record import METADATA_KEY, training_record
from dcorlab.nn.encoder import Encoder
from dcorlab.nn.pixel_classifier import PixelClassifier


def save_encoder(encoder: Encoder, path: Path, seen: Samples, classes: Sequence[str] = ()) -> None:
    """Write the backbone's state dict. It trained on `seen`; `classes` names its outputs."""
    backbone, module = encoder.backbone, encoder.network
    preprocessing = backbone.preprocessing
    assert preprocessing
    if isinstance(encoder, PixelClassifier):
        preprocessing = Preprocessing((3, *encoder.size), tuple(preprocessing.mean), tuple(preprocessing.std))
    model_args = {"num_classes": getattr(module, "num_classes", 0)}
    if isinstance(module, VisionTransformer):
        model_args["img_size"] = module.patch_embed.img_size
    metadata = {
        "format": "pt",
        "dcorlab_format": "1",
        "architecture": backbone.architecture,
        "model_args": json.dumps(model_args),
        "preprocessing": preprocessing.to_json(),
        "classes": json.dumps(list(classes)),
        METADATA_KEY: training_record(seen, backbone.trained_on),
    }
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in module.state_dict().items()}
    path.write_bytes(save(tensors, metadata))
