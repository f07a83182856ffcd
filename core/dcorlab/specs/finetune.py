"""The `finetune` job."""

from typing import ClassVar, Literal

from pydantic import Field

from dcorlab.specs.base import Reference
from dcorlab.specs.presets import GPU_HOURS, Preset
from dcorlab.specs.targets import LabelName, Semi, TargetsName
from dcorlab.specs.training import TrainingSpec

_PRESETS = {
    "paper": Preset(
        {
            "targets": "bert",
            "semi": True,
            "optimizer": "sgd",
            "learning_rate": 1e-5,
            "schedule": "constant",
            "warmup_epochs": 0,
            "epochs": 15,
        },
        "The paper's schedule and label vectors, for your own pictures and two models.",
        GPU_HOURS,
        needs_gpu=True,
        needs_own_data=True,
    ),
    "shapes4-finetune": Preset(
        {
            "dataset": "shapes4",
            "models": ["resnet18.a1_in1k", "resnet18.a1_in1k"],
            "samples": 768,
            "evaluation_samples": 384,
            "image_size": 64,
            "epochs": 4,
            "learning_rate": 3e-4,
            "images": 6,
        },
        "A ResNet-18 learns what a frozen copy of itself misses about the built-in drawings.",
        "about 3 minutes",
    ),
}


class FinetuneSpec(TrainingSpec):
    main_fields = ("preset", "dataset", "models", "alpha", "epochs", "learning_rate")
    presets: ClassVar = _PRESETS

    kind: Literal["finetune"] = "finetune"
    models: list[Reference] = Field(
        min_length=2,
        max_length=2,
        description="The model to train, then the one that stays frozen: timm names, Hugging Face ids, "
        "ids of training jobs or uploaded weights.",
    )
    alpha: float = Field(
        1.0,
        gt=0,
        le=1000,
        description="How much to reward what the frozen model lacks. The loss is cross-entropy minus "
        "this times the trained model's partial dCor² with the labels, with the frozen model removed.",
    )
    label: LabelName = None
    targets: TargetsName = "minilm"
    semi: Semi = False
    augmentation: Literal["none", "light", "crop"] = Field(
        "none", description="Crops and flips for the trained model. The frozen one sees the plain image."
    )
    evaluation_samples: int | None = Field(
        2000, ge=8, le=1_000_000, description="Evaluate on at most this many held-out images. Empty uses all."
    )
    images: int = Field(8, ge=0, le=64, description="Held-out images to draw maps of, before and after.")

    epochs: int = Field(5, ge=1, le=10_000, description="Passes over the training images.")
    batch_size: int = Field(64, ge=4, le=65_536, description="Images in a step, over all processes.")
    learning_rate: float = Field(1e-4, gt=0, le=1000, description="The peak learning rate.")
