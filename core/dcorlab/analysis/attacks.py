"""L∞ image perturbations that raise a classifier's loss: FGM (Goodfellow et al.) and PGD (Madry et al.).

Images are [n, 3, h, w] in pixel units, 0 to 1, and the classifier normalises them. A radius is a number
or one number per channel: ε on normalised inputs is `ε * std` in pixel units.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

Radius = float | Sequence[float] | Tensor


def fgm(
    classifier: Callable[[Tensor], Tensor], images: Tensor, labels: Tensor, radius: Radius, clip: bool = True
) -> Tensor:
    """One step of the full radius along the gradient's sign. Put the classifier in eval mode first."""
    return pgd(classifier, images, labels, radius, step_size=radius, steps=1, clip=clip, random_start=False)


def pgd(
    classifier: Callable[[Tensor], Tensor],
    images: Tensor,
    labels: Tensor,
    radius: Radius,
    step_size: Radius,
    steps: int = 40,
    clip: bool = True,
    random_start: bool = True,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Signed gradient steps, each projected back to within `radius`, and with `clip` to valid pixels.

    `generator` is a CPU generator, so that a seed gives the same start on every device.
    """
    radius, step_size = _per_channel(radius, images, "radius"), _per_channel(step_size, images, "step_size")
    images = images.detach()
    lowest, highest = images - radius, images + radius
    if clip:
        if images.min() < 0 or images.max() > 1:
            raise ValueError("images must lie in [0, 1] to be clipped; normalise inside the classifier.")
        lowest, highest = lowest.clamp(min=0), highest.clamp(max=1)

    attacked = images
    if random_start:
        start = 2 * torch.rand(images.shape, generator=generator).to(images) - 1
        attacked = (images + radius * start).clamp(lowest, highest)
    for _ in range(steps):
        attacked = (attacked + step_size * ascent(classifier, attacked, labels)).clamp(lowest, highest)
    return attacked


@torch.enable_grad()
def ascent(classifier: Callable[[Tensor], Tensor], images: Tensor, labels: Tensor | None = None) -> Tensor:
    """The sign of the cross-entropy's gradient, at `labels` or else at the classifier's own answers.

    It is taken from the log-odds against the label, which rises with the cross-entropy and so has the same
    sign. The cross-entropy's own gradient rounds to zero on confident images, and they would pass as robust.
    """
    images = images.detach().requires_grad_()
    logits = classifier(images).float()
    labels = logits.argmax(dim=1) if labels is None else labels
    is_label = F.one_hot(labels, logits.shape[1]).bool()
    log_odds = (
        logits.masked_fill(is_label, -torch.inf).logsumexp(dim=1) - logits.gather(1, labels[:, None])[:, 0]
    )
    return torch.autograd.grad(log_odds.sum(), images)[0].sign()


def _per_channel(size: Radius, images: Tensor, name: str) -> Tensor:
    sizes = torch.as_tensor(size).to(images).reshape(-1, 1, 1)
    if len(sizes) not in (1, images.shape[1]) or not (sizes >= 0).all():
        raise ValueError(f"{name} must be a number of 0 or more, or one such number per channel.")
    return sizes
