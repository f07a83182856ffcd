import json

from safetensors.torch import save_file


def save_backbone(backbone, path):
    """As a training job exports it."""
    metadata = {"architecture": backbone.architecture, "classes": json.dumps(backbone.class_names)}
    save_file(
        {name: each.contiguous() for name, each in backbone.module.state_dict().items()}, path, metadata
    )
    return path
