"""VICReg's variance, invariance and covariance loss (Bardes et al. 2021)."""

from torch import Tensor
from torch.nn import functional


def vicreg_loss(
    first: Tensor, second: Tensor, invariance: float = 25.0, variance: float = 25.0, covariance: float = 1.0
) -> Tensor:
    """The weighted sum of the three terms for two views [n, d].

    As in the authors' code, the variance term is averaged over the views and the covariance term summed.
    """
    return (
        invariance * functional.mse_loss(first, second)
        + variance * (_missing_spread(first) + _missing_spread(second)) / 2
        + covariance * (_squared_covariances(first) + _squared_covariances(second))
    )


def _missing_spread(embeddings: Tensor) -> Tensor:
    return (1 - (embeddings.var(dim=0) + 1e-4).sqrt()).clamp(min=0).mean()


def _squared_covariances(embeddings: Tensor) -> Tensor:
    n, d = embeddings.shape
    centred = embeddings - embeddings.mean(dim=0)
    return (centred.T @ centred / (n - 1)).fill_diagonal_(0).square().sum() / d
