"""The `compare` job."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from dcorlab.base.errors import InputError
from dcorlab.specs.analysis import MAX_MODELS, AnalysisSpec, Pooling
from dcorlab.specs.base import Name, Reference, Spec
from dcorlab.specs.extract import extraction_parts
from dcorlab.specs.measures import MEASURES, Measure, Metric, measure_named

MAX_LAYERS = 256


class CompareSpec(AnalysisSpec):
    """Two models are compared layer by layer, one with itself, and three or more model by model."""

    main_fields = ("dataset", "models", "samples", "measure", "pooling", "given")
    uses_every_row_of_files = True

    kind: Literal["compare"] = "compare"
    layers: list[Annotated[list[Name], Field(max_length=MAX_LAYERS)]] | None = Field(
        None,
        description="One list of layer names for each model, such as [[layer1, layer4], [layer4]]. "
        "No list, or an empty one, means every block; with three or more models, the final `embedding`.",
    )
    pooling: Literal[Pooling, "tokens"] = Field(
        "auto",
        description="How a layer's positions (pixels, patches, tokens or moments) become one row. `auto` "
        "takes the class token where there is one, else the mean. `last` is the last token of a text. "
        "`tokens` makes each token a row, for text models that share a tokenizer. `flatten` keeps whole "
        "feature maps of pictures, and averages the measure over shuffled batches.",
    )
    measure: Measure | Annotated[list[Measure], Field(min_length=1, max_length=16)] = Field(
        "dcor",
        description=f"How likeness is scored: {', '.join(each.label for each in MEASURES.values())}. "
        "A list gives a map for each, and says where they disagree.",
    )
    given: Reference | None = Field(
        None,
        description="Are they alike beyond this? Adds a map with it removed from both sides: a label column, "
        "a model, or `length` for the length of texts.",
    )
    metric: Metric | Annotated[list[Metric], Field(min_length=1, max_length=MAX_MODELS)] = Field(
        "euclidean",
        description="The distance between two samples' features; one, or one for each model. `cosine` "
        "ignores their lengths. `precomputed` says that a file holds distances already.",
    )
    k: int = Field(10, ge=1, le=100, description="Neighbours of each sample, for the measures that use them.")
    flatten_batch: int = Field(
        128, ge=8, le=512, description="Samples in each batch of `pooling: flatten`. Memory grows with it."
    )
    permutations: int = Field(
        999,
        ge=0,
        le=9999,
        description="How many shuffles the p-values come from; 0 gives no p-values. "
        "Past 1,000 samples, a chi-square test stands in for them.",
    )

    def named_columns(self) -> list[str]:
        return super().named_columns() + ([self.given] if self.given else [])

    def parts(self) -> list[Spec]:
        return [] if self.pooling in ("flatten", "tokens") else extraction_parts(self)

    @field_validator("measure", mode="before")
    @classmethod
    def _name_an_unknown_measure(cls, given: Any) -> Any:
        for name in given if isinstance(given, list | tuple) else [given]:
            measure_named(name)
        if not given:
            raise InputError("Name at least one measure.")
        return given

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.layers and len(self.layers) != len(self.models):
            raise InputError(
                f"'layers' needs one list for each of the {len(self.models)} models, not {len(self.layers)}."
            )
        if sum(map(len, self.layers or [])) > MAX_LAYERS:
            raise InputError(f"'layers' may name at most {MAX_LAYERS} layers in all.")
        if not isinstance(self.metric, str) and len(self.metric) != len(self.models):
            raise InputError(f"'metric' needs one name, or one for each of the {len(self.models)} models.")
        measures = [self.measure] if isinstance(self.measure, str) else self.measure
        if (
            any(MEASURES[name].uses_k for name in measures)
            and self.pooling == "flatten"
            and self.k > self.flatten_batch - 2
        ):
            raise InputError(
                f"'k' can be at most {self.flatten_batch - 2} in batches of {self.flatten_batch}."
            )
        return self
