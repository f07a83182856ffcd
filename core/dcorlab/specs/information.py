"""The `information` job."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from dcorlab.base.errors import InputError
from dcorlab.specs.analysis import MAX_MODELS, MODELS_HELP, AnalysisSpec, Pooling
from dcorlab.specs.base import PresetSpec, Reference, Spec
from dcorlab.specs.extract import extraction_parts
from dcorlab.specs.targets import LabelName, Semi, TargetsName

DETAILED_MODELS = 16  # the most that are measured against one another


class InformationSpec(AnalysisSpec, PresetSpec):
    main_fields = ("dataset", "models", "targets", "samples", "preset")
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {
            "pooling": "flatten_maps",
            "targets": "bert",
            "semi": True,
            "statistic_batch_size": 128,
            "samples": None,
        }
    }

    kind: Literal["information"] = "information"
    models: list[Reference] = Field(
        min_length=2,
        max_length=MAX_MODELS,
        description=f"The two models to set against each other, and any more to rank: {MODELS_HELP}",
    )
    label: LabelName = None
    targets: TargetsName = "minilm"
    pooling: Literal["auto", "mean", "max", "last", "flatten", "flatten_maps"] = Field(
        "auto",
        description="How the last feature map becomes a vector. `auto` is the model's own embedding; "
        "`flatten_maps` is the class token where there is one, and otherwise the flattened map.",
    )
    semi: Semi = False
    statistic_batch_size: int | None = Field(
        None,
        ge=8,
        le=8192,
        description="Average the statistics over shuffled batches of this size, as the paper does. "
        "Empty uses the whole sample at once.",
    )
    other_poolings: list[Pooling] = Field(
        ["auto", "mean", "max", "flatten"], max_length=5, description="Poolings to check the ranking under."
    )
    other_targets: list[Reference] = Field(
        ["minilm", "onehot"], max_length=8, description="Targets to check the ranking under."
    )
    check_samples: int = Field(
        512, ge=8, le=10_000, description="The checks of the ranking use at most this many of the samples."
    )
    probe_samples: int = Field(
        5000, ge=100, le=50_000, description="The held-out probes use at most this many of the samples."
    )

    def parts(self) -> list[Spec]:
        # Flattened maps are not stored, and the job's own pass for other poolings may cover every sample.
        checks = self.other_poolings and len(self.models) <= DETAILED_MODELS
        covered = checks and self.samples is not None and self.samples <= self.check_samples
        return [] if covered or self.pooling.startswith("flatten") else extraction_parts(self)

    @model_validator(mode="after")
    def _check_batches(self) -> Self:
        if self.statistic_batch_size and len(self.models) > DETAILED_MODELS:
            raise InputError(
                f"'statistic_batch_size' takes at most {DETAILED_MODELS} models. Leave it empty."
            )
        return self
