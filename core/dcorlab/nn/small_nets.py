"""Encoders for pictures of 32 px. Once this is imported, timm creates them by name."""

from typing import Any

from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from timm.models.resnet import BasicBlock, ResNet
from torch import Tensor, nn

# timm looks this name up in the module of each model that it registers.
default_cfgs = generate_default_cfgs(
    {
        "convnet4.untrained": {
            "input_size": (3, 32, 32),
            "mean": (0.5, 0.5, 0.5),
            "std": (0.25, 0.25, 0.25),
            "interpolation": "bicubic",
            "crop_pct": 1.0,
            "num_classes": 0,
            "first_conv": "layer1.0",
            "classifier": "fc",
        },
        "resnet18_cifar.untrained": {
            "input_size": (3, 32, 32),
            "mean": (0.4914, 0.4822, 0.4465),
            "std": (0.2470, 0.2435, 0.2616),
            "interpolation": "bicubic",
            "crop_pct": 1.0,
            "num_classes": 0,
            "first_conv": "conv1",
            "classifier": "fc",
        },
    }
)


class ConvNet4(nn.Module):
    """Four convolution, batch norm and ReLU layers, averaged over the image to 64 dimensions."""

    def __init__(self, num_classes: int = 0, in_chans: int = 3) -> None:
        super().__init__()
        self.layer1 = _layer(in_chans, 16, stride=2)
        self.layer2 = _layer(16, 32, stride=1)
        self.layer3 = _layer(32, 64, stride=2)
        self.layer4 = _layer(64, 64, stride=2)
        self.num_features = self.head_hidden_size = 64
        self.feature_info = [
            {"module": f"layer{index + 1}", "num_chs": channels, "reduction": reduction}
            for index, (channels, reduction) in enumerate(((16, 2), (32, 2), (64, 4), (64, 8)))
        ]
        self.reset_classifier(num_classes)

    def get_classifier(self) -> nn.Module:
        return self.fc

    def reset_classifier(self, num_classes: int) -> None:
        self.num_classes = num_classes
        self.fc = nn.Linear(self.num_features, num_classes) if num_classes else nn.Identity()

    def forward_features(self, images: Tensor) -> Tensor:
        return self.layer4(self.layer3(self.layer2(self.layer1(images))))

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        pooled = features.mean(dim=(2, 3))
        return pooled if pre_logits else self.fc(pooled)

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))


def _layer(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel_size=3, stride=stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


@register_model
def convnet4(pretrained: bool = False, **kwargs: Any) -> ConvNet4:
    return build_model_with_cfg(ConvNet4, "convnet4", pretrained, **kwargs)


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
