"""SimCLR's contrastive loss (Chen et al. 2020)."""

import torch
from torch import Tensor
from torch.nn import functional


def simclr_loss(first: Tensor, second: Tensor, temperature: float = 0.1) -> Tensor:
    """The cross-entropy of finding each view's partner among the 2n − 1 others. Both inputs are [n, d]."""
    views = functional.normalize(torch.cat([first, second]), dim=1)
    logits = (views @ views.T / temperature).fill_diagonal_(-torch.inf)
    partners = torch.arange(len(views), device=views.device).roll(len(first))
    return functional.cross_entropy(logits, partners)
