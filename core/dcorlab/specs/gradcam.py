"""The `gradcam` job."""

from typing import Literal, Self

from pydantic import Field, model_validator

from dcorlab.base.errors import InputError
from dcorlab.specs.analysis import AnalysisSpec
from dcorlab.specs.base import Name, Reference
from dcorlab.specs.targets import LabelName, TargetsName

MAX_MAPPED_IMAGES = 256
MAX_REFERENCES = 4096


class GradcamSpec(AnalysisSpec):
    main_fields = ("dataset", "models", "images", "classes")

    kind: Literal["gradcam"] = "gradcam"
    dataset: Reference = Field(description="The images, with labels.")
    models: list[Reference] = Field(
        min_length=1,
        max_length=2,
        description="The model to look into and, if you like, a second one to remove from it: timm names, "
        "Hugging Face ids, ids of training jobs or uploaded weights.",
    )
    samples: int = Field(
        512,
        ge=8,
        le=MAX_REFERENCES,
        description="How many images each map is scored against, drawn evenly from the classes. "
        "More make the maps more stable; take at least four for each class.",
    )
    batch_size: int = Field(16, ge=1, le=4096, description="Images per forward pass.")
    images: int = Field(
        24,
        ge=1,
        le=MAX_MAPPED_IMAGES,
        description="How many images to explain, drawn evenly from the classes.",
    )
    classes: list[Name] = Field(
        default_factory=list,
        max_length=MAX_MAPPED_IMAGES,
        description="Explain images of these classes only.",
    )
    ids: list[Reference] = Field(
        default_factory=list, max_length=MAX_MAPPED_IMAGES, description="Explain exactly these samples."
    )
    label: LabelName = None
    targets: TargetsName = "minilm"
    objective: Literal["covariance", "correlation"] = Field(
        "covariance",
        description="What a map explains: the features' distance covariance with the labels, or their "
        "distance correlation.",
    )
    weighting: Literal["gradcam", "hirescam"] = Field(
        "gradcam",
        description="`gradcam` averages the gradient over positions. `hirescam` does not, and suits "
        "earlier layers.",
    )
    layers: list[Name | None] | None = Field(
        None,
        max_length=2,
        description="The layer that each model's maps are drawn from; by default its last map.",
    )
    min_stability: float = Field(
        0.5,
        ge=-1,
        le=1,
        description="Each map is drawn twice, from different images. Mark it as unstable if the "
        "two correlate less than this.",
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.layers and len(self.layers) != len(self.models):
            raise InputError(f"'layers' needs one layer, or null, for each of the {len(self.models)} models.")
        if self.ids and self.classes:
            raise InputError("Give 'ids' or 'classes', not both.")
        return self
