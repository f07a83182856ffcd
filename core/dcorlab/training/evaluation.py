"""Measurements of a trained encoder's embeddings."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from dcorlab.data.batches import Batch
from dcorlab.errors import InputError
from dcorlab.training.encoder import Encoded, Encoder

_PROBE_ITERATIONS = 200


@torch.no_grad()
def encode(encoder: Encoder, batches: Iterable[Batch]) -> Encoded:
    """The encoder's outputs for all of `batches`, in eval mode and in float32."""
    encoder.eval()
    features, embeddings, logits = zip(*(encoder(batch.images) for batch in batches), strict=True)
    encoded = Encoded(
        torch.cat(features), torch.cat(embeddings), None if logits[0] is None else torch.cat(logits)
    )
    if not encoded.embeddings.isfinite().all():
        raise InputError("The encoder's outputs are no longer finite. Lower 'learning_rate'.")
    return encoded


def pearson(embeddings: Tensor) -> Tensor:
    """The [d, d] correlations of the columns of [n, d]; NaN where a column is constant."""
    varies = embeddings.amax(dim=0) > embeddings.amin(dim=0)
    return torch.corrcoef(embeddings.double().T).where(varies[:, None] & varies, torch.nan)


def mean_abs_pearson(embeddings: Tensor) -> float:
    """The mean over pairs of different columns that vary."""
    return pearson(embeddings).fill_diagonal_(torch.nan).abs().nanmean().item()


def linear_probe(queries: Tensor, bank: Tensor, labels: Tensor) -> Tensor:
    """Each query's class by logistic regression on the standardized, labelled rows of `bank`.

    The penalty is half the squared norm of the weights against the summed loss, scikit-learn's C = 1.
    """
    bank, labels = bank[labels >= 0], labels[labels >= 0]
    classes, targets = labels.unique(return_inverse=True)
    spread, mean = torch.std_mean(bank, dim=0, correction=0)
    spread = spread.where(spread > 0, 1.0)
    inputs = (bank - mean) / spread
    weight = bank.new_zeros(len(classes), bank.shape[1], requires_grad=True)
    bias = bank.new_zeros(len(classes), requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=_PROBE_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def penalized_loss() -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(functional.linear(inputs, weight, bias), targets)
        loss = loss + weight.square().sum() / (2 * len(inputs))
        loss.backward()
        return loss.detach()

    optimizer.step(penalized_loss)
    return classes[functional.linear((queries - mean) / spread, weight, bias).argmax(dim=1)]
