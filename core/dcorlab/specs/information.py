"""The `information` job."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from dcorlab.specs.analysis import MAX_MODELS, MODELS_HELP, AnalysisSpec
from dcorlab.specs.base import PresetSpec, Reference
from dcorlab.specs.targets import LabelName, Semi, TargetsName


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
        min_length=2, max_length=MAX_MODELS, description=f"X, Y and any more to rank: {MODELS_HELP}"
    )
    label: LabelName = None
    targets: TargetsName = "minilm"
    pooling: Literal["auto", "mean", "max", "flatten", "flatten_maps"] = Field(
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
    other_poolings: list[Literal["auto", "mean", "max", "flatten"]] = Field(
        ["auto", "mean", "max", "flatten"], max_length=4, description="Poolings to check the ranking under."
    )
    other_targets: list[Reference] = Field(
        ["minilm", "onehot"], max_length=8, description="Targets to check the ranking under."
    )
    check_samples: int = Field(
        512, ge=8, le=10_000, description="The checks of the ranking use at most this many of the samples."
    )
