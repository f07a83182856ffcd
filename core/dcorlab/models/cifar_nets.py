"""The ResNet-18 of CIFAR papers. Once this is imported, timm creates it by name."""

from typing import Any

from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from timm.models.resnet import BasicBlock, ResNet
from torch import nn

# timm looks this name up in the module of each model that it registers.
default_cfgs = generate_default_cfgs(
    {
        "resnet18_cifar.untrained": {
            "input_size": (3, 32, 32),
            "mean": (0.4914, 0.4822, 0.4465),
            "std": (0.2470, 0.2435, 0.2616),
            "interpolation": "bicubic",
            "crop_pct": 1.0,
            "num_classes": 0,
            "first_conv": "conv1",
            "classifier": "fc",
        }
    }
)


@register_model
def resnet18_cifar(pretrained: bool = False, **kwargs: Any) -> ResNet:
    """A 3×3 stem with no stride or pooling: ImageNet's stem would leave a 32 px image 8 px wide."""
    settings = {"block": BasicBlock, "layers": (2, 2, 2, 2), "zero_init_last": False, **kwargs}
    model: Any = build_model_with_cfg(ResNet, "resnet18_cifar", pretrained, **settings)
    model.conv1 = nn.Conv2d(model.conv1.in_channels, 64, kernel_size=3, padding=1, bias=False)
    model.maxpool = nn.Identity()
    for stage in model.feature_info:
        stage["reduction"] = max(stage["reduction"] // 4, 1)
    return model
