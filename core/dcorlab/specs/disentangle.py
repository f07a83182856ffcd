"""The `disentangle` job."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from dcorlab.base.errors import InputError
from dcorlab.specs.base import Name, Reference
from dcorlab.specs.presets import Preset
from dcorlab.specs.training import TrainingSpec

MAX_ATTRIBUTES = 16
MAX_VALUES = 1000

_ON_SHAPES = {
    "dataset": "shapes4",
    "labelled_fraction": 0.2,
    "model": "convnet4:random",
    "image_size": 32,
    "generator_width": 8,
    "generator_depth": 1,
    "epochs": 10,
    "judge_epochs": 5,
    "learning_rate": 0.01,
}
_WITH_EDIT_LOSS = {
    "classifier_epochs": 30,
    "upright": False,
    "edit_weight": 0.05,
    "squared_weight": 5.0,
    "residual_decay": 0.01,
    "dcor_weight": 0.1,
    "generator_layout": 128,
}
_PRESETS = {
    "shapes4-disentangle": Preset(
        _ON_SHAPES,
        "The paper's method, which edits the built-in drawings' colour and shape.",
        "about 3 minutes",
    ),
    "shapes4-disentangle-tuned": Preset(
        _ON_SHAPES | _WITH_EDIT_LOSS,
        "Adds a loss on edited images, to edit texture and count too. On the built-in drawings.",
        "about 5 minutes",
    ),
}


class DisentangleSpec(TrainingSpec):
    """Learn a code for each attribute and a residual that is independent of them, and edit images."""

    main_fields: ClassVar = ("preset", "dataset", "attributes", "labelled_fraction", "image_size", "epochs")
    presets: ClassVar = _PRESETS

    kind: Literal["disentangle"] = "disentangle"
    attributes: list[Name] | None = Field(
        None,
        min_length=1,
        max_length=MAX_ATTRIBUTES,
        description="The label columns to edit. By default all of them, or none if `zero_shot` is given.",
    )
    labelled_fraction: float = Field(
        1.0,
        gt=0,
        le=1,
        description="The share of each attribute's training labels to keep: at random, or for zero-shot "
        "labels the most confident of each value. The classifier that scores the edits learns from all.",
    )
    model: Reference = Field(
        "resnet18:random",
        description="The network that reads attributes; a separately trained copy scores the edits.",
    )
    image_size: Literal[16, 32, 64, 128, 256] = Field(64, description="The side of the generated images.")
    epochs: int = Field(50, ge=1, le=10_000, description="Passes over the training images.")
    judge_epochs: int = Field(
        10, ge=1, le=10_000, description="Passes that train the separate classifier, which scores the edits."
    )
    classifier_epochs: int = Field(
        0,
        ge=0,
        le=10_000,
        description="Passes over the labelled images that train the attribute classifier first, after which "
        "it is frozen. With 0 it learns beside the generator, as in the paper.",
    )
    upright: bool = Field(
        True,
        description="Whether the images have a top. If not, `classifier_epochs` and `edit_weight` show the "
        "classifier quarter turns as well as mirror images.",
    )
    batch_size: int = Field(32, ge=4, le=65_536, description="Images in a step, over all processes.")

    dcor_weight: float = Field(
        0.2,
        ge=0,
        le=1000,
        description="The weight of the dependence penalty, beside a mean absolute pixel error.",
    )
    label_weight: float = Field(
        0.1, gt=0, le=1000, description="The weight of the attributes' cross-entropy."
    )
    entropy_weight: float = Field(
        0.01, ge=0, le=1000, description="The weight of the classifier's entropy where there is no label."
    )
    edit_weight: float = Field(
        0.0,
        ge=0,
        le=1000,
        description="The weight of the classifier's cross-entropy on edited images. The paper has none.",
    )
    squared_weight: float = Field(
        0.0,
        ge=0,
        le=1000,
        description="The weight of the mean squared pixel error. The absolute error alone, as in the paper, "
        "can settle on drawing the background and no object.",
    )
    perceptual_model: Reference | None = Field(
        None, description="A pretrained backbone whose feature maps the reconstruction must match too."
    )
    perceptual_weight: float = Field(
        0.1, ge=0, le=1000, description="The weight of the relative error on `perceptual_model`'s features."
    )
    residual_noise: float = Field(
        1.0, ge=0, le=100, description="The deviation of the noise on the generator's copy of the residual."
    )
    residual_decay: float = Field(
        0.004,
        ge=0,
        le=100,
        description="The weight of the residual's mean square, which keeps it from outgrowing the noise. "
        "The paper has none.",
    )

    code_dim: int = Field(32, ge=1, le=1024, description="Dimensions of each attribute value's code.")
    residual_dim: int = Field(
        256, ge=64, le=16_384, multiple_of=64, description="Dimensions of the residual, an 8×8 map."
    )
    generator_width: int = Field(
        32, ge=4, le=512, description="Channels at full size; they double at each halving, up to 512."
    )
    generator_depth: int = Field(2, ge=1, le=4, description="The generator's convolutions at each size.")
    generator_layout: int = Field(
        0,
        ge=0,
        le=4096,
        description="Hidden units that see the whole residual, so that an attribute can add or remove "
        "objects. The paper has none.",
    )

    zero_shot: list[Annotated[str, Field(max_length=2000, pattern=r"^[^\x00-\x1f]*$")]] = Field(
        default_factory=list,
        max_length=MAX_ATTRIBUTES,
        description="Attributes for a CLIP model to label, each written as `age: kid | adult | old person`. "
        "Results mark them as model-labelled.",
    )
    zero_shot_model: str = Field(
        "openai/clip-vit-base-patch32",
        max_length=200,
        pattern=r"^[\w.-]+/[\w.-]+$",
        description="The Hugging Face id of the CLIP model.",
    )
    zero_shot_prompt: Name = Field("a photo of {}", description="The text for a value, which replaces `{}`.")
    evaluation_samples: int = Field(
        2000, ge=5, le=100_000, description="Held-out images to measure, at most."
    )

    @field_validator("attributes")
    @classmethod
    def _each_attribute_once(cls, names: list[str] | None) -> list[str] | None:
        if names and len(set(names)) < len(names):
            raise InputError("'attributes' names a column twice.")
        return names

    @model_validator(mode="after")
    def _check_zero_shot(self) -> Self:
        if "{}" not in self.zero_shot_prompt:
            raise InputError("'zero_shot_prompt' needs a {} for the value, as in 'a photo of {}'.")
        if len(self.zero_shot_values()) < len(self.zero_shot):
            raise InputError("'zero_shot' names an attribute twice.")
        return self

    def zero_shot_values(self) -> dict[str, list[str]]:
        attributes = {}
        for entry in self.zero_shot:
            name, _, listed = entry.partition(":")
            values = [value.strip() for value in listed.split("|")]
            if not name.strip() or not all(values) or not 2 <= len(set(values)) == len(values):
                raise InputError(
                    f"'zero_shot' holds {entry[:80]!r}. Write a name and two or more different values, "
                    "as in 'age: kid | adult'."
                )
            attributes[name.strip()] = values
        return attributes

    def model_names(self) -> list[str]:
        return [self.model, *filter(None, [self.perceptual_model])]
