"""Classifiers with independent features: section 2 of the supplement to Zhen et al. (ECCV 2022).

The ensemble trains beside its control, which starts from the same weights and sees the same batches.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dcorlab.analysis.attacks import ascent
from dcorlab.nn.dcor_loss import DCorLoss
from dcorlab.nn.pixel_classifier import PixelClassifier
from dcorlab.stats import distance_correlation_sq
from dcorlab.training.batches import Batches, ImageBatch
from dcorlab.training.block_sgd import BlockStochasticGradient, constrained_covariance
from dcorlab.training.distributed import average_gradients, gather
from dcorlab.training.encoder import encode
from dcorlab.training.objective import Clock, Objective, loss_or_nan
from dcorlab.training.optimizers import Optimization

_BATCHES_FOR_NORM_STATISTICS = 200
_BIASED, _UNBIASED = DCorLoss(), DCorLoss(unbiased=True)


def dependence_loss(features: Tensor, earlier: Sequence[Tensor]) -> Tensor:
    """The biased dCor² of unit-length `features` with each of `earlier`, summed, over every rank's rows."""
    own, others = _on_sphere(features), [_on_sphere(other.detach()) for other in earlier]
    return torch.stack([_BIASED(own, other) for other in others]).sum()


def response_loss(responses: Tensor, earlier: Sequence[Tensor]) -> Tensor:
    """The unbiased dCor² of `responses`, logits(x + δ) − logits(x), with each of `earlier`, summed.

    Models with independent features can still share their weak directions; this term parts those.
    """
    own = gather(responses)
    return torch.stack([_UNBIASED(own, gather(each)) for each in earlier]).sum()


def _on_sphere(features: Tensor) -> Tensor:
    return gather(F.normalize(features, dim=1))


class Ensemble(Objective):
    """`members` train with the dependence penalty and `controls` without.

    `watched` holds held-out batches for the live curves.
    """

    def __init__(
        self,
        members: Sequence[PixelClassifier],
        controls: Sequence[PixelClassifier],
        column: str,
        weight: float,
        watched: Iterable[ImageBatch],
        adversarial: Sequence[PixelClassifier] = (),
    ) -> None:
        super().__init__()
        self.adversarial = [members[0], *adversarial] if adversarial else []
        self.members, self.controls = list(members), list(controls)
        self.column, self.weight, self.watched = column, weight, list(watched)
        self.named = {f"model {number}": model for number, model in enumerate(members, 1)}
        self.named |= {
            f"control {number}": model for number, model in enumerate(controls, 1) if model not in members
        }
        self.named |= {f"adversarial {number}": model for number, model in enumerate(adversarial, 2)}
        self.networks = nn.ModuleDict(self.named)

    def evaluate(self) -> Mapping[str, float]:
        if not self.watched:
            return {}
        labels = torch.cat([batch.labels[self.column] for batch in self.watched])
        values, features = {}, {}
        for name, model in self.named.items():
            features[model], _, logits = encode(model, self.watched)
            assert logits is not None
            values[f"{name}/held-out accuracy"] = (logits.argmax(dim=1) == labels).float().mean().item()
        for name, (first, second, *_) in (("with the penalty", self.members), ("control", self.controls)):
            pair = features[first], features[second]
            if all(each.isfinite().all() for each in pair):
                values[f"{name}/held-out dCor² of models 1 and 2"] = distance_correlation_sq(*pair).item()
        return values


class AlternatingEnsemble(Ensemble):
    """Models take an epoch each in turn, so fit it for `epochs * len(members)`.

    The first model never feels the others, so the control shares it. An FGM step of `radius` pixels on it
    serves a term on the `responses`, and the `adversarial` control, which learns to classify those images
    too (Tramèr et al. 2018).
    """

    def __init__(
        self,
        members: Sequence[PixelClassifier],
        column: str,
        weight: float,
        optimization: Optimization,
        watched: Iterable[ImageBatch] = (),
        *,
        radius: Tensor | float = 0.0,
        clip: bool = True,
        responses: bool = False,
        adversarial: bool = False,
    ) -> None:
        controls, rivals = [members[0], *deepcopy(members[1:])], deepcopy(members[1:]) if adversarial else ()
        super().__init__(members, controls, column, weight, watched, rivals)
        self._radius, self._clip, self._responses = radius, clip, responses
        self._players = {
            name: self.add_player(name, net, optimization) for name, net in self.networks.items()
        }

    def begin_epoch(self, epoch: int) -> None:
        for earlier in self.members[: epoch % len(self.members)]:
            earlier.eval()

    def step(self, batch: ImageBatch, clock: Clock) -> Mapping[str, Tensor]:
        count, steps = len(self.members), clock.steps_per_epoch
        own_epoch, turn = divmod(clock.epoch, count)
        own_clock = Clock(own_epoch * steps + clock.step % steps, steps, clock.epochs // count)
        images, labels, number = batch.images, batch.labels[self.column], turn + 1
        values = self._descend(f"control {number}" if turn else "model 1", images, labels, own_clock)
        if not turn:
            return values
        # One batch of clean and attacked images, so that batch norm treats both alike.
        both = torch.cat([images, self._attack(images)]) if self._responses or self.adversarial else images
        if self.adversarial:
            values |= self._descend(f"adversarial {number}", both, labels.repeat(2), own_clock)
        seen = both if self._responses else images
        with torch.no_grad():
            earlier = [self._read(f"model {index}", seen)[0] for index in range(1, number)]
        return values | self._descend(f"model {number}", seen, labels, own_clock, earlier)

    def _attack(self, images: Tensor) -> Tensor:
        """Away from the first model's answer. From the label, the step would give the label away."""
        with self._players["model 1"].autocast():
            attacked = images + self._radius * ascent(self.members[0].classify, images)
        return attacked.clamp(0, 1) if self._clip else attacked

    def _read(self, name: str, images: Tensor) -> tuple[Tensor, Tensor]:
        """What the dependence penalty compares, and the logits of the clean images."""
        features, _, logits = self._players[name](images)
        if not self._responses:
            return features, logits
        clean, attacked = logits.chunk(2)
        return attacked - clean, clean

    def _descend(
        self, name: str, images: Tensor, labels: Tensor, clock: Clock, earlier: Sequence[Tensor] = ()
    ) -> dict[str, Tensor]:
        player = self._players[name]
        compared, logits = self._read(name, images) if earlier else player(images)[1:]
        loss = F.cross_entropy(logits, labels)
        values = {f"{name}/cross-entropy": loss}
        if earlier:
            term = response_loss if self._responses else dependence_loss
            values[f"{name}/dependence penalty"] = dependence = term(compared, earlier)
            loss = loss + self.weight * dependence
        player.descend(loss, clock)
        return values


class BlockEnsemble(Ensemble):
    """Each model is a block of block stochastic gradient, and all of them step on every batch, in float32."""

    def __init__(
        self,
        members: Sequence[PixelClassifier],
        column: str,
        weight: float,
        watched: Iterable[ImageBatch],
        *,
        lr: float,
        total_steps: int | None,
        weight_decay: float,
        penalty: float,
    ) -> None:
        super().__init__(members, deepcopy(members), column, weight, watched)
        self._penalty = penalty
        self._arms = {"model": self.members, "control": self.controls}
        self._optimizers = {
            arm: BlockStochasticGradient(
                [model.parameters() for model in models], lr, total_steps, weight_decay
            )
            for arm, models in self._arms.items()
        }
        self.optimizers.update(self._optimizers)

    def step(self, batch: ImageBatch, clock: Clock) -> Mapping[str, Tensor]:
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

    def _backward(self, arm: str, batch: ImageBatch, values: dict[str, Tensor], block: int) -> None:
        models, name = self._arms[arm], f"{arm} {block + 1}"
        if arm == "model":
            with torch.no_grad():
                others = [
                    _on_sphere(other(batch.images).features) for other in models if other is not models[block]
                ]
        features, _, logits = models[block](batch.images)
        values[f"{name}/cross-entropy"] = loss = F.cross_entropy(logits, batch.labels[self.column])
        if arm == "model":
            term = loss_or_nan(self._covariance, _on_sphere(features), *others)
            values[f"{name}/dependence penalty"] = term
            loss = loss + self.weight * term
        loss.backward()
        average_gradients(models[block].parameters())
