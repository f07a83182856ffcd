"""Fields that the kinds which analyse trained models share."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from dcorlab.specs.base import Name, Reference, Spec

Pooling = Literal["auto", "mean", "max", "last", "flatten"]
Precision = Literal["float32", "bfloat16", "float16"]

MAX_MODELS = 200

MODELS_HELP = (
    "timm names, Hugging Face ids, ids of training jobs, uploaded weights or files of embeddings. "
    "`NAME:random` is an untrained model."
)


class AnalysisSpec(Spec):
    main_fields: ClassVar[tuple[str, ...]] = ("dataset", "models", "samples")

    # The default of `samples` spares forward passes, and files of embeddings need none.
    uses_every_row_of_files: ClassVar[bool] = False

    dataset: Reference | None = Field(
        None, description="The pictures, text or sound. Leave it out if every model is a file of embeddings."
    )
    models: list[Reference] = Field(min_length=1, max_length=MAX_MODELS, description=MODELS_HELP)
    samples: int | None = Field(
        2000,
        ge=4,
        description="Use at most this many samples, drawn evenly from the classes. Empty uses all.",
    )
    groups: Name | None = Field(
        None,
        description="The column that says which samples belong together, such as crops of one photo. "
        "Estimates, intervals, tests and the held-out split then take each group as one unit.",
    )
    exact: bool = Field(
        False,
        description="Use every pair of samples, however many there are. Otherwise, past 20,000 samples, the "
        "figures come from shuffled blocks of rows or from a sample of queries, which is much faster.",
    )
    batch_size: int = Field(32, ge=1, le=4096, description="The most samples in one forward pass.")
    precision: Precision = Field(
        "float32",
        description="Arithmetic of extraction. `bfloat16` is faster and moves similarities by 0.004 or so; "
        "`float16` needs a GPU.",
    )

    @model_validator(mode="before")
    @classmethod
    def _default_to_every_row(cls, given: Any) -> Any:
        is_on_files = isinstance(given, Mapping) and not given.get("dataset")
        return {"samples": None, **given} if is_on_files and cls.uses_every_row_of_files else given

    def named_columns(self) -> list[str]:
        """The columns that the job asks for by name. In a file of embeddings they are no features."""
        return [name for name in (self.groups, getattr(self, "label", None)) if name]
