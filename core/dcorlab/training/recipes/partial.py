"""Fine-tuning on cross-entropy minus α times the partial distance correlation (Zhen et al. 2022)."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.modules.batchnorm import _BatchNorm

from dcorlab.models.modules import Backbone
from dcorlab.nn.dcor_loss import DCorLoss
from dcorlab.nn.encoder import Encoder
from dcorlab.stats import partial_distance_correlation
from dcorlab.training.batches import ImageBatch
from dcorlab.training.distributed import gather
from dcorlab.training.objective import Clock, Objective, loss_or_nan
from dcorlab.training.optimizers import Optimization


class PartialDependence(Objective):
    """Y is frozen, so `given` holds its features of every training image, computed once in eval mode.

    `targets` has a row for each class of the column `label`.
    """

    def __init__(
        self,
        classifier: Encoder,
        optimization: Optimization,
        label: str,
        targets: Tensor,
        given: Tensor,
        alpha: float,
        semi: bool = False,
    ) -> None:
        super().__init__()
        self.classifier = classifier
        self._player = self.add_player("classifier", classifier, optimization)
        self._label, self._targets, self._given = label, targets.float(), given.float()
        self._alpha, self._semi = alpha, semi

    def begin_epoch(self, epoch: int) -> None:
        # The classifier was fitted under the batch norms' stored statistics. Those of a batch can be far
        # from them on other data, and the first steps would then only repair that.
        for module in self.classifier.modules():
            if isinstance(module, _BatchNorm):
                module.eval()

    def step(self, batch: ImageBatch, clock: Clock) -> Mapping[str, Tensor | float]:
        embedding, _, logits = self._player(batch.images)
        labels = batch.labels[self._label]
        task_loss = cross_entropy(logits, labels)
        samples = gather(embedding), self._targets[gather(labels)], self._given[gather(batch.indices)]
        partial = loss_or_nan(_semi_partial, *samples) if self._semi else DCorLoss()(*samples)
        self._player.descend(task_loss - self._alpha * partial, clock)
        return {"cross-entropy": task_loss.detach(), "partial dCor²": partial.detach()}


def _semi_partial(x: Tensor, targets: Tensor, given: Tensor) -> Tensor:
    return partial_distance_correlation(x, targets, given, semi=True)


def freeze_unused(backbone: Backbone, example: Tensor) -> None:
    """Freeze weights that the embedding does not depend on, such as mask tokens; DDP would wait for them."""
    parameters = list(backbone.module.requires_grad_().parameters())
    gradients = torch.autograd.grad(backbone.embed(example).sum(), parameters, allow_unused=True)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.requires_grad_(gradient is not None)
