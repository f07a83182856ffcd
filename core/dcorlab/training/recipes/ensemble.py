"""Classifiers with independent features: section 2 of the supplement to Zhen et al. (ECCV 2022).

The ensemble trains beside its control, which starts from the same weights and sees the same batches.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dcorlab.stats import distance_correlation_sq
from dcorlab.training.batches import Batch, Batches
from dcorlab.training.block_sgd import BlockStochasticGradient, constrained_covariance
from dcorlab.training.distributed import average_gradients, gather
from dcorlab.training.objective import Clock, Objective, loss_or_nan
from dcorlab.training.optimizers import Optimization

_BATCHES_FOR_NORM_STATISTICS = 200


def dependence_loss(features: Tensor, earlier: Sequence[Tensor]) -> Tensor:
    """The biased R² of unit-length `features` with each of `earlier`, summed, over every rank's rows."""
    own, others = _on_sphere(features), [_on_sphere(other.detach()) for other in earlier]
    biased = partial(distance_correlation_sq, unbiased=False)
    return torch.stack([loss_or_nan(biased, own, other) for other in others]).sum()


def _on_sphere(features: Tensor) -> Tensor:
    return gather(F.normalize(features, dim=1))


class Ensemble(Objective):
    """`members` train with the DC term and `controls` without. Each is called as a `PixelClassifier` is.

    `watched` holds held-out batches for the live curves.
    """

    def __init__(
        self,
        members: Sequence[nn.Module],
        controls: Sequence[nn.Module],
        column: str,
        weight: float,
        watched: Iterable[Batch],
    ) -> None:
        super().__init__()
        self.members, self.controls = list(members), list(controls)
        self.column, self.weight, self.watched = column, weight, list(watched)
        named = {f"model {number}": model for number, model in enumerate(members, 1)}
        named |= {
            f"control {number}": model for number, model in enumerate(controls, 1) if model not in members
        }
        self.networks = nn.ModuleDict(named)

    def evaluate(self) -> Mapping[str, float]:
        if not self.watched:
            return {}
        labels = torch.cat([batch.labels[self.column] for batch in self.watched])
        values, features = {}, {}
        for name, model in self.networks.items():
            outputs = [model(batch.images, with_features=True) for batch in self.watched]
            features[model], logits = (torch.cat(parts) for parts in zip(*outputs, strict=True))
            values[f"{name}/held-out accuracy"] = (logits.argmax(dim=1) == labels).float().mean().item()
        for name, (first, second, *_) in (("with DC", self.members), ("control", self.controls)):
            pair = features[first], features[second]
            if all(each.isfinite().all() for each in pair):
                values[f"{name}/held-out R² of models 1 and 2"] = distance_correlation_sq(*pair).item()
        return values


class AlternatingEnsemble(Ensemble):
    """Models take an epoch each in turn, so fit it for `epochs * len(members)`.

    The first model never feels the others, so the control shares it.
    """

    def __init__(
        self,
        members: Sequence[nn.Module],
        column: str,
        weight: float,
        optimization: Optimization,
        watched: Iterable[Batch] = (),
    ) -> None:
        super().__init__(members, [members[0], *deepcopy(members[1:])], column, weight, watched)
        self._players = {
            name: self.add_player(name, net, optimization) for name, net in self.networks.items()
        }

    def begin_epoch(self, epoch: int) -> None:
        for earlier in self.members[: epoch % len(self.members)]:
            earlier.eval()

    def step(self, batch: Batch, clock: Clock) -> Mapping[str, Tensor]:
        count, steps = len(self.members), clock.steps_per_epoch
        own_epoch, turn = divmod(clock.epoch, count)
        own_clock = Clock(own_epoch * steps + clock.step % steps, steps, clock.epochs // count)
        with torch.no_grad():
            earlier = [self._players[f"model {index + 1}"](batch.images, True)[0] for index in range(turn)]
        values = self._descend(f"model {turn + 1}", batch, own_clock, earlier)
        if turn:
            values |= self._descend(f"control {turn + 1}", batch, own_clock, [])
        return values

    def _descend(self, name: str, batch: Batch, clock: Clock, earlier: list[Tensor]) -> dict[str, Tensor]:
        player = self._players[name]
        features, logits = player(batch.images, with_features=True)
        loss = F.cross_entropy(logits, batch.labels[self.column])
        values = {f"{name}/cross-entropy": loss}
        if earlier:
            values[f"{name}/DC term"] = dependence = dependence_loss(features, earlier)
            loss = loss + self.weight * dependence
        player.descend(loss, clock)
        return values


@dataclass(frozen=True)
class BlockSettings:
    """As `BlockStochasticGradient` and `constrained_covariance` take them."""

    lr: float
    total_steps: int | None
    weight_decay: float = 0.0
    penalty: float = 1.0


class BlockEnsemble(Ensemble):
    """Each model is a block of block stochastic gradient, and all of them step on every batch, in float32."""

    def __init__(
        self,
        members: Sequence[nn.Module],
        column: str,
        weight: float,
        settings: BlockSettings,
        watched: Iterable[Batch] = (),
    ) -> None:
        super().__init__(members, deepcopy(members), column, weight, watched)
        self._penalty = settings.penalty
        self._arms = {"model": self.members, "control": self.controls}
        self._optimizers = {
            arm: BlockStochasticGradient(
                [model.parameters() for model in models],
                settings.lr,
                settings.total_steps,
                settings.weight_decay,
            )
            for arm, models in self._arms.items()
        }
        self.optimizers.update(self._optimizers)

    def step(self, batch: Batch, clock: Clock) -> Mapping[str, Tensor]:
        values: dict[str, Tensor] = {}
        for arm, optimizer in self._optimizers.items():
            optimizer.step(partial(self._backward, arm, batch, values))
        return values

    def load_average(self, batches: Batches) -> None:
        """End on the averaged iterates, with batch norm statistics to match. Call it on every rank."""
        for optimizer in self._optimizers.values():
            optimizer.load_average()
        for model in self.networks.values():
            some = islice(batches.from_step(0), min(len(batches), _BATCHES_FOR_NORM_STATISTICS))
            torch.optim.swa_utils.update_bn((batch.images for batch in some), model)

    def _covariance(self, own: Tensor, *others: Tensor) -> Tensor:
        return constrained_covariance(own, others, self._penalty)

    def _backward(self, arm: str, batch: Batch, values: dict[str, Tensor], block: int) -> None:
        models, name = self._arms[arm], f"{arm} {block + 1}"
        if arm == "model":
            with torch.no_grad():
                others = [
                    _on_sphere(other(batch.images, True)[0]) for other in models if other is not models[block]
                ]
        features, logits = models[block](batch.images, with_features=True)
        values[f"{name}/cross-entropy"] = loss = F.cross_entropy(logits, batch.labels[self.column])
        if arm == "model":
            term = loss_or_nan(self._covariance, _on_sphere(features), *others)
            values[f"{name}/DC term"] = term
            loss = loss + self.weight * term
        loss.backward()
        average_gradients(models[block].parameters())
