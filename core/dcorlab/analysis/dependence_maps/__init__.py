"""Where in an image a model's dependence on the labels comes from."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from dcorlab.analysis.arguments import (
    Features,
    as_groups,
    as_layers,
    check_fields,
    check_rows,
    describe_classes,
    final_layer,
    model_names,
)
from dcorlab.analysis.dependence_maps._arguments import image_count, model_inputs, read_targets
from dcorlab.analysis.dependence_maps.question import Question, Side
from dcorlab.analysis.dependence_maps.report import Removed, maps_report
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress, progress_bar
from dcorlab.data.samples import UNLABELLED, Samples
from dcorlab.features.extraction import extract_features, in_order
from dcorlab.models.backbones import EMBEDDING, Backbone, as_backbone
from dcorlab.results import Report
from dcorlab.specs.gradcam import MAX_REFERENCES, GradcamSpec

Transform = Callable[[Image.Image], Tensor]


@torch.inference_mode(False)
def dependence_maps(
    model: nn.Module,
    images: Tensor | Sequence[Image.Image],
    targets: Any,
    given: nn.Module | Features = None,
    *,
    labels: Any = None,
    groups: Any = None,
    names: Sequence[str] | str | None = None,
    explain: int = 24,
    transform: Transform | Sequence[Transform | None] | None = None,
    progress: Progress | None = None,
    **fields: Any,
) -> Report:
    """Draw Grad-CAM maps of a model's dependence on the targets, alone and with another model removed.

    Args:
        model: Any module with a feature map or a grid of patches. It is left as it was.
        images: At least 8. A float tensor [n, channels, height, width] reaches the models as it is. PIL
            pictures, or a uint8 tensor, go through `transform`. They serve as the references too.
        targets: [n] classes, as words or integers, which become one-hot vectors; or your own [n, d] vectors.
        given: A second module, or its [n, ...] features, to remove from the first.
        labels: [n] classes that go with vector targets, to balance the references and to name the rows.
        groups: [n] values that are equal for images that are not independent.
        names: One for each model.
        explain: How many images get maps; the `images` of a job. `ids` names them by row number instead.
        transform: From a picture to a model's input, or one for each model. By default the model's own
            preprocessing if it declares one, and otherwise the pixels in 0 to 1.
        progress: Called with the share that is done, in place of a progress bar.
        **fields: Those of a `gradcam` job: `layers`, `objective`, `weighting`, `classes`, `ids`, `samples`,
            `min_stability`, `batch_size`, `seed`.

    Returns:
        The report of a `gradcam` job. `results["maps"]` is the gallery, and `files["maps.npz"]` its values.

    >>> net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    >>> report = dependence_maps(net, torch.rand(16, 3, 12, 12), ["cat", "dog"] * 8, explain=2)
    >>> [row.label for row in report.results["maps"].rows]
    ['cat', 'dog']
    """
    if not isinstance(model, nn.Module | Backbone):
        raise InputError(
            f"model must be a torch module, not {type(model).__name__}. For a name, use dcorlab.run."
        )
    backbones = [as_backbone(each) for each in (model, given) if isinstance(each, nn.Module | Backbone)]
    spec = _spec(fields, explain, len(backbones))
    names = _names(names, backbones, 1 + (given is not None))
    n, warnings = image_count(images), list[str]()
    vectors, column, kind = read_targets(targets, labels, n, warnings)
    ids, rows = tuple(map(str, range(n))), np.arange(n)
    population = Samples("images", ids, {"label": column}, np.zeros(n, dtype=bool), None, rows)
    drawn = population.sample(spec.samples, spec.seed)
    references = drawn.select(np.flatnonzero(drawn.column().codes != UNLABELLED))
    if len(references) < len(drawn):
        warnings.append(f"{len(drawn) - len(references):,} samples have no label and are left out.")
    question = Question.ask(
        spec, population, references, lambda samples: vectors[samples.positions], kind, as_groups(groups, n)
    )

    removed = None
    if given is not None and len(backbones) == 1:
        layers = as_layers(given, names[1])
        values = layers[final_layer(layers)]
        check_rows(names[1], len(values), n, "images")
        removed = Removed(names[1], lambda samples: values[samples.positions])
    transforms = transform if isinstance(transform, Sequence) else [transform] * len(backbones)
    if len(transforms) != len(backbones):
        raise InputError(f"'transform' needs one function, or one for each of the {len(backbones)} models.")
    sides = [
        Side.prepare(name, *model_inputs(backbone, images, own), layer, question.queries)
        for name, backbone, own, layer in zip(
            names, backbones, transforms, spec.layers or [None] * 2, strict=False
        )
    ]
    with progress_bar("Drawing maps", progress) as advance:
        features = []
        for side in sides:
            batches = (
                side.inputs(references.select(part)) for part in in_order(len(references), spec.batch_size)
            )
            features.append(extract_features(side.backbone, batches, [EMBEDDING]))
            advance(0.7 * len(features) / len(sides))
        embeddings = [found[EMBEDDING] for found in features]
        report = maps_report(question, sides, embeddings, lambda done: advance(0.7 + 0.3 * done), removed)

    report.describe("images", {"samples": f"{n:,}", "targets": kind, "labels": describe_classes(column)})
    for side, found in zip(sides, features, strict=True):
        report.describe(side.name, found.facts)
    report.warn(*warnings)
    return report


def _spec(fields: dict[str, Any], explain: int, models: int) -> GradcamSpec:
    if isinstance(fields.get("layers"), str):
        fields["layers"] = [fields["layers"], None][:models]
    for name in fields.keys() & {"ids", "classes"}:
        fields[name] = np.atleast_1d(fields[name]).astype(str).tolist()
    fields["samples"] = fields.get("samples") or MAX_REFERENCES
    return check_fields(GradcamSpec, fields, models, dataset="images", images=explain)


def _names(names: Sequence[str] | str | None, backbones: list[Backbone], count: int) -> list[str]:
    own = [*(backbone.name for backbone in backbones), "the given features"][:count]
    return model_names(own if names is None and len(set(own)) == count else names, count)
