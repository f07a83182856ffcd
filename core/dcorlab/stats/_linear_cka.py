"""Linear CKA in O(n d²), from XᵀY and the rows' squared norms. Samples are read a part at a time.

With X centred, the kernel's row i sums to −k_i off the diagonal, where k_i = ‖x_i‖². So

    n (n − 3) V(x, y) = ‖XᵀY‖² − n / (n − 2) Σ k_i l_i + Σ k_i Σ l_i / ((n − 1)(n − 2))
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from dcorlab.base.progress import Progress, progress_bar, steps
from dcorlab.stats._inputs import SampleSet
from dcorlab.stats._leave_one_out import LeftOut
from dcorlab.stats._tiles import float32_products_are_rounded, u_centring

_ROWS_AT_ONCE = 2048
_FEWEST_ROWS = 512
_CANCELLED = 0.05


def moments_cost_less(inputs: SampleSet, rows: float) -> bool:
    """Whether this route applies, and beats the distances from each row to `rows` others."""
    samples = inputs.samples
    has_gradient = torch.is_grad_enabled() and any(getattr(s.array, "requires_grad", False) for s in samples)
    applies = inputs.groups.codes is None and all(sample.metric != "precomputed" for sample in samples)
    return applies and not has_gradient and rows > max(_FEWEST_ROWS, 1.5 * sum(s.width for s in samples))


def linear_covariances(inputs: SampleSet) -> Tensor | None:
    """[samples, samples], or None where the sums cancel, as they do beside an outlier."""
    with torch.autocast(inputs.groups.device.type, enabled=False), progress_bar("Linear CKA") as advance:
        return _Moments(inputs, advance).covariance()


def linear_leaving_rows_out(inputs: SampleSet) -> LeftOut | None:
    with torch.autocast(inputs.groups.device.type, enabled=False), progress_bar("Linear CKA") as advance:
        first, second = steps(advance, [1, 1])
        moments = _Moments(inputs, first)
        return None if moments.covariance() is None else LeftOut.from_shares(moments.shares(second))


class _Moments:
    def __init__(self, inputs: SampleSet, advance: Progress) -> None:
        self.samples, self.n, device = inputs.samples, inputs.groups.n, inputs.groups.device
        self.dtype = torch.float64 if float32_products_are_rounded(device) else inputs.dtype
        self.means = [
            torch.stack([part.sum(dim=0) for _, part in sample.parts(_ROWS_AT_ONCE)]).sum(dim=0) / self.n
            for sample in self.samples
        ]
        self.norms = torch.empty(len(self.samples), self.n, dtype=torch.float64, device=device)
        self.products = {
            (s, t): self.norms.new_zeros(self.samples[s].width, self.samples[t].width)
            for s, t in combinations_with_replacement(range(len(self.samples)), 2)
        }
        self.by_norm = [self.norms.new_zeros(len(self.samples), s.width) for s in self.samples]  # Σ_i l_i x_i
        for rows, parts in self._parts(advance):
            norms = torch.stack([torch.linalg.vector_norm(part, dim=1) for part in parts]).square_()
            self.norms[:, rows] = norms
            for total, part in zip(self.by_norm, parts, strict=True):
                total += norms @ part
            for (s, t), total in self.products.items():
                total += parts[s].T @ parts[t]

    def covariance(self) -> Tensor | None:
        n, sums = self.n, self.norms.sum(dim=1)
        squares = self.norms.new_empty(len(sums), len(sums))
        for (s, t), product in self.products.items():
            squares[s, t] = squares[t, s] = product.square().sum()
        total = squares - n / (n - 2) * (self.norms @ self.norms.T) + sums.outer(sums) / ((n - 1) * (n - 2))
        is_sound = total.isfinite().all() and (total.diagonal() >= _CANCELLED * squares.diagonal()).all()
        return (total + total.T) / (2 * n * (n - 3)) if is_sound else None

    def shares(self, advance: Progress) -> Tensor:
        """[n, samples, samples]: Σ_j Ã_ij B̃_ij of the U-centred kernels."""
        offsets, count = u_centring(-self.norms), len(self.samples)
        sums, crossed = offsets.sum(dim=1), offsets @ offsets.T
        products = {pair: product.to(self.dtype) for pair, product in self.products.items()}
        by_offset = [(-total / (self.n - 2)).to(self.dtype).T for total in self.by_norm]  # Σ_j g_j x_j
        shares = self.norms.new_empty(self.n, count, count)
        for rows, parts in self._parts(advance):
            pulls = [part @ total for part, total in zip(parts, by_offset, strict=True)]
            for (s, t), product in products.items():
                x_norms, y_norms = self.norms[s, rows], self.norms[t, rows]
                f, g = offsets[s, rows], offsets[t, rows]
                kernels = (parts[s] @ product).mul_(parts[t]).sum(dim=1) - x_norms * y_norms
                mixed = 2 * x_norms * g + y_norms * f - pulls[s][:, t] - pulls[t][:, s]
                shares[rows, s, t] = shares[rows, t, s] = (
                    kernels + mixed + g * (sums[s] - 2 * f) + crossed[s, t]
                )
        return shares

    def _parts(self, advance: Progress) -> Iterator[tuple[slice, list[Tensor]]]:
        for found in zip(*(sample.parts(_ROWS_AT_ONCE) for sample in self.samples), strict=True):
            rows = found[0][0]
            yield (
                rows,
                [part.to(self.dtype).sub_(mean) for (_, part), mean in zip(found, self.means, strict=True)],
            )
            advance(rows.stop / self.n)
