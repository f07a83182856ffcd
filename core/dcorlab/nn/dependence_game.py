"""The adversarial dependence game: predictors reconstruct each dimension, and the encoder resists."""

from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from dcorlab.nn.dependence_networks import DependenceNetworks

GameLoss = Literal["standardized", "margin", "raw", "log"]
Hinge = Literal["sample", "element"]

_LOG_FLOOR = 1e-3


def standardize(embeddings: Tensor, epsilon: float = 1e-5) -> Tensor:
    """Zero mean and unit variance in each column of [n, d], with gradients through both statistics."""
    variance, mean = torch.var_mean(embeddings, dim=0, correction=0)
    return (embeddings - mean) * (variance + epsilon).rsqrt()


def margin_loss(residuals: Tensor, margin: float, hinge: Hinge = "sample") -> Tensor:
    """Penalise reconstructions that come closer than `margin`. `residuals` is [n, d].

    A sample's error is averaged over dimensions: summed, it would exceed any useful margin at d = 512.
    """
    error = residuals.abs().mean(dim=1) if hinge == "sample" else residuals.abs()
    return (margin - error).clamp(min=0).mean()


class EncoderLoss(NamedTuple):
    loss: Tensor
    reconstruction_error: Tensor


class DependenceGame(nn.Module):
    """Both players' losses on a batch of embeddings [n, dim]. Its parameters are the predictors'.

    | `loss`       | The predictors minimize               | The encoder minimizes  |
    |--------------|---------------------------------------|------------------------|
    | standardized | squared error of standardized columns | 1 − error              |
    | margin       | absolute error                        | max(0, margin − error) |
    | raw          | absolute error                        | −error, without bound  |
    | log          | squared error of standardized columns | −log(error + 0.001)    |

    `log` is not the paper's. It is a mean over dimensions, with the optimum of `standardized`. There a copied
    dimension costs at most 1, which a task can afford to pay; here it costs more the closer the copy is.

    A predictor of the mean is blind to dependence in the spread, as between cos t and sin t. With
    `magnitudes`, more predictors reconstruct each column's standardized distance from its mean.
    """

    def __init__(
        self,
        dim: int,
        loss: GameLoss = "standardized",
        *,
        hidden: int | None = 32,
        margin: float = 0.4,
        hinge: Hinge = "sample",
        magnitudes: bool = False,
    ) -> None:
        super().__init__()
        if loss not in get_args(GameLoss):
            raise ValueError(f"loss must be one of {get_args(GameLoss)}; got {loss!r}.")
        if hinge not in get_args(Hinge):
            raise ValueError(f"hinge must be one of {get_args(Hinge)}; got {hinge!r}.")
        self.loss = loss
        self._standardizes = loss in ("standardized", "log")
        self.margin = margin
        self.hinge = hinge
        self.values = DependenceNetworks(dim, hidden)
        self.magnitudes = DependenceNetworks(dim, hidden) if magnitudes else None

    def forward(self, embeddings: Tensor) -> Tensor:
        """The predictors' loss, which is their reconstruction error. No gradient reaches the encoder."""
        return self._error(self._residuals(embeddings.detach(), train_predictors=True))

    def encoder_loss(self, embeddings: Tensor) -> EncoderLoss:
        """The encoder's loss, through both the targets and the inputs. No gradient reaches the predictors."""
        residuals = self._residuals(embeddings, train_predictors=False)
        error = self._error(residuals)
        if self.loss == "margin":
            return EncoderLoss(margin_loss(residuals, self.margin, self.hinge), error.detach())
        if self.loss == "log":
            return EncoderLoss(-(residuals.square().mean(dim=0) + _LOG_FLOOR).log().mean(), error.detach())
        return EncoderLoss(1 - error if self.loss == "standardized" else -error, error.detach())

    def _error(self, residuals: Tensor) -> Tensor:
        return residuals.square().mean() if self._standardizes else residuals.abs().mean()

    def _residuals(self, embeddings: Tensor, train_predictors: bool) -> Tensor:
        if embeddings.ndim != 2 or len(embeddings) < 2:
            raise ValueError(f"embeddings must be [n, d] with n of 2 or more; got {list(embeddings.shape)}.")
        # Under autocast the encoder gives half precision, which is too coarse for batch statistics.
        embeddings = embeddings.to(next(self.parameters()).dtype)
        if self._standardizes:
            embeddings = standardize(embeddings)

        def predict(networks: DependenceNetworks) -> Tensor:
            if train_predictors:
                return networks(embeddings)
            frozen = {name: parameter.detach() for name, parameter in networks.named_parameters()}
            return torch.func.functional_call(networks, frozen, embeddings)

        residuals = embeddings - predict(self.values)
        if self.magnitudes is None:
            return residuals
        magnitudes = standardize((embeddings - embeddings.mean(dim=0)).abs())
        return torch.cat([residuals, magnitudes - predict(self.magnitudes)], dim=1)
