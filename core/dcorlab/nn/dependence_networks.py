"""Small networks that each predict one dimension of an embedding from all the others."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class DependenceNetworks(nn.Module):
    """`dim` separate predictors, [n, dim] to [n, dim]; output i never sees input i.

    Each is a two-layer GELU network with `hidden` units, or linear if `hidden` is 0 or None. Their first
    layers form one [dim, hidden, dim] weight whose entries [i, :, i] are masked, so a single matrix
    product serves them all. The first axis of every parameter runs over the predictors.

    With `targets`, a tensor of column numbers, only those columns are predicted, in that order.
    """

    others: Tensor

    def __init__(self, dim: int, hidden: int | None = 32, *, targets: Tensor | None = None) -> None:
        super().__init__()
        if dim < 2:
            raise ValueError(f"dim must be at least 2, since each dimension needs others; got {dim}.")
        if hidden is not None and hidden < 0:
            raise ValueError(f"hidden must be 0 (linear) or more; got {hidden}.")
        self.dim = dim
        self.hidden = hidden or 0
        own = torch.eye(dim, dtype=torch.bool)
        own = own if targets is None else own[targets.cpu()]
        self.register_buffer("others", ~own[:, None, :], persistent=False)
        count, width = len(own), self.hidden or 1
        self.input_weight = nn.Parameter(_like_linear(count, width, dim, fan_in=dim - 1) * self.others)
        self.input_bias = nn.Parameter(_like_linear(count, width, fan_in=dim - 1))
        if self.hidden:
            self.output_weight = nn.Parameter(_like_linear(count, width, fan_in=width))
            self.output_bias = nn.Parameter(_like_linear(count, fan_in=width))

    def forward(self, embeddings: Tensor) -> Tensor:
        if embeddings.ndim != 2 or embeddings.shape[1] != self.dim:
            raise ValueError(f"embeddings must be [n, {self.dim}]; got {list(embeddings.shape)}.")
        weight = (self.input_weight * self.others).flatten(0, 1)
        first_layer = functional.linear(embeddings, weight, self.input_bias.flatten())
        if not self.hidden:
            return first_layer
        activations = functional.gelu(first_layer).unflatten(1, (-1, self.hidden))
        return (activations * self.output_weight.to(activations.dtype)).sum(dim=2) + self.output_bias

    def extra_repr(self) -> str:
        return f"dim={self.dim}, hidden={self.hidden}"


def _like_linear(*shape: int, fan_in: int) -> Tensor:
    """Initial values from the distribution that `nn.Linear` uses."""
    return torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5)
