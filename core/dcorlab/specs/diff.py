"""The `diff` job."""

from typing import Literal

from pydantic import Field, field_validator

from dcorlab.base.requirements import Requirement
from dcorlab.specs.analysis import MODELS_HELP, AnalysisSpec
from dcorlab.specs.base import Name, Reference


class DiffSpec(AnalysisSpec):
    main_fields = ("dataset", "models", "samples", "slices", "require")
    uses_every_row_of_files = True

    kind: Literal["diff"] = "diff"
    models: list[Reference] = Field(
        min_length=2, max_length=2, description=f"The old model, then the new one: {MODELS_HELP}"
    )
    k: int = Field(10, ge=1, le=500, description="How many nearest neighbours a search returns.")
    label: Name | None = Field(None, description="The label column to measure the change in accuracy on.")
    slices: list[Name] = Field(
        [], max_length=50, description="Columns whose values are looked at one by one, beside the labels."
    )
    require: list[Name] = Field(
        [],
        max_length=50,
        description="Conditions that the new model must meet, such as `drop_in_recall>=0.9`.",
    )
    pooling: Literal["auto", "mean", "max", "last"] = Field(
        "auto", description="How a layer's positions become one vector; `auto` is the model's own way."
    )

    @field_validator("require")
    @classmethod
    def _check_requirements(cls, texts: list[str]) -> list[str]:
        return [str(Requirement.parse(text)) for text in texts]

    def named_columns(self) -> list[str]:
        return [*super().named_columns(), *self.slices]
