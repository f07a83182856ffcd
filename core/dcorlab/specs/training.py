"""Fields that every training kind shares."""

from typing import Literal, Self

from pydantic import Field, model_validator

from dcorlab.base.errors import InputError
from dcorlab.specs.base import Name, PresetSpec, Reference

# Fields that do not change what a run computes, so a resumed run may set them anew.
FREE_TO_CHANGE = ("name", "tags", "device", "processes", "loader_workers", "checkpoint_seconds", "compile")


class TrainingSpec(PresetSpec):
    dataset: Reference = Field(description="The images to train on; their held-out part is for evaluation.")
    samples: int | None = Field(
        None, ge=4, le=100_000_000, description="Train on a class-balanced sample of this many images."
    )
    groups: Name | None = Field(
        None,
        description="The column that says which images belong together, such as crops of one photo. A group "
        "stays on one side of the split, and intervals count it once.",
    )
    validation_fraction: float | None = Field(
        None,
        gt=0,
        le=0.5,
        description="For tuning: set this share of the training images aside and evaluate on it, so that "
        "the held-out images stay unseen. It is the same share for every seed.",
    )
    image_size: int | None = Field(
        None, ge=8, le=1024, description="The side of the input in pixels; by default the model's own."
    )
    epochs: int = Field(20, ge=1, le=10_000, description="Passes over the training images.")
    batch_size: int = Field(128, ge=4, le=65_536, description="Images in a step, over all processes.")
    optimizer: Literal["sgd", "lars", "adamw"] = Field("adamw", description="The optimizer of every network.")
    learning_rate: float = Field(
        1e-3, gt=0, le=1000, description="The peak rate, used as given: it is not scaled by the batch size."
    )
    momentum: float = Field(
        0.9, ge=0, lt=1, description="The momentum of SGD and LARS, or AdamW's first beta."
    )
    weight_decay: float = Field(2e-5, ge=0, le=10, description="Weight decay; LARS spares biases and norms.")
    schedule: Literal["cosine", "constant"] = Field("cosine", description="The rate after the warm-up.")
    warmup_epochs: float = Field(
        1.0, ge=0, le=10_000, description="Epochs of linear warm-up; at most half of the run is used for it."
    )
    precision: Literal["auto", "float32"] = Field(
        "auto", description="`auto` is bfloat16 on a GPU that has it, and float32 elsewhere."
    )
    compile: bool = Field(
        False,
        description="Run the networks through `torch.compile`, which takes a while before the first step.",
    )
    processes: int = Field(1, ge=1, le=64, description="Processes that share each batch, one for each GPU.")
    loader_workers: int | None = Field(
        None, ge=0, le=64, description="Processes that decode images; by default the spare cores with a GPU."
    )
    checkpoint_seconds: float = Field(
        10.0,
        ge=0,
        le=86_400,
        description="Seconds between checkpoints, or more if saving would take over 2% of the time. "
        "0 saves at every point of the curves.",
    )

    @model_validator(mode="after")
    def _groups_are_no_label(self) -> Self:
        learned = [getattr(self, "label", None) or "", *(getattr(self, "attributes", None) or ())]
        if self.groups and self.groups.lower() in map(str.lower, learned):
            raise InputError(
                f"{self.groups!r} cannot be both learned and the 'groups': no held-out group is trained on."
            )
        return self

    @model_validator(mode="after")
    def _batch_divides_among_processes(self) -> Self:
        if self.batch_size % self.processes:
            raise InputError(
                f"'batch_size' ({self.batch_size}) must divide among {self.processes} processes."
            )
        return self
