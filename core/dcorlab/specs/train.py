"""The `train` job."""

from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from dcorlab.base.errors import InputError
from dcorlab.specs.base import Name, Reference
from dcorlab.specs.train_presets import PRESETS
from dcorlab.specs.training import TrainingSpec

_TWO_VIEW_TASKS = ("self-supervised", "simclr", "vicreg")


class TrainSpec(TrainingSpec):
    presets: ClassVar = PRESETS
    main_fields: ClassVar = ("preset", "dataset", "model", "task", "game", "epochs", "seed")

    kind: Literal["train"] = "train"
    model: Reference = Field(
        "resnet18:random", description="The timm encoder to start from; `NAME:random` is untrained."
    )

    task: Literal["none", "classification", "self-supervised", "simclr", "vicreg"] = Field(
        "classification",
        description="What the encoder learns beside the adversarial loss. `self-supervised` makes two "
        "altered views of an image agree.",
    )
    label: Name | None = Field(None, description="The label column to classify, if there are several.")
    task_weight: float = Field(
        1.0, gt=0, le=1000, description="The weight of the task's loss, beside 1 for the adversarial loss."
    )
    augmentation: Literal["none", "light", "crop", "color", "byol", "spin"] = Field(
        "light",
        description="`light` flips and keeps at least 60% of the area, `crop` 8%. `color` keeps 30% and "
        "recolours, which suits small images; `byol` keeps 8%, recolours and blurs. `spin` turns by any "
        "angle and blends the colour channels, for images with no upright.",
    )
    invariance_weight: float = Field(
        0.0,
        ge=0,
        le=1000,
        description="Beside `classification`, the weight of making two views' embeddings agree, which steers "
        "the adversarial loss to what the `augmentation` leaves alone. The paper has none.",
    )

    game: Literal["none", "standardized", "margin", "raw", "log"] = Field(
        "margin",
        description="The adversarial loss. Small networks predict each dimension from the others, and the "
        "encoder raises their error: its square on `standardized` dimensions, the `log` of that (not the "
        "paper's), or its size up to a `margin` or without bound (`raw`). `none` turns it off.",
    )
    control: bool = Field(
        False,
        description="Also train without the adversarial loss, from the same weights, and compare.",
    )
    margin: float = Field(
        0.4, ge=0, le=100, description="For `game: margin`, the predictors' error that the encoder aims for."
    )
    hinge: Literal["sample", "element"] = Field(
        "sample", description="Whether the margin applies to each image's mean error or to each dimension's."
    )
    predictor: Literal["two-layer", "linear"] = Field(
        "two-layer", description="The form of the networks that predict each dimension from the others."
    )
    predictor_hidden: int = Field(32, ge=1, le=256, description="Hidden units of each two-layer predictor.")
    predictor_steps: int = Field(
        1, ge=1, le=64, description="The predictors' steps for each of the encoder's."
    )
    predictor_learning_rate: float | None = Field(
        None, gt=0, le=1000, description="The predictors' peak rate; by default the encoder's."
    )
    predictor_batches: Literal["same", "fresh"] = Field(
        "same",
        description="Train the predictors on the step's own embeddings, or on a new batch for each of "
        "their steps, at the cost of more forward passes.",
    )
    predict_magnitudes: bool = Field(
        False, description="Also predict each dimension's distance from its mean, to catch dependent spreads."
    )

    projection_dim: int | None = Field(
        None, ge=2, le=8192, description="The output width of a projection head; by default there is none."
    )
    projection_hidden: int = Field(512, ge=2, le=16_384, description="The width of the head's hidden layers.")
    projection_layers: int = Field(3, ge=1, le=8, description="Linear layers in the head.")
    freeze_encoder: bool = Field(False, description="Train only the classifier and the projection head.")

    temperature: float = Field(0.1, ge=0.001, le=10, description="SimCLR's temperature.")
    vicreg_invariance: float = Field(
        25.0, ge=0, le=1000, description="The weight of VICReg's invariance term."
    )
    vicreg_variance: float = Field(25.0, ge=0, le=1000, description="The weight of VICReg's variance term.")
    vicreg_covariance: float = Field(
        1.0, ge=0, le=1000, description="The weight of VICReg's covariance term."
    )

    k: int = Field(20, ge=1, le=200, description="Neighbours that vote in the kNN evaluation.")
    dependence_samples: int = Field(
        2000, ge=8, le=50_000, description="Held-out images on which mean dCor² is measured at every epoch."
    )
    reference_samples: int = Field(
        100_000, ge=4, le=2_000_000, description="The most training images that kNN and the probe learn from."
    )

    @property
    def views(self) -> int:
        return 2 if self.task in _TWO_VIEW_TASKS or self.invariance_weight else 1

    @property
    def standardizes(self) -> bool:
        return self.game in ("standardized", "log")

    @property
    def can_have_control(self) -> bool:
        return self.game != "none" and self.task not in ("none", "self-supervised")

    @property
    def control_lacks_head(self) -> bool:
        """Beside a classifier, a projection head serves only the adversarial loss."""
        return bool(self.control and self.projection_dim and self.task == "classification")

    @property
    def method(self) -> str:
        """The method in words, as a row of a table would name it."""
        task = {"none": "adversarial loss alone", "simclr": "SimCLR", "vicreg": "VICReg"}.get(
            self.task, self.task
        )
        if self.game == "none":
            return f"{task} baseline" if self.task == "classification" else task
        details = [f"margin {self.margin:g}" if self.game == "margin" else self.game]
        details += ["linear predictors"] * (self.predictor == "linear")
        details += ["magnitudes"] * self.predict_magnitudes + ["invariance"] * bool(self.invariance_weight)
        return f"{task} ({', '.join(details)})"

    @model_validator(mode="after")
    def _has_something_to_learn(self) -> Self:
        if self.game == "none" and self.task == "none":
            raise InputError("With 'task: none' and 'game: none' there is nothing to learn. Set one of them.")
        if self.game == "none" and self.task == "self-supervised":
            raise InputError("Without a 'game', 'task: self-supervised' collapses. Set 'game: standardized'.")
        if self.control and not self.can_have_control:
            raise InputError(
                "A 'control' trains without the adversarial loss, so it needs a 'game' and a 'task' of "
                "classification, simclr or vicreg. Every run is compared with its starting weights."
            )
        if self.invariance_weight and not (self.task == "classification" and self.standardizes):
            raise InputError(
                "'invariance_weight' needs 'task: classification', and the 'game' log or standardized to "
                "keep the embedding from collapsing. Otherwise set it to 0."
            )
        if self.views == 2 and self.augmentation == "none":
            cause = "invariance_weight" if self.invariance_weight else f"task: {self.task}"
            raise InputError(f"'{cause}' needs two different views. Set 'augmentation: light'.")
        if self.game == "none" and self.task == "classification" and self.projection_dim:
            raise InputError(
                "The classifier reads the backbone, so without a 'game' leave out 'projection_dim'."
            )
        if self.freeze_encoder and self.task != "classification" and not self.projection_dim:
            raise InputError("'freeze_encoder' leaves nothing to train. Classify, or set 'projection_dim'.")
        return self
