"""The `compare` job."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.specs.analysis import AnalysisSpec, Pooling
from dcorlab.specs.base import Name, Spec
from dcorlab.specs.extract import extraction_parts

Measure = Literal["dcor", "cka_linear", "cka_rbf", "mutual_knn", "procrustes", "svcca", "pwcca", "rsa"]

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
    measure: Measure | Annotated[list[Measure], Field(min_length=1, max_length=16)] = Field(
        "dcor",
        description="Unbiased squared distance correlation, unbiased CKA, the overlap of nearest neighbours, "
        "Procrustes, SVCCA, PWCCA or RSA. A list gives a map for each, and says where they disagree.",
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

    @property
    def measures(self) -> list[str]:
        return [self.measure] if isinstance(self.measure, str) else list(dict.fromkeys(self.measure))

    @property
    def is_zoo(self) -> bool:
        return len(self.models) > 2

    @property
    def layers_by_model(self) -> list[list[str]]:
        """Empty where the default is meant."""
        return [list(dict.fromkeys(named)) for named in self.layers or [[]] * len(self.models)]

    def parts(self) -> list[Spec]:
        return [] if self.pooling == "flatten" else extraction_parts(self)  # flattened maps are not stored

    @field_validator("measure", mode="before")
    @classmethod
    def _name_an_unknown_measure(cls, given: Any) -> Any:
        for name in given if isinstance(given, list | tuple) else [given]:
            if name not in get_args(Measure):
                raise InputError(f"Unknown measure {name!r}.{did_you_mean(str(name), get_args(Measure))}")
        if not given:
            raise InputError("Name at least one measure.")
        return given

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
        if "mutual_knn" in self.measures and self.pooling == "flatten" and self.k > self.flatten_batch - 2:
            raise InputError(
                f"'k' can be at most {self.flatten_batch - 2} in batches of {self.flatten_batch}."
            )
        return self
