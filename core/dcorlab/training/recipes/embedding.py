"""The objective of `train`: a task, the adversarial loss, or both."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional

from dcorlab.base.errors import InputError
from dcorlab.data.samples import UNLABELLED
from dcorlab.nn.dependence_game import DependenceGame, standardize
from dcorlab.nn.encoder import Encoder
from dcorlab.nn.simclr_loss import simclr_loss
from dcorlab.nn.vicreg_loss import vicreg_loss
from dcorlab.specs.train import TrainSpec
from dcorlab.training.batches import Batches, ImageBatch
from dcorlab.training.distributed import gather
from dcorlab.training.objective import Clock, Objective
from dcorlab.training.optimizers import Optimization

_MAX_PREDICTOR_WEIGHTS = 2**30

# A loss of each view's embeddings over the global batch, and of this rank's logits and batch.
TaskLoss = Callable[[list[Tensor], Tensor | None, ImageBatch], Tensor]


def classification(column: str) -> TaskLoss:
    """Cross-entropy over the labelled images of the global batch, in every view."""

    def loss(views: list[Tensor], logits: Tensor | None, batch: ImageBatch) -> Tensor:
        assert logits is not None
        labels = batch.labels[column].repeat(len(logits) // len(batch.indices))
        losses = gather(functional.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="none"))
        return losses.sum() / (gather(labels) != UNLABELLED).sum().clamp(min=1)

    return loss


def two_views(loss: Callable[[Tensor, Tensor], Tensor]) -> TaskLoss:
    return lambda views, logits, batch: loss(*views)


def invariance_loss(first: Tensor, second: Tensor) -> Tensor:
    """The mean squared difference of two views [n, d], standardized together."""
    first, second = standardize(torch.cat([first, second])).chunk(2)
    return functional.mse_loss(first, second)


@dataclass(frozen=True)
class Adversary:
    """The predictors' side. It trains on `fresh` batches (Algorithm 1), or else on the step's own."""

    game: DependenceGame
    optimization: Optimization
    steps: int = 1
    fresh: Batches | None = None


class EmbeddingObjective(Objective):
    """The encoder minimizes the adversarial loss plus `task_weight` times the task's.

    `invariance_weight` adds the difference between two views' embeddings.

    `evaluation` is given the game only once it has begun, since untrained predictors' error means nothing.
    """

    def __init__(
        self,
        encoder: Encoder,
        optimization: Optimization,
        *,
        task: TaskLoss | None = None,
        task_weight: float = 1.0,
        invariance_weight: float = 0.0,
        adversary: Adversary | None = None,
        evaluation: Callable[[DependenceGame | None], Mapping[str, float]] | None = None,
        plots_norm: bool = True,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self._encoder = self.add_player("encoder", encoder, optimization)
        self._task = task
        self._task_weight = task_weight
        self._invariance_weight = invariance_weight
        self._adversary = adversary
        self._evaluation = evaluation
        self._plots_norm = plots_norm
        self._fresh: Iterator[ImageBatch] | None = None
        self._has_played = False
        if adversary:
            self.game = adversary.game
            self._predictors = self.add_player("predictors", adversary.game, adversary.optimization)

    def step(self, batch: ImageBatch, clock: Clock) -> dict[str, Tensor | float]:
        views, logits = self._embed(batch)
        embeddings = torch.cat(views)
        losses: list[Tensor] = []
        scalars: dict[str, Tensor | float] = {}

        if self._adversary:
            for examples in self._predictors_examples(self._adversary, embeddings, clock):
                self._predictors.descend(self._predictors(examples), clock)
            with self._predictors.autocast():
                game_loss, scalars["reconstruction_error"] = self.game.encoder_loss(embeddings)
            losses.append(game_loss)
            self._has_played = True
        if self._task:
            scalars["task_loss"] = task_loss = self._task(views, logits, batch)
            losses.append(self._task_weight * task_loss)
        if self._invariance_weight:
            scalars["invariance_loss"] = difference = invariance_loss(*views)
            losses.append(self._invariance_weight * difference)

        if self._plots_norm:
            scalars["embedding_norm"] = embeddings.detach().norm(dim=1).mean()
        scalars["learning_rate"] = self._encoder.descend(torch.stack(losses).sum(), clock)
        return scalars

    def evaluate(self) -> Mapping[str, float]:
        return self._evaluation(self.game if self._has_played else None) if self._evaluation else {}

    def _embed(self, batch: ImageBatch) -> tuple[list[Tensor], Tensor | None]:
        """One pass over all the views, then each view's embeddings from every rank."""
        encoded = self._encoder(torch.cat(batch.views) if len(batch.views) > 1 else batch.images)
        return [gather(view) for view in encoded.embeddings.chunk(len(batch.views))], encoded.logits

    def _predictors_examples(self, adversary: Adversary, own: Tensor, clock: Clock) -> list[Tensor]:
        if adversary.fresh is None:
            return [own] * adversary.steps
        if self._fresh is None:
            self._fresh = adversary.fresh.from_step(clock.step * adversary.steps, stream=1)
        with torch.no_grad():
            return [torch.cat(self._embed(batch)[0]) for batch in islice(self._fresh, adversary.steps)]


def task_of(spec: TrainSpec, label: str | None) -> TaskLoss | None:
    if label:
        return classification(label)
    weights = spec.vicreg_invariance, spec.vicreg_variance, spec.vicreg_covariance
    return {
        "self-supervised": two_views(invariance_loss),
        "simclr": two_views(partial(simclr_loss, temperature=spec.temperature)),
        "vicreg": two_views(lambda first, second: vicreg_loss(first, second, *weights)),
    }.get(spec.task)


def adversary_of(spec: TrainSpec, dim: int, encoders: Optimization, batches: Batches) -> Adversary | None:
    """The predictors of `dim` dimensions. They learn as `encoders` says, at their own rate."""
    if spec.game == "none":
        return None
    hidden = spec.predictor_hidden if spec.predictor == "two-layer" else None
    if (weights := dim * dim * (hidden or 1) * (1 + spec.predict_magnitudes)) > _MAX_PREDICTOR_WEIGHTS:
        raise InputError(
            f"The predictors of {dim} dimensions would have {weights:,} weights, and the limit is "
            f"{_MAX_PREDICTOR_WEIGHTS:,}. Lower 'predictor_hidden', or set a smaller 'projection_dim'."
        )
    game = DependenceGame(
        dim,
        spec.game,
        hidden=hidden,
        margin=spec.margin,
        hinge=spec.hinge,
        magnitudes=spec.predict_magnitudes,
    )
    return Adversary(
        game.to(batches.device),
        replace(encoders, learning_rate=spec.predictor_learning_rate or spec.learning_rate),
        spec.predictor_steps,
        fresh=batches if spec.predictor_batches == "fresh" else None,
    )
