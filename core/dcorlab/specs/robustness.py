"""The `robustness` job."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from dcorlab.base.errors import InputError
from dcorlab.specs.base import Name, Reference
from dcorlab.specs.presets import GPU_HOURS, Preset
from dcorlab.specs.training import TrainingSpec

_PAPER_ATTACKS = {
    "epsilons": [0.03, 0.05, 0.1],
    "epsilon_units": "normalized",
    "clip": False,
    "pgd_steps": 40,
    "pgd_step_size": 0.01,
}
_SMALL_NETWORK = {
    "model": "convnet4:random",
    "optimizer": "adamw",
    "learning_rate": 5e-3,
    "warmup_epochs": 0.5,
}

_ON_SHAPES = {
    **_SMALL_NETWORK,
    "dataset": "shapes4",
    "label": "shape",
    "epochs": 8,
    "batch_size": 64,
    "dcor_weight": 1.0,
    "epsilons": [0.01, 0.03, 0.06],
    "pgd_steps": 20,
    "attack_samples": 500,
}
_ON_CIFAR = {**_PAPER_ATTACKS, **_SMALL_NETWORK, "dataset": "cifar10", "epochs": 5, "dcor_weight": 0.2}
_RESPONSES = {"dcor_on": "responses", "adversarial_control": True, "epsilons": [0.03]}

_PRESETS = {
    "shapes4-robustness": Preset(
        _ON_SHAPES,
        "Two small classifiers with the paper's penalty on their features, on the built-in drawings.",
        "about 2 minutes",
    ),
    "cifar10-robustness": Preset(
        {**_PAPER_ATTACKS, "dataset": "cifar10", "epochs": 200, "warmup_epochs": 0, "attack_samples": 10_000},
        "The paper's experiment: two ResNet-18s on CIFAR-10, which is downloaded.",
        GPU_HOURS,
        needs_gpu=True,
    ),
    "cifar10-robustness-small": Preset(
        _ON_CIFAR, "The paper's penalty with two small classifiers, on CIFAR-10.", "about 5 minutes"
    ),
    "shapes4-robustness-tuned": Preset(
        {**_ON_SHAPES, **_RESPONSES, "epochs": 6},
        "A penalty on how two classifiers respond to an attack, which stops most of its transfer. On the "
        "built-in drawings.",
        "about 2 minutes",
    ),
    "cifar10-robustness-tuned": Preset(
        {**_ON_CIFAR, **_RESPONSES, "epochs": 3, "batch_size": 64, "warmup_epochs": 0.2},
        "A penalty on how two small classifiers respond to an attack, on CIFAR-10.",
        "about 6 minutes",
    ),
}


class RobustnessSpec(TrainingSpec):
    """Train classifiers with independent features, and see how far attacks on the first carry over."""

    main_fields: ClassVar = ("preset", "dataset", "label", "model", "models", "dcor_weight", "epochs")
    presets: ClassVar = _PRESETS

    kind: Literal["robustness"] = "robustness"
    label: Name | None = Field(None, description="The label column to classify, if there are several.")
    model: Reference = Field(
        "resnet18_cifar:random", description="The network to train; `NAME:random` starts it untrained."
    )
    ensemble_size: int = Field(2, ge=2, le=8, description="How many copies of `model` to train.")
    models: list[Reference] | None = Field(
        None,
        min_length=2,
        max_length=8,
        description="Existing models to evaluate in place of training any; attacks are crafted on the first.",
    )
    dcor_weight: float = Field(
        0.05, ge=0, le=1000, description="The weight of the dependence penalty, beside the cross-entropy."
    )
    dcor_on: Literal["features", "responses"] = Field(
        "features",
        description="What the penalty makes independent: the models' `features`, as in the paper, or their "
        "`responses`, the change in their logits under a one-step attack (FGM) on the first model.",
    )
    adversarial_control: bool = Field(
        False,
        description="Also train each later model on images that attack the first, in place of the penalty "
        "(ensemble adversarial training), as a second control.",
    )
    training_epsilon: float | None = Field(
        None,
        gt=0,
        le=10,
        description="The strength of the attack in training; by default the largest of `epsilons`.",
    )
    augmentation: Literal["none", "light", "crop"] = Field(
        "none", description="Augmentation of the training images; the paper uses none."
    )

    optimizer: Literal["sgd", "lars", "adamw", "bsg"] = Field(  # type: ignore[assignment]
        "sgd",
        description="With `bsg`, block stochastic gradient, every model steps on every batch, and "
        "`momentum`, `schedule`, `warmup_epochs` and `precision` do not apply.",
    )
    learning_rate: float = Field(0.1, gt=0, le=1000, description="The peak rate, or η for `bsg`.")
    weight_decay: float = Field(5e-4, ge=0, le=10, description="Weight decay.")
    bsg_step: Literal["fixed", "decaying"] = Field(
        "fixed", description="The step of `bsg`: η/√T throughout a run of T steps, or η/√t at step t."
    )
    bsg_penalty: float = Field(
        1.0, ge=0, le=1000, description="For `bsg`, the weight of the bound on the features' own spread."
    )

    epsilons: list[Annotated[float, Field(gt=0, le=10)]] = Field(
        [0.005, 0.01, 0.03],
        min_length=1,
        max_length=10,
        description="The attacks' strengths ε: the most that any pixel may change.",
    )
    epsilon_units: Literal["pixel", "normalized"] = Field(
        "pixel",
        description="`pixel`: ε is on images in 0 to 1, where 8/255 is 0.031. `normalized`: it is on the "
        "first model's normalised inputs, as in the paper, and so typically a quarter as strong.",
    )
    clip: bool = Field(True, description="Keep attacked images within 0 to 1; the paper does not.")
    pgd_steps: int = Field(
        40, ge=1, le=1000, description="Steps of the many-step attack (PGD), after its random start."
    )
    pgd_step_size: float | None = Field(
        None, gt=0, le=10, description="PGD's step, in the units of ε; by default 2.5 ε / `pgd_steps`."
    )
    attack_samples: int = Field(1000, ge=5, le=100_000, description="Held-out images to attack, at most.")
    evaluation_samples: int = Field(
        10_000, ge=5, le=100_000, description="Held-out images for clean accuracy and dCor², at most."
    )

    @model_validator(mode="after")
    def _check_epsilons(self) -> Self:
        if self.epsilon_units == "pixel" and (largest := max(*self.epsilons, self.training_epsilon or 0)) > 1:
            field = "epsilons" if largest in self.epsilons else "training_epsilon"
            raise InputError(
                f"{field!r} holds {largest:g}, but pixels run from 0 to 1. "
                f"For {largest:g}/255, write {largest / 255:.4f}."
            )
        return self

    @model_validator(mode="after")
    def _block_steps_are_the_papers(self) -> Self:
        if self.optimizer == "bsg" and (self.dcor_on == "responses" or self.adversarial_control):
            raise InputError(
                "'optimizer: bsg' works on features only. Set 'dcor_on: features' and "
                "'adversarial_control: false', or choose another optimizer."
            )
        return self

    def model_names(self) -> list[str]:
        return self.models or [self.model]
