"""The `components` job."""

from typing import ClassVar, Literal

from pydantic import Field

from dcorlab.specs.analysis import MODELS_HELP, AnalysisSpec
from dcorlab.specs.base import Name, Reference


class ComponentsSpec(AnalysisSpec):
    """Independent components of one model's embedding."""

    main_fields: ClassVar = ("dataset", "models", "n_components")
    uses_every_row_of_files: ClassVar = True

    kind: Literal["components"] = "components"
    models: list[Reference] = Field(min_length=1, max_length=1, description=f"One model. {MODELS_HELP}")
    n_components: int = Field(16, ge=1, le=256, description="How many components to find.")
    samples: int | None = Field(
        10_000, ge=10, description="Use at most this many samples, drawn at random. Empty uses all."
    )
    layer: Name = Field("embedding", description="The layer to use; `embedding` is the final representation.")
    pooling: Literal["auto", "mean", "max", "last"] = Field(
        "auto", description="How a layer's positions become one vector. `auto` is the model's own way."
    )
    linear: bool = Field(False, description="Make each component a weighted sum of the features, as in PCA.")
    hidden: int = Field(128, ge=1, le=4096, description="Hidden units of the encoder, and of the decoder.")
    adversarial_weight: float = Field(
        0.5,
        gt=0,
        le=100,
        description="The weight of the adversarial loss. Lower it to keep more of the variance, at the "
        "price of more dependence.",
    )
    max_epochs: int = Field(
        40,
        ge=1,
        le=10_000,
        description="Training ends once validation samples stop improving. An epoch is up to 100 steps.",
    )
