"""The `compare` job."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from dcorlab.base.errors import InputError
from dcorlab.specs.analysis import AnalysisSpec, Pooling
from dcorlab.specs.base import Name

MAX_LAYERS = 256


class CompareSpec(AnalysisSpec):
    """Two models are compared layer by layer, one with itself, and three or more model by model."""

    main_fields = ("dataset", "models", "samples", "measure", "pooling")

    kind: Literal["compare"] = "compare"
    layers: list[Annotated[list[Name], Field(max_length=MAX_LAYERS)]] | None = Field(
        None,
        description="One list of layer names for each model, such as [[layer1, layer4], [layer4]]. "
        "No list, or an empty one, means every block; with three or more models, the final `embedding`.",
    )
    pooling: Pooling = Field(
        "auto",
        description="`auto` takes the class token where there is one, else the mean over positions. "
        "`flatten` keeps whole feature maps, and averages the statistic over shuffled batches.",
    )
    measure: Literal["dcor", "cka_linear", "cka_rbf", "mutual_knn"] = Field(
        "dcor",
        description="Unbiased squared distance correlation, unbiased CKA with a linear or an RBF kernel, "
        "or the overlap of nearest neighbours.",
    )
    k: int = Field(10, ge=1, le=100, description="Neighbours per sample, for `mutual_knn`.")
    flatten_batch: int = Field(
        128, ge=8, le=512, description="Samples in each batch of `pooling: flatten`. Memory grows with it."
    )
    permutations: int = Field(
        999,
        ge=0,
        le=9999,
        description="Permutations behind the p-values; 0 gives none. "
        "Past 1,000 samples, pooled features get the chi-square test instead.",
    )

    @model_validator(mode="before")
    @classmethod
    def _use_every_row_of_embeddings(cls, given: Any) -> Any:
        # `samples` has a default to spare forward passes, and files of embeddings need none.
        return (
            {"samples": None, **given} if isinstance(given, Mapping) and not given.get("dataset") else given
        )

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.layers and len(self.layers) != len(self.models):
            raise InputError(
                f"'layers' needs one list for each of the {len(self.models)} models, not {len(self.layers)}."
            )
        if sum(map(len, self.layers or [])) > MAX_LAYERS:
            raise InputError(f"'layers' may name at most {MAX_LAYERS} layers in all.")
        if self.measure == "mutual_knn" and self.pooling == "flatten" and self.k > self.flatten_batch - 2:
            raise InputError(
                f"'k' can be at most {self.flatten_batch - 2} in batches of {self.flatten_batch}."
            )
        return self
