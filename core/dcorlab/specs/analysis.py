"""Fields that the kinds which analyse trained models share."""

from typing import ClassVar, Literal

from pydantic import Field

from dcorlab.specs.base import Reference, Spec

Pooling = Literal["auto", "mean", "max", "flatten"]

MAX_MODELS = 16
MAX_SAMPLES = 2_000_000
MODELS_HELP = (
    "timm names, Hugging Face ids, ids of training jobs, uploaded weights or files of embeddings. "
    "`NAME:random` is an untrained model."
)


class AnalysisSpec(Spec):
    main_fields: ClassVar[tuple[str, ...]] = ("dataset", "models", "samples")

    dataset: Reference | None = Field(
        None, description="The images. Leave it out if every model is a file of embeddings."
    )
    models: list[Reference] = Field(min_length=1, max_length=MAX_MODELS, description=MODELS_HELP)
    samples: int | None = Field(
        2000,
        ge=4,
        le=MAX_SAMPLES,
        description="Use at most this many samples, drawn evenly from the classes. Empty uses all.",
    )
    batch_size: int = Field(32, ge=1, le=4096, description="Images per forward pass.")
