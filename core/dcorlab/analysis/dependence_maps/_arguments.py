"""The images and targets that `dependence_maps` takes, as the rows that its scores need."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dcorlab.analysis.arguments import as_classes, as_rows, check_rows
from dcorlab.analysis.dependence_maps.question import RowsOf
from dcorlab.base.errors import InputError
from dcorlab.data.samples import UNLABELLED, LabelColumn, Samples
from dcorlab.models.backbones import Backbone
from dcorlab.models.hub_inputs import HubPreprocessing
from dcorlab.models.hub_models import is_hub_model
from dcorlab.models.preprocessing import Preprocessing, Preprocessor


def image_count(images: Any) -> int:
    if isinstance(images, Tensor | np.ndarray):
        if images.ndim != 4 or images.shape[1] > 4 >= images.shape[3]:
            raise InputError(f"images must be [n, channels, height, width], not {list(images.shape)}.")
    elif not isinstance(images, Sequence) or not all(
        isinstance(each, Image.Image | Tensor) for each in images
    ):
        raise InputError("images must be a tensor [n, channels, height, width], or a list of PIL pictures.")
    return len(images)


def read_targets(targets: Any, labels: Any, n: int, warnings: list[str]) -> tuple[Tensor, LabelColumn, str]:
    """[n, d] vectors, the images' classes, and what the vectors are."""
    if isinstance(targets, str):
        raise InputError(
            f"targets must hold a class or a vector for each image. For {targets!r}, use dcorlab.run."
        )
    if _are_vectors(targets):
        vectors, kind = as_rows(targets, "targets").cpu(), "the given vectors"
        column = _classes_of(vectors) if labels is None else as_classes(labels, "labels", warnings)
        check_rows("targets", len(vectors), n, "images")
        check_rows("labels", len(column.codes), n, "images")
    else:
        column, kind = as_classes(targets, "targets", warnings), "onehot"
        check_rows("targets", len(column.codes), n, "images")
        vectors = (torch.from_numpy(column.codes)[:, None] == torch.arange(len(column.classes))).float()
    known = vectors[column.codes != UNLABELLED]
    if not len(known) or (known == known[0]).all():
        raise InputError("The targets are the same for every image, so nothing can depend on them.")
    return vectors, column, kind


def model_inputs(
    backbone: Backbone, images: Any, transform: Callable[[Image.Image], Tensor] | None
) -> tuple[Backbone, RowsOf]:
    """The model, with its preprocessing only if that makes its inputs, and its inputs for some samples."""
    own = None if transform or _is_prepared(images[0]) else backbone.preprocessing or _declared(backbone)
    prepare = transform or own or _unit_pixels
    precision = next(backbone.module.parameters(), torch.empty(0)).dtype

    def one(image: Any) -> Tensor:
        if _is_prepared(image):
            return torch.as_tensor(image)
        if not isinstance(image, Image.Image):
            image = Image.fromarray(torch.as_tensor(image).permute(1, 2, 0).squeeze(2).cpu().numpy())
        return prepare(image.convert("RGB") if own else image)

    def inputs(samples: Samples) -> Tensor:
        batch = [one(images[position]) for position in samples.positions.tolist()]
        if any(image.shape != shape for image in batch):
            raise InputError(
                "The images differ in size or channels. Pass a 'transform' that makes them alike."
            )
        return torch.stack(batch).detach().to(precision)

    shape = one(images[0]).shape
    return replace(backbone, preprocessing=own), inputs


def _is_prepared(image: Any) -> bool:
    return not isinstance(image, Image.Image) and torch.as_tensor(image).is_floating_point()


def _declared(backbone: Backbone) -> Preprocessor | None:
    """The preprocessing that a timm or Hugging Face model was published with."""
    if is_hub_model(backbone.module):
        from transformers import AutoImageProcessor

        source = getattr(backbone.module, "name_or_path", "")
        try:
            return HubPreprocessing(AutoImageProcessor.from_pretrained(source, trust_remote_code=False))
        except (OSError, ValueError) as error:
            raise InputError(
                f"The preprocessing of {backbone.name} was not found. Pass a 'transform'."
            ) from error
    config = getattr(backbone.module, "pretrained_cfg", {})
    return Preprocessing.from_config(config) if {"input_size", "mean", "std"} <= set(config) else None


def _unit_pixels(image: Image.Image) -> Tensor:
    pixels = np.atleast_3d(np.array(image if image.mode == "L" else image.convert("RGB")))
    return torch.from_numpy(pixels).permute(2, 0, 1) / 255


def _are_vectors(targets: Any) -> bool:
    """Several columns, or one that holds fractions."""
    values = targets.detach().cpu().double().numpy() if isinstance(targets, Tensor) else np.asarray(targets)
    return values.ndim > 0 and (
        values.size > len(values) or (values.dtype.kind == "f" and (values % 1 > 0).any())
    )


def _classes_of(vectors: Tensor) -> LabelColumn:
    """Equal vectors are a class, if they come in classes. One-hot ones are numbered by their column."""
    distinct, codes = (-vectors).unique(dim=0, return_inverse=True)
    if 2 * len(distinct) > len(vectors):
        return LabelColumn(("image",), np.zeros(len(vectors), dtype=np.int64))
    return LabelColumn(tuple(map(str, range(len(distinct)))), codes.numpy())
