"""The `finetune` job: train X towards what Y lacks, beside a control trained on cross-entropy alone."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from dcorlab.analysis.cache import TensorCache
from dcorlab.analysis.dependence_maps import MIN_REFERENCES, Scored, dependence_maps, split_references
from dcorlab.analysis.features import image_features, in_order, input_batches
from dcorlab.analysis.gradcam import Map, Trace
from dcorlab.analysis.information import measure_information
from dcorlab.analysis.probe import linear_probe
from dcorlab.data.augment import AUGMENTATIONS
from dcorlab.data.batches import View
from dcorlab.data.imageset import ImageSet, balanced_order
from dcorlab.errors import InputError
from dcorlab.jobs._finetune_report import BEFORE, CONTROL, TUNED, Stage, report
from dcorlab.jobs.context import JobContext, Progress
from dcorlab.jobs.inputs import load_model, save_features
from dcorlab.jobs.targets import Targets, labelled_rows
from dcorlab.jobs.training import Trainer
from dcorlab.nn.backbones import EMBEDDING, Backbone
from dcorlab.nn.preprocessing import Preprocessing, to_pixels
from dcorlab.results import Outcome
from dcorlab.specs.finetune import FinetuneSpec
from dcorlab.training.distributed import is_main_rank
from dcorlab.training.export import save_encoder
from dcorlab.training.partial import Classifier, PartialDependence, freeze_unused

_HEAD_SAMPLES = 20_000
_REFERENCES = 256
_MAP_BATCH = 8


def run(spec: FinetuneSpec, context: JobContext) -> Outcome:
    source = Targets.open(spec.targets, context)
    trainer = Trainer(spec, context)
    images = context.dataset(spec.dataset)
    images = images.select(labelled_rows(images, spec.label, context))
    label = spec.label or next(iter(images.labels))
    training, held_out = trainer.split(images, label)
    held_out = held_out.sample(spec.evaluation_samples, spec.seed, label)
    if min(len(training), len(held_out)) < MIN_REFERENCES:
        raise InputError(f"{images.name} needs {MIN_REFERENCES} labelled training and held-out images each.")
    column = training.column(label)

    context.stage("Opening the models", 0.0, 0.0)
    x = _resized(load_model(spec.models[0], context, num_classes=0, seed=spec.seed), spec.image_size)
    y = load_model(spec.models[1], context, seed=spec.seed + 1)
    example = next(input_batches(x, training, [[0]]))
    batches = trainer.batches(training, _view(x, example, spec.augmentation))
    len(batches)  # refuses a batch larger than the dataset before any model runs
    vectors = source.of_classes(column)

    y.module.to(context.device)
    given = _embed(y, training, spec, context, context.stage("Running Y on the training images", 0.02, 0.15))
    evaluation = _Evaluation.prepare(spec, context, label, training, held_out, vectors, y, given)
    y.module.cpu()

    x.module.to(context.device)
    freeze_unused(x, example.to(context.device))
    probed = training.sample(_HEAD_SAMPLES, spec.seed, label)
    features = _embed(x, probed, spec, context, context.stage("Fitting a classifier to X", 0.2, 0.25))
    codes = torch.from_numpy(probed.column(label).codes)
    # A random classifier would begin by wrecking the pretrained features.
    head = linear_probe(features.to(context.device), codes.to(context.device), len(column.classes))
    start = Classifier(x, head.requires_grad_())

    classifiers, histories = {BEFORE: start}, {}
    for name, alpha, span in ((CONTROL, 0.0, (0.25, 0.55)), (TUNED, spec.alpha, (0.55, 0.85))):
        torch.manual_seed(spec.seed)
        classifiers[name] = deepcopy(start)
        on_device = vectors.to(context.device), given.to(context.device)
        objective = PartialDependence(
            classifiers[name], trainer.optimization(), label, *on_device, alpha, spec.semi
        )
        histories[name] = trainer.fit(objective, batches, name=name, span=span)
    if not is_main_rank():
        return Outcome(results={}, summary={})

    progress = context.stage("Evaluating", 0.85, 1.0)
    stages = {}
    for name, classifier in classifiers.items():
        stages[name] = evaluation.of(name, classifier.eval())
        progress(len(stages) / len(classifiers))
    _export(classifiers[TUNED], context, "")
    _export(classifiers[CONTROL], context, "control/")
    pixels = [evaluation.pixels(x), evaluation.pixels(y)]
    y_maps = evaluation.maps(y, evaluation.y_references, partial=False)[0]
    return report(
        spec, context, stages, histories, evaluation.queries, pixels, y_maps, (x.name, y.name), source.name
    )


def _resized(backbone: Backbone, size: int | None) -> Backbone:
    if size is None:
        return backbone
    preprocessing = backbone.preprocessing
    fixed = getattr(backbone.module, "pretrained_cfg", {}).get("fixed_input_size")
    if not isinstance(preprocessing, Preprocessing) or (fixed and size != preprocessing.input_size[1]):
        raise InputError(f"{backbone.name} takes only its own input size. Leave 'image_size' empty.")
    backbone.preprocessing = replace(preprocessing, input_size=(3, size, size))
    return backbone


def _view(backbone: Backbone, example: Tensor, augmentation: str) -> View:
    preprocessing = backbone.preprocessing
    assert preprocessing
    if example.shape[2] != example.shape[3]:
        raise InputError(f"{backbone.name} takes images that are not square, and training crops squares.")
    view = View(example.shape[2], preprocessing.mean, preprocessing.std, AUGMENTATIONS[augmentation][0])
    if isinstance(preprocessing, Preprocessing):
        return replace(view, crop_pct=preprocessing.crop_pct, interpolation=preprocessing.interpolation)
    return view


def _embed(
    backbone: Backbone,
    images: ImageSet,
    spec: FinetuneSpec,
    context: JobContext,
    progress: Progress | None = None,
    cached: bool = True,
) -> Tensor:
    cache = TensorCache(context.host.cache_dir / "features") if cached else None
    (features,) = image_features(
        backbone, images, [(EMBEDDING, "auto")], batch_size=spec.batch_size, cache=cache, progress=progress
    ).values()
    return features


def _export(classifier: Classifier, context: JobContext, folder: str) -> None:
    backbone = classifier.backbone
    assert backbone.preprocessing
    file = context.artifact(f"{folder}encoder.safetensors")
    save_encoder(backbone.module, backbone.architecture, backbone.preprocessing, file)
    head = {name: tensor.cpu() for name, tensor in classifier.head.state_dict().items()}
    context.artifact(f"{folder}classifier.safetensors").write_bytes(save(head))


@dataclass(frozen=True)
class _Evaluation:
    """What stays the same before and after training: the held-out images, the references, and Y."""

    spec: FinetuneSpec
    context: JobContext
    label: str
    vectors: Tensor
    held_out: ImageSet
    y_held_out: Tensor
    references: ImageSet
    y_references: Tensor
    query_rows: np.ndarray

    @classmethod
    def prepare(
        cls,
        spec: FinetuneSpec,
        context: JobContext,
        label: str,
        training: ImageSet,
        held_out: ImageSet,
        vectors: Tensor,
        y: Backbone,
        y_training: Tensor,
    ) -> "_Evaluation":
        y_held_out = _embed(
            y, held_out, spec, context, context.stage("Running Y on the held-out images", 0.15, 0.2)
        )
        save_features(context, "y", EMBEDDING, y_held_out, held_out.ids, held_out.labels)
        rows = np.sort(balanced_order(training.column(label).codes, spec.seed)[:_REFERENCES])
        queries = np.sort(balanced_order(held_out.column(label).codes, spec.seed)[: spec.images])
        return cls(
            spec,
            context,
            label,
            vectors,
            held_out,
            y_held_out,
            training.select(rows),
            y_training[rows],
            queries,
        )

    @property
    def queries(self) -> ImageSet:
        return self.held_out.select(self.query_rows)

    @torch.no_grad()
    def of(self, name: str, classifier: Classifier) -> Stage:
        spec, context, x, device = self.spec, self.context, classifier.backbone, self.context.device
        features = _embed(x, self.held_out, spec, context, cached=name == BEFORE).to(device)
        save_features(context, f"x-{name}", EMBEDDING, features, self.held_out.ids, self.held_out.labels)
        codes = torch.from_numpy(self.held_out.column(self.label).codes)
        information = measure_information(
            [features, self.y_held_out.to(device)], self.vectors[codes], semi=spec.semi, seed=spec.seed
        )
        correct = classifier.head(features).argmax(dim=1).cpu() == codes
        if not spec.images:
            return Stage(correct, information, [], [])
        x_references = _embed(x, self.references, spec, context, cached=name == BEFORE)
        return Stage(correct, information, *self.maps(x, x_references, partial=True))

    def maps(self, backbone: Backbone, features: Tensor, partial: bool) -> tuple[list[Map], list[Map]]:
        """The queries' plain maps and, if asked for, their maps given Y."""
        codes = self.references.column(self.label).codes
        references = Scored(self.references.ids, self.vectors[codes], self.y_references)
        halves = split_references(codes, self.spec.seed)
        images = self.queries
        targets = self.vectors[images.column(self.label).codes]
        everyone = Scored(images.ids, targets, self.y_held_out[self.query_rows])
        plain: list[Map] = []
        given_y: list[Map] = []
        backbone.module.to(self.context.device)
        parts = in_order(len(images), _MAP_BATCH)
        for rows, inputs in zip(parts, input_batches(backbone, images, parts), strict=True):
            trace, queries = Trace(backbone, inputs), everyone.select(np.array(rows))
            plain += dependence_maps(trace, replace(queries, given=None), references, features, halves)
            if partial:
                given_y += dependence_maps(trace, queries, references, features, halves)
        return plain, given_y

    def pixels(self, backbone: Backbone) -> list[Tensor]:
        assert backbone.preprocessing
        inputs = input_batches(backbone, self.queries, in_order(len(self.query_rows), _MAP_BATCH))
        return [picture for batch in inputs for picture in to_pixels(batch, backbone.preprocessing)]
