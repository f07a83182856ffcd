"""What the training kinds share: from a spec and its context to the loop, and back to artifacts."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.data.catalogue import BUILT_IN
from dcorlab.data.images.pixels import View
from dcorlab.data.samples import UNLABELLED, Samples
from dcorlab.features.extraction import extract_features
from dcorlab.jobs._copied_images import without_leaks
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import load_model, save_features
from dcorlab.jobs.training_monitor import JobMonitors
from dcorlab.models.modules import EMBEDDING, Backbone
from dcorlab.models.names import RANDOM_SUFFIX
from dcorlab.nn.encoder import Encoder
from dcorlab.specs.training import TrainingSpec
from dcorlab.training.batches import Batches
from dcorlab.training.export import save_encoder
from dcorlab.training.loop import History, fit
from dcorlab.training.objective import Objective
from dcorlab.training.optimizers import Optimization

_Network = TypeVar("_Network", bound=torch.nn.Module)


@dataclass
class Trainer:
    """Runs a job's trainings one after another, each with its own checkpoint and curves."""

    spec: TrainingSpec
    context: JobContext

    def __post_init__(self) -> None:
        self.monitors = JobMonitors(self.spec, self.context)

    def open(self) -> Samples:
        """The spec's images, with `groups` on one side of the split and any validation share held out."""
        spec = self.spec
        self.context.stage("Preparing the images and the models", 0, 0)
        images = self.context.dataset(spec.dataset)
        if "image" not in images.modalities:
            raise InputError(
                f"{images.name} holds {' and '.join(images.modalities)}, and a {spec.kind} job trains on "
                "pictures. Choose another 'dataset', or use the losses in your own training loop."
            )
        images = images.grouped_by(spec.groups)
        if images.groups is not None:
            self.monitors.origin["the grouping of the images"] = hashlib.sha256(
                images.groups.tobytes()
            ).hexdigest()
        elif spec.dataset not in BUILT_IN:  # those keep their published splits
            images = without_leaks(images, self.context)
        self.context.warnings.extend(images.warnings)
        if spec.validation_fraction:
            images = _with_validation(images, spec.validation_fraction)
        self.context.describe(images.heading, images.facts)
        return images

    def split(self, images: Samples, column: str | None = None, least: int = 4) -> tuple[Samples, Samples]:
        """The training images, cut to `samples` evenly over `column`, and the held-out images."""
        training, held_out = images.split()
        if (count := held_out.units if len(held_out) else 0) < least:
            raise InputError(
                f"{images.name} has {count} held-out {'images' if images.groups is None else 'groups'}, and "
                f"evaluation needs {least}. Add images."
            )
        # No job learns a quantity, so a changed one must not stop a resume.
        return replace(training.sample(self.spec.samples, self.spec.seed, column), quantities={}), held_out

    def labelled_split(self, label: str | None, least: int, most: int | None) -> tuple[Samples, Samples, str]:
        """`split` of the images that have a `label`, with at `most` so many held out, and its column."""
        images = self.open()
        column = images.column_name(label)
        codes = images.column(column).codes
        rows = np.flatnonzero(codes != UNLABELLED)
        if len(np.unique(codes[rows])) < 2:
            raise InputError(f"The column {column!r} of {images.name} has fewer than two classes.")
        if missing := len(images) - len(rows):
            self.context.describe(images.name, {"left out": f"{missing:,} images with no {column!r} label"})
        training, held_out = self.split(images.select(rows), column, least)
        return training, held_out.sample(most, self.spec.seed, column), column

    def backbone(self, reference: str, classes: int | None = None, seed: int = 0) -> Backbone:
        backbone = load_model(reference, self.context, classes, seed)
        if backbone.preprocessing is None:
            raise InputError(
                f"{backbone.name} does not read pictures, and a {self.spec.kind} job trains on them."
            )
        if getattr(backbone.preprocessing, "input_size", [3])[0] != 3:
            raise InputError(f"{backbone.name} does not read three colour channels, which training gives it.")
        if not reference.endswith(RANDOM_SUFFIX):  # those follow from the seed
            self.monitors.origin[f"the model {reference!r}"] = backbone.fingerprint()
        return backbone

    def describe(self, backbone: Backbone, height: int, width: int | None = None) -> None:
        """State the input size, embedding and pooling with which `backbone` was read."""
        blank = torch.zeros(1, 3, height, width or height)
        self.context.describe(backbone.name, extract_features(backbone, [blank], [EMBEDDING]).facts)

    def export(self, encoder: Encoder, path: str, seen: Samples, classes: Sequence[str] = ()) -> None:
        save_encoder(encoder, self.context.artifact(path), seen, classes)

    def keep_features(self, model: str, values: Tensor, images: Samples, layer: str = EMBEDDING) -> None:
        save_features(self.context, model, layer, values, images.ids, images.labels)

    def batches(self, images: Samples, *views: View) -> Batches:
        return Batches(
            images,
            views,
            self.spec.batch_size,
            self.context.device,
            seed=self.spec.seed,
            workers=self.spec.loader_workers,
            cache_dir=self.context.host.cache_dir,
        )

    def place(self, network: _Network) -> _Network:
        """Move `network` to the job's device, in the batches' channels-last layout."""
        return network.to(self.context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def optimization(self) -> Optimization:
        """The spec's optimizer and schedule."""
        spec = self.spec
        return Optimization(
            spec.optimizer,
            spec.learning_rate,
            spec.weight_decay,
            spec.momentum,
            spec.schedule,
            warmup=min(spec.warmup_epochs / spec.epochs, 0.5),
            mixed_precision=spec.precision == "auto",
            compile=spec.compile,
        )

    def fit(
        self,
        objective: Objective,
        batches: Batches,
        *,
        name: str = "",
        epochs: int | None = None,
        span: tuple[float, float] = (0.0, 1.0),
        checkpoint: str = "",
    ) -> History:
        """Train over `span` of the job's progress. `name` tells this run's checkpoint and curves apart."""
        torch.backends.cudnn.benchmark = True  # every step has the same shapes
        epochs = epochs or self.spec.epochs
        monitor = self.monitors.next_run(name, epochs * len(batches), span, checkpoint)
        return fit(
            objective, batches, epochs, monitor=monitor, checkpoint_seconds=self.spec.checkpoint_seconds
        )


def _with_validation(images: Samples, fraction: float) -> Samples:
    """The training images alone, with `fraction` of them, or of their groups, held out."""
    training, _ = images.split()
    units = np.arange(len(training)) if training.groups is None else training.groups
    order = np.random.default_rng(0).permutation(units.max(initial=-1) + 1)
    source = f"for tuning: a validation share of {fraction:.0%} of the training images"
    return replace(training, held_out=order[units] < fraction * len(order), split_source=source)
