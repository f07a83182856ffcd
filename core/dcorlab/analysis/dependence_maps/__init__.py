"""Where in an image a model's dependence on the labels comes from."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from dcorlab.analysis.dependence_maps.inputs import labelled_images
from dcorlab.analysis.dependence_maps.mapped_model import MappedModel, Transform
from dcorlab.analysis.dependence_maps.maps import Scoring, find_maps
from dcorlab.analysis.dependence_maps.report import maps_report
from dcorlab.analysis.dependence_maps.scores import MapObjective
from dcorlab.analysis.dependence_maps.selection import choose_images
from dcorlab.analysis.gradcam import Weighting
from dcorlab.analysis.paired import Features, model_names
from dcorlab.base.errors import InputError, check_between, check_choice
from dcorlab.base.progress import Progress, progress_bar, steps
from dcorlab.data.samples import Samples
from dcorlab.features.sources import ModelFeatures
from dcorlab.models.backbones import as_backbone
from dcorlab.models.modules import Backbone
from dcorlab.results import Report


@torch.inference_mode(False)
def dependence_maps(
    model: nn.Module | Backbone | ModelFeatures,
    images: Tensor | Sequence[Image.Image] | Samples,
    targets: Any,
    given: nn.Module | Features = None,
    *,
    labels: Any = None,
    groups: Any = None,
    names: Sequence[str] | str | None = None,
    explain: int = 24,
    classes: Sequence[str | int] = (),
    ids: Sequence[str | int] = (),
    samples: int | None = 4096,
    transform: Transform | Sequence[Transform | None] | None = None,
    layers: Sequence[str | None] | str | None = None,
    objective: MapObjective = "covariance",
    weighting: Weighting = "gradcam",
    min_stability: float = 0.5,
    batch_size: int = 16,
    seed: int = 0,
    progress: Progress | None = None,
) -> Report:
    """Draw Grad-CAM maps of a model's dependence on the targets, alone and with another model removed.

    Args:
        model: Any module with a feature map or a grid of patches. It is left as it was.
        images: At least 8. A float tensor [n, channels, height, width] reaches the models as it is. PIL
            pictures, or a uint8 tensor, go through `transform`. They serve as the references too.
        targets: [n] classes, as words or integers, which become one-hot vectors; or your own [n, d] vectors.
        given: A second module, or its [n, ...] features, to remove from the first.
        labels: [n] classes that go with vector targets, to balance the references and to name the rows.
        groups: [n] values that are equal for images that are not independent. By default, copies are found.
        names: One for each model.
        explain: How many images get maps, evenly from the classes; the `images` of a job.
        classes: Explain images of these classes only.
        ids: Explain exactly these images, by row number.
        samples: The most images in the two references together. None takes all.
        transform: From a picture to a model's input, or one for each model. By default the model's own
            preprocessing if it declares one, and otherwise the pixels in 0 to 1.
        layers: The layer to draw the first model's maps from, or one for each. None finds it.
        objective: The score: distance `covariance` or `correlation` with the targets.
        weighting: `gradcam` averages the gradient over positions; `hirescam` does not.
        min_stability: Mark a map whose two references' maps correlate less than this.
        batch_size: Images in one forward pass.
        seed: Decides which images are explained, and which are references.
        progress: Called with the share that is done, in place of a progress bar.

    Returns:
        The report of a `gradcam` job. `results["maps"]` is the gallery, and `files["maps.npz"]` its values.

    Examples:
        >>> net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        >>> report = dependence_maps(net, torch.rand(16, 3, 12, 12), ["cat", "dog"] * 8, explain=2)
        >>> [row.label for row in report.results["maps"].rows]
        ['cat', 'dog']
    """
    check_choice("objective", objective, get_args(MapObjective))
    check_choice("weighting", weighting, get_args(Weighting))
    check_between("explain", explain, 1)
    check_between("batch_size", batch_size, 1)
    check_between("min_stability", min_stability, -1.0, 1.0)
    networks = [_as_network(each) for each in (model, given) if _is_network(each)]
    if not _is_network(model):
        raise InputError(
            f"model must be a torch module, not {type(model).__name__}. For a name, use dcorlab.run."
        )
    own = [*(network.name for network in networks), "the given features"][: 1 + (given is not None)]
    names = model_names(names, len(own), own)
    removed = {names[-1]: given} if len(networks) < len(names) else {}
    everyone, vectors = labelled_images(images, targets, labels, groups, removed)
    wanted = [np.atleast_1d(each).astype(str).tolist() for each in (classes, ids)]
    references, queries = choose_images(everyone, samples, explain, wanted[0], wanted[1], seed)

    layers = [layers, None][: len(networks)] if isinstance(layers, str | None) else layers
    transforms = transform if isinstance(transform, Sequence) else [transform] * len(networks)
    for keyword, values in {"layers": layers, "transform": transforms}.items():
        if len(values) != len(networks):
            raise InputError(f"{keyword!r} needs one value, or one for each of the {len(networks)} models.")
    models = [
        MappedModel.prepare(name, network, images, own, layer, queries.samples)
        for name, network, own, layer in zip(names, networks, transforms, layers, strict=False)
    ]
    with progress_bar("Drawing maps", progress) as advance:
        *reading, mapping = steps(advance, [len(references)] * len(models) + [3 * len(queries) * len(models)])
        features = [
            each.embed(references, batch_size, step) for each, step in zip(models, reading, strict=True)
        ]
        features += [each.embedding() for each in references.models]
        references = references.grouping_copies(*features)
        scoring = Scoring(vectors, objective, weighting, seed)
        found = find_maps(models, names, references, queries, features, scoring, batch_size, mapping)
    report = references.describe(maps_report(found, min_stability))
    for each in models:
        report.describe(each.name, each.facts)
    return report


def _is_network(given: Any) -> bool:
    return isinstance(given, nn.Module | Backbone | ModelFeatures)


def _as_network(given: Any) -> Backbone | ModelFeatures:
    return given if isinstance(given, ModelFeatures) else as_backbone(given)
