"""Equations 8 to 12 of the supplement to Zhen et al. (ECCV 2022), as means over the batch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from dcorlab.data.samples import UNLABELLED
from dcorlab.nn.dcor_loss import DCorLoss
from dcorlab.nn.disentangler import AttributeClassifier, Disentangler
from dcorlab.training.batches import Batch
from dcorlab.training.distributed import gather
from dcorlab.training.objective import Clock, Objective
from dcorlab.training.optimizers import Optimization


def attribute_labels(batch: Batch, attributes: Iterable[str]) -> Tensor:
    return torch.stack([batch.labels[name] for name in attributes], dim=1)


def label_loss(logits: Sequence[Tensor], labels: Tensor) -> Tensor:
    """Cross-entropy where there is a label, summed over attributes."""
    losses = [
        F.cross_entropy(scores, label, ignore_index=UNLABELLED, reduction="sum")
        for scores, label in zip(logits, labels.T, strict=True)
    ]
    return torch.stack(losses).sum() / len(labels)


def entropy_loss(logits: Sequence[Tensor], labels: Tensor) -> Tensor:
    """Entropy where there is no label, so that the soft codes cannot carry anything else."""
    entropies = [-(scores.softmax(dim=1) * scores.log_softmax(dim=1)).sum(dim=1) for scores in logits]
    return (torch.stack(entropies, dim=1) * (labels == UNLABELLED)).sum() / len(labels)


def residual_dependence(codes: Sequence[Tensor], residual: Tensor) -> Tensor:
    """The unbiased R² of the joined codes and the residual, over every rank's rows.

    The codes are detached: otherwise shrinking one attribute's codes would hide it from the term.
    """
    joined = torch.cat(list(codes), dim=1).detach()
    return DCorLoss(unbiased=True)(gather(joined), gather(residual))


def edit_loss(model: Disentangler, logits: Sequence[Tensor], labels: Tensor, residual: Tensor) -> Tensor:
    """Set one attribute of each image to a random value; the classifier must then read all as asked for.

    This is not the paper's. Reconstruction alone never shows the generator a code that disagrees with the
    residual, so it may read the attribute from either. No gradient reaches the classifier.
    """
    guesses = torch.stack([scores.argmax(dim=1) for scores in logits], dim=1)
    drawn = torch.stack([torch.randint_like(labels[:, 0], len(book)) for book in model.code_books], dim=1)
    edited = F.one_hot(torch.randint_like(labels[:, 0], len(logits)), len(logits)).bool()
    asked = torch.where(edited, drawn, torch.where(labels == UNLABELLED, guesses, labels))
    style = torch.cat([book[values] for book, values in zip(model.code_books, asked.T, strict=True)], dim=1)
    images = model.generator(style, residual).to(residual.dtype)
    # Mirrored at random, so that a pattern which fools the classifier in one position does not pay.
    images = torch.where(torch.rand_like(images[:, :1, :1, :1]) < 0.5, images.flip(3), images)
    frozen = {name: weight.detach() for name, weight in model.classifier.named_parameters()}
    read = torch.func.functional_call(model.classifier.eval(), frozen, images.clamp(0, 1))
    model.classifier.train()
    return label_loss(read, asked)


@dataclass(frozen=True)
class LossWeights:
    """Beside the L1 reconstruction error, whose weight is 1."""

    dcor: float
    label: float = 0.1
    entropy: float = 0.01
    perceptual: float = 0.0
    residual_decay: float = 0.0
    edit: float = 0.0


class Disentangling(Objective):
    def __init__(
        self,
        model: Disentangler,
        optimization: Optimization,
        weights: LossWeights,
        noise: float = 1.0,
        perceptual: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.model, self.weights, self.noise, self.perceptual = model, weights, noise, perceptual
        self.player = self.add_player("model", model, optimization)

    def step(self, batch: Batch, clock: Clock) -> Mapping[str, Tensor]:
        labels, weights = attribute_labels(batch, self.model.classifier.attributes), self.weights
        logits, codes, residual, drawn = self.player(batch.images, labels, self.noise)
        # The control draws the DC term's curve too, but spends no backward pass on it.
        dependence = residual_dependence(codes, residual if weights.dcor else residual.detach())
        terms = {
            "reconstruction (L1)": (1.0, F.l1_loss(drawn, batch.images)),
            "attribute cross-entropy": (weights.label, label_loss(logits, labels)),
            "entropy": (weights.entropy, entropy_loss(logits, labels)),
            "DC term": (weights.dcor, dependence),
            "residual mean square": (weights.residual_decay, residual.square().mean()),
        }
        if self.perceptual:
            with self.player.autocast():
                terms["perceptual"] = (weights.perceptual, self.perceptual(drawn, batch.images))
        if weights.edit:
            noisy = residual + self.noise * torch.randn_like(residual)
            with self.player.autocast():
                # It grows over the run, since a classifier that knows nothing would teach nonsense.
                weight = weights.edit * min(2 * clock.progress, 1)
                terms["edit cross-entropy"] = (weight, edit_loss(self.model, logits, labels, noisy))
        self.player.descend(torch.stack([weight * term for weight, term in terms.values()]).sum(), clock)
        return {name: term for name, (_, term) in terms.items()}


class Judging(Objective):
    """Trains the classifier that judges edits. It sees real images only."""

    def __init__(self, judge: AttributeClassifier, optimization: Optimization) -> None:
        super().__init__()
        self.judge = judge
        self.player = self.add_player("judge", judge, optimization)

    def step(self, batch: Batch, clock: Clock) -> Mapping[str, Tensor]:
        loss = label_loss(self.player(batch.images), attribute_labels(batch, self.judge.attributes))
        self.player.descend(loss, clock)
        return {"attribute cross-entropy": loss}
