"""The map from features to components and back: principal axes, an autoencoder, then order and scale."""

from collections.abc import Callable
from typing import Self

import torch
from sklearn.decomposition import PCA
from torch import Tensor, nn

from dcorlab.base.errors import InputError
from dcorlab.features.sources import Array, loaded

_FEWEST_AXES, _AXES_PER_COMPONENT = 64, 4
_VALUES_PER_BLOCK = 2**22
_NEGLIGIBLE_SPREAD = 1e-6  # of the first principal axis's


def in_blocks(function: Callable[[Tensor], Tensor], values: Array) -> Tensor:
    """`function` of all the rows, of which only a block is read at a time."""
    size = max(_VALUES_PER_BLOCK // values.shape[1], 1)
    return torch.cat([function(loaded(values, slice(at, at + size))) for at in range(0, len(values), size)])


class PrincipalAxes(nn.Module):
    """Coordinates on the leading principal axes. All that follows then ignores the input's scale and width.

    The first `n_components` have unit variance. The others share the last one's scale, so noise stays small.
    """

    mean: Tensor
    axes: Tensor
    scales: Tensor

    def __init__(self, mean: Tensor, axes: Tensor, scales: Tensor) -> None:
        super().__init__()
        for name, tensor in (("mean", mean), ("axes", axes), ("scales", scales)):
            self.register_buffer(name, tensor.contiguous())

    @classmethod
    def fitted_to(cls, rows: Tensor, n_components: int, name: str) -> Self:
        rows = rows.cpu().double()
        mean = rows[0] + (rows - rows[0]).mean(dim=0)  # exact for a constant column
        centred, varying = rows - mean, 0
        if extent := centred.abs().max().item():
            count = min(max(_FEWEST_AXES, _AXES_PER_COMPONENT * n_components), *rows.shape)
            pca = PCA(count, random_state=0).fit(centred.div_(extent).numpy())
            spreads = torch.from_numpy(pca.explained_variance_).sqrt() * extent
            varying = int((spreads > _NEGLIGIBLE_SPREAD * spreads[0]).sum())
        if varying < n_components:
            raise InputError(
                f"The {len(rows):,} training samples of {name} vary in {varying} directions, too few for "
                f"{n_components} components. Lower 'n_components', or standardize columns of unlike units."
            )
        axes = torch.from_numpy(pca.components_.copy())
        return cls(mean, axes[:varying], spreads[:varying].clamp(min=spreads[n_components - 1]))

    def coordinates(self, rows: Tensor) -> Tensor:
        return (rows.to(self.mean) - self.mean) @ self.axes.T / self.scales

    def rows(self, coordinates: Tensor) -> Tensor:
        return (coordinates * self.scales) @ self.axes + self.mean


class _BentLinear(nn.Module):
    """A linear layer that starts as the identity, plus a hidden layer that starts at zero."""

    def __init__(self, inputs: int, outputs: int, hidden: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        nn.init.eye_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)
        self.bend = None
        if hidden:
            last = nn.Linear(hidden, outputs, bias=False)
            nn.init.zeros_(last.weight)
            self.bend = nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), last)

    def forward(self, rows: Tensor) -> Tensor:
        return self.linear(rows) if self.bend is None else self.linear(rows) + self.bend(rows)


class Autoencoder(nn.Module):
    """Of principal coordinates. It begins as PCA, and is linear if `hidden` is 0."""

    def __init__(self, axes: int, n_components: int, hidden: int) -> None:
        super().__init__()
        self.encoder = _BentLinear(axes, n_components, hidden)
        self.decoder = _BentLinear(n_components, axes, hidden)

    def forward(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """The codes, and the coordinates as they are rebuilt from those."""
        codes = self.encoder(coordinates)
        return codes, self.decoder(codes)


class ComponentMap(nn.Module):
    """Features to components and back, in float64. Until `calibrate`, the components are the bare codes."""

    centre: Tensor
    gain: Tensor
    order: Tensor
    explained_variance: Tensor

    def __init__(self, principal: PrincipalAxes, autoencoder: Autoencoder) -> None:
        super().__init__()
        self.principal, self.autoencoder = principal, autoencoder
        count = autoencoder.encoder.linear.out_features
        self.register_buffer("centre", torch.zeros(count))
        self.register_buffer("gain", torch.ones(count))
        self.register_buffer("order", torch.arange(count))
        self.register_buffer("explained_variance", torch.ones(count))
        self.to(principal.mean.device, torch.float64).requires_grad_(False)

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> Self:
        principal = PrincipalAxes(*(state[f"principal.{name}"] for name in ("mean", "axes", "scales")))
        hidden = len(state.get("autoencoder.encoder.bend.0.bias", ()))
        rebuilt = cls(principal, Autoencoder(len(principal.axes), len(state["order"]), hidden))
        rebuilt.load_state_dict(state)
        return rebuilt

    def calibrate(self, coordinates: Tensor) -> Self:
        """Sort the components by the variance that each explains, and give each that variance, as PCA does.

        A component explains the rise in squared error that follows from holding it at its mean.
        """
        coordinates = coordinates.double()
        codes = self.autoencoder.encoder(coordinates)
        self.centre = codes.mean(dim=0)

        def error(codes: Tensor) -> Tensor:
            return ((self.autoencoder.decoder(codes) - coordinates) * self.principal.scales).square().sum()

        each = torch.eye(codes.shape[1], dtype=torch.bool, device=codes.device)
        rises = torch.stack([error(torch.where(held, self.centre, codes)) for held in each]) - error(codes)
        variances = (rises / (len(codes) - 1)).clamp(min=1e-6 * self.principal.scales[-1] ** 2)
        self.gain = variances.sqrt() / codes.std(dim=0)
        self.explained_variance, self.order = variances.sort(descending=True, stable=True)
        return self

    def of_coordinates(self, coordinates: Tensor) -> Tensor:
        return ((self.autoencoder.encoder(coordinates.double()) - self.centre) * self.gain)[:, self.order]

    def forward(self, rows: Tensor) -> Tensor:
        return self.of_coordinates(self.principal.coordinates(rows))

    def inverse(self, components: Tensor) -> Tensor:
        codes = components.to(self.gain)[:, self.order.argsort()] / self.gain + self.centre
        return self.principal.rows(self.autoencoder.decoder(codes))
