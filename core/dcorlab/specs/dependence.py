"""The `dependence` job."""

from typing import Literal

from pydantic import Field

from dcorlab.specs.analysis import AnalysisSpec
from dcorlab.specs.base import Name


class DependenceSpec(AnalysisSpec):
    """How far each dimension of an embedding follows from the others. Each model is measured on its own."""

    kind: Literal["dependence"] = "dependence"
    samples: int | None = Field(
        5000,
        ge=5,
        description="Use at most this many samples, drawn evenly from the classes. Empty uses all. "
        "Up to 20,000 samples, the time grows with the square of their number.",
    )
    layer: Name = Field(
        "embedding", description="The layer to measure; `embedding` is the final representation."
    )
    pooling: Literal["auto", "mean", "max", "last"] = Field(
        "auto", description="`auto` takes the class token where there is one, else the mean over positions."
    )
    hidden: int = Field(
        32,
        ge=1,
        le=128,
        description="Hidden units of each small network that predicts a dimension from the others.",
    )
    heatmap_dimensions: int = Field(
        128, ge=2, le=512, description="The Pearson heatmap shows this many dimensions, those that vary most."
    )
