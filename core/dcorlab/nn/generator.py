"""A StyleGAN2-style synthesis network (Karras et al. 2020), and the encoder that feeds it a residual."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The residual is a map of this side, which tells the generator where things are.
RESIDUAL_SIDE = 8
RESOLUTIONS = (16, 32, 64, 128, 256)


def _widths(resolution: int, width: int) -> list[int]:
    """Channels at sides 8, 16, ... `resolution`: `width` at full size, doubling at each halving up to 512."""
    if resolution not in RESOLUTIONS:
        raise ValueError(f"resolution must be one of {RESOLUTIONS}, not {resolution}.")
    halvings = int(math.log2(resolution // RESIDUAL_SIDE))
    return [min(width << level, 512) for level in range(halvings, -1, -1)]


class _ModulatedConv(nn.Module):
    """A convolution whose input channels are scaled by a style, then demodulated to unit gain.

    Scaling the activations equals scaling the weights per image, and needs no grouped convolution.
    """

    def __init__(self, inputs: int, outputs: int, style_dim: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1))
        self.to_scale = nn.Linear(style_dim, inputs)
        nn.init.ones_(self.to_scale.bias)

    def forward(self, x: Tensor, style: Tensor, upsample: bool = False) -> Tensor:
        scale = self.to_scale(style)
        with torch.autocast(x.device.type, enabled=False):
            squares = self.conv.weight.square().sum(dim=(2, 3))
            gain = scale.to(squares.dtype).square() @ squares.T
        x = x * scale[:, :, None, None]
        x = self.conv(F.interpolate(x, scale_factor=2.0) if upsample else x)
        # The 2 makes up for the half of the variance that the activation removes.
        demodulation = (2 / (gain + 1e-8)).sqrt().to(x.dtype)
        return F.leaky_relu_(torch.addcmul(self.bias.to(x.dtype), x, demodulation[:, :, None, None]), 0.2)


class Generator(nn.Module):
    """Styles [n, style_dim] and residuals [n, residual_dim] to images [n, 3, resolution, resolution].

    The residual takes the place of StyleGAN2's learned constant. Pixels aim at 0 to 1, and are not clamped.
    Convolutions see only their neighbourhood. With `layout`, a hidden layer of that width sees the whole
    residual and the style, so that an attribute can decide where things go, as the number of objects must.
    """

    def __init__(
        self, resolution: int, style_dim: int, residual_dim: int, width: int, depth: int = 1, layout: int = 0
    ) -> None:
        super().__init__()
        widths = _widths(resolution, width)
        self.stem = nn.ModuleList(
            _ModulatedConv(inputs, widths[0], style_dim) for inputs in (_channels(residual_dim), widths[0])
        )
        self.blocks = nn.ModuleList(
            nn.ModuleList(
                _ModulatedConv(outputs if layer else inputs, outputs, style_dim) for layer in range(depth)
            )
            for inputs, outputs in pairwise(widths)
        )
        self.to_scale = nn.Linear(style_dim, widths[-1])
        nn.init.ones_(self.to_scale.bias)
        self.to_rgb = nn.Linear(widths[-1], 3)
        with torch.no_grad():
            self.to_rgb.weight *= 0.1
        self.layout = None
        if layout:
            self.layout = nn.Sequential(
                nn.Linear(style_dim + residual_dim, layout),
                nn.LayerNorm(layout),
                nn.ReLU(),
                nn.Linear(layout, residual_dim),
            )

    def forward(self, style: Tensor, residual: Tensor) -> Tensor:
        if self.layout:
            residual = residual + self.layout(torch.cat([style, residual], dim=1))
        x = residual.unflatten(1, (RESIDUAL_SIDE, RESIDUAL_SIDE, -1)).permute(0, 3, 1, 2)
        for conv in self.stem:
            x = conv(x, style)
        for block in self.blocks:
            for layer, conv in enumerate(block.children()):
                x = conv(x, style, upsample=layer == 0)
        colours = self.to_rgb.weight.T * self.to_scale(style)[:, :, None]  # [n, channels, 3]
        pixels = x.permute(0, 2, 3, 1).flatten(1, 2) @ colours + self.to_rgb.bias
        return pixels.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)


class ResidualEncoder(nn.Module):
    """Images [n, 3, resolution, resolution] to residuals [n, residual_dim]; the generator's mirror."""

    def __init__(self, resolution: int, residual_dim: int, width: int) -> None:
        super().__init__()
        widths = _widths(resolution, width)[-2::-1]
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([3, *widths]):
            layers += [
                nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False),
                nn.BatchNorm2d(outputs),
                nn.ReLU(True),
            ]
        self.layers = nn.Sequential(*layers, nn.Conv2d(widths[-1], _channels(residual_dim), 3, padding=1))

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images).permute(0, 2, 3, 1).flatten(1)


def _channels(residual_dim: int) -> int:
    channels, left_over = divmod(residual_dim, RESIDUAL_SIDE**2)
    if left_over or channels < 1:
        raise ValueError(f"residual_dim must be a multiple of {RESIDUAL_SIDE**2}, not {residual_dim}.")
    return channels
