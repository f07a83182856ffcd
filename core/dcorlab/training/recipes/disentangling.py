"""Equations 8 to 12 of the supplement to Zhen et al. (ECCV 2022), as means over the batch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from dcorlab.data.samples import UNLABELLED
from dcorlab.nn.dcor_loss import DCorLoss
from dcorlab.nn.disentangler import AttributeClassifier, Disentangler
from dcorlab.training.batches import ImageBatch
from dcorlab.training.distributed import gather
from dcorlab.training.objective import Clock, Objective
from dcorlab.training.optimizers import Optimization

STORED_CLASSIFIER = "judge"  # what stored checkpoints call a classifier that trains alone
_MOST_NOISE = 0.15


def attribute_labels(batch: ImageBatch, attributes: Iterable[str]) -> Tensor:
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
    """The unbiased dCor² of the joined codes and the residual, over every rank's rows.

    The codes are detached: otherwise shrinking one attribute's codes would hide it from the term.
    """
    joined = torch.cat(list(codes), dim=1).detach()
    return DCorLoss(unbiased=True)(gather(joined), gather(residual))


def reflected(images: Tensor, upright: bool) -> Tensor:
    """Square images mirrored at random, and unless `upright` also turned by quarters."""
    across, down, diagonal = torch.rand(3, len(images), 1, 1, 1, device=images.device) < 0.5
    images = torch.where(across, images.flip(3), images)
    if not upright:
        images = torch.where(down, images.flip(2), images)
        images = torch.where(diagonal, images.mT, images)
    return images.contiguous(memory_format=torch.channels_last)


def disturbed(images: Tensor, upright: bool) -> Tensor:
    """`reflected`, under noise of a random strength, so that a faint pattern does not convince."""
    strength = _MOST_NOISE * torch.rand(len(images), 1, 1, 1, device=images.device)
    images = reflected(images, upright)
    return (images + strength * torch.randn_like(images)).clamp(0, 1)


def edit_loss(
    model: Disentangler, logits: Sequence[Tensor], labels: Tensor, residual: Tensor, upright: bool = True
) -> Tensor:
    """Set one attribute of each image to a random value; the classifier must then read all as asked for.

    This is not the paper's. Reconstruction alone never shows the generator a code that disagrees with the
    residual, so it may read the attribute from either. No gradient reaches the classifier.
    """
    guesses = torch.stack([scores.argmax(dim=1) for scores in logits], dim=1)
    drawn = torch.stack([torch.randint_like(labels[:, 0], len(book)) for book in model.code_books], dim=1)
    edited = F.one_hot(torch.randint_like(labels[:, 0], len(logits)), len(logits)).bool()
    asked = torch.where(edited, drawn, torch.where(labels == UNLABELLED, guesses, labels))
    style = torch.cat([book[values] for book, values in zip(model.code_books, asked.T, strict=True)], dim=1)
    # Only here are images shifted. A classifier that also trains on shifted ones takes a grid for stripes.
    shifts = torch.randint(-1, 2, (2,)).tolist()
    images = disturbed(model.generator(style, residual).to(residual.dtype).roll(shifts, (2, 3)), upright)
    was_learning = model.classifier.training
    frozen = {name: weight.detach() for name, weight in model.classifier.named_parameters()}
    read = torch.func.functional_call(model.classifier.eval(), frozen, images)
    model.classifier.train(was_learning)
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
    squared: float = 0.0


class Disentangling(Objective):
    """With `frozen_classifier`, the model's classifier has already been trained, and stays as it is."""

    def __init__(
        self,
        model: Disentangler,
        optimization: Optimization,
        weights: LossWeights,
        noise: float = 1.0,
        perceptual: Callable[[Tensor, Tensor], Tensor] | None = None,
        *,
        frozen_classifier: bool = False,
        upright: bool = True,
    ) -> None:
        super().__init__()
        self.model, self.weights, self.noise, self.perceptual = model, weights, noise, perceptual
        self._frozen_classifier, self._upright = frozen_classifier, upright
        if frozen_classifier:
            model.classifier.requires_grad_(False)
        self.player = self.add_player("model", model, optimization)

    def begin_epoch(self, epoch: int) -> None:
        if self._frozen_classifier:
            self.model.classifier.eval()

    def step(self, batch: ImageBatch, clock: Clock) -> Mapping[str, Tensor]:
        labels, weights = attribute_labels(batch, self.model.classifier.attributes), self.weights
        logits, codes, residual, drawn = self.player(batch.images, labels, self.noise)
        # The control draws the penalty's curve too, but spends no backward pass on it.
        dependence = residual_dependence(codes, residual if weights.dcor else residual.detach())
        terms = {
            "reconstruction (L1)": (1.0, F.l1_loss(drawn, batch.images)),
            "attribute cross-entropy": (weights.label, label_loss(logits, labels)),
            "entropy": (weights.entropy, entropy_loss(logits, labels)),
            "dependence penalty": (weights.dcor, dependence),
            "residual mean square": (weights.residual_decay, residual.square().mean()),
        }
        if weights.squared:
            terms["reconstruction (squared)"] = (weights.squared, F.mse_loss(drawn, batch.images))
        if self.perceptual:
            with self.player.autocast():
                terms["perceptual"] = (weights.perceptual, self.perceptual(drawn, batch.images))
        if weights.edit:
            noisy = residual + self.noise * torch.randn_like(residual)
            with self.player.autocast():
                # It grows over the run, since a classifier that knows nothing would teach nonsense.
                weight = weights.edit * min(2 * clock.progress, 1)
                term = edit_loss(self.model, logits, labels, noisy, self._upright)
                terms["edit cross-entropy"] = (weight, term)
        self.player.descend(torch.stack([weight * term for weight, term in terms.values()]).sum(), clock)
        return {name: term for name, (_, term) in terms.items()}


class ClassifierTraining(Objective):
    """Trains an attribute classifier alone, on real images, each batch changed by `augment`."""

    def __init__(
        self,
        classifier: AttributeClassifier,
        optimization: Optimization,
        augment: Callable[[Tensor], Tensor] = lambda images: images,
    ) -> None:
        super().__init__()
        self._attributes, self._augment = classifier.attributes, augment
        self.add_module(STORED_CLASSIFIER, classifier)
        self.player = self.add_player(STORED_CLASSIFIER, classifier, optimization)

    def step(self, batch: ImageBatch, clock: Clock) -> Mapping[str, Tensor]:
        logits = self.player(self._augment(batch.images))
        loss = label_loss(logits, attribute_labels(batch, self._attributes))
        self.player.descend(loss, clock)
        return {"attribute cross-entropy": loss}
