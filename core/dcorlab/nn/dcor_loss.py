"""Squared distance correlation as a training loss (Székely, Rizzo and Bakirov 2007; Zhen et al. 2022)."""

import math

import torch
from torch import Tensor, nn

from dcorlab.base.errors import InputError
from dcorlab.stats._batch import batch_covariances, group_weights
from dcorlab.stats._correlation import partial_from_correlations
from dcorlab.stats._groups import Groups
from dcorlab.stats._samples import UNBIASED_ROWS, Labels, Sample, as_matrix
from dcorlab.stats._sweep import normalize


class DCorLoss(nn.Module):
    """R² of two batches, as a loss that compiles into one graph and never waits for the device.

    A batch with too few rows gives zero with a graph, and a non-finite input a non-finite loss. It is
    computed in float32, also under autocast, or in float64 if an input is. Second derivatives are exact.
    Memory grows with n²: beyond some 10,000 rows, use `distance_correlation_sq`.

    Args:
        unbiased: Use the signed, unbiased R², which needs 4 rows. The classical one lies in [0, 1] and
            needs 2, but is far above 0 for independent batches of many dimensions.

    >>> encoder, x = nn.Linear(8, 4), torch.randn(64, 8)
    >>> DCorLoss()(encoder(x), x[:, 0]).backward()
    """

    def __init__(self, unbiased: bool = False) -> None:
        super().__init__()
        self.unbiased = unbiased

    def forward(self, x: Sample, y: Sample, given: Sample | None = None, groups: Labels = None) -> Tensor:
        """The scalar loss.

        Args:
            x, y: [n] or [n, ...], with paired rows. Integers are quantities: one-hot encode classes.
            given: [n] or [n, ...], to remove from both. The loss is then `partial_distance_correlation`,
                which has only the unbiased form.
            groups: [n] labels, the same for views of one source. To compile, pass a tensor.
        """
        samples = _as_batches({"x": x, "y": y} | ({} if given is None else {"given": given}))
        first, n = samples[0], samples[0].shape[0]
        unbiased = self.unbiased or given is not None
        fewest = UNBIASED_ROWS if unbiased else 2
        codes = None if groups is None else _as_codes(groups, n, first.device)
        if n < fewest:
            return torch.stack([(sample * 0).sum() for sample in samples]).sum()
        covariance = batch_covariances(samples, unbiased, codes)
        # Unbound, not indexed: Inductor loses the gradient of an entry taken beside a diagonal.
        entries = [row.unbind() for row in covariance.unbind()]

        def r(s: int, t: int) -> Tensor:
            return normalize(entries[s][t], entries[s][s], entries[t][t])

        loss = r(0, 1)
        if given is not None:
            loss = partial_from_correlations(loss, r(0, 2), r(1, 2), False, loss.dtype)
        if codes is not None:
            loss = loss * (group_weights(codes, loss.dtype).sum() > fewest - 0.5)
        return (
            loss + covariance.detach().sum() * 0
        )  # a correlation that is not defined is 0, but NaN must show

    def extra_repr(self) -> str:
        return f"unbiased={self.unbiased}"


def _as_batches(named: dict[str, Sample]) -> list[Tensor]:
    samples = [_as_batch(sample, name) for name, sample in named.items()]
    for name, sample in zip(named, samples, strict=True):
        if sample.shape[0] != samples[0].shape[0]:
            raise InputError(
                f"x has {len(samples[0])} rows but {name} has {len(sample)}; rows must be paired."
            )
    held = [sample for sample in named.values() if isinstance(sample, Tensor)] or samples
    device = ([sample.device for sample in held if not sample.is_cpu] or [held[0].device])[0]
    dtype = torch.float64 if any(sample.dtype == torch.float64 for sample in held) else torch.float32
    return [sample.to(device, dtype) for sample in samples]


def _as_batch(sample: Sample, name: str) -> Tensor:
    if (
        isinstance(sample, Tensor)
        and sample.ndim
        and not sample.is_complex()
        and (width := math.prod(sample.shape[1:]))
    ):
        return sample.reshape(sample.shape[0], width)
    return as_matrix(sample, name)


def _as_codes(groups: Labels, n: int, device: torch.device) -> Tensor:
    if isinstance(groups, Tensor) and groups.shape == (n,):
        return groups.to(device)
    return Groups.read(groups, n, device).of_rows
