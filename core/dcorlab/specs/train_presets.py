"""Named settings of `train`: the paper's set-ups, and counterparts on the built-in images."""

from typing import Any

from dcorlab.specs.presets import GPU_DAYS, GPU_HOURS, Preset

_Settings = dict[str, Any]

_PURE_GAME: _Settings = {"task": "none", "game": "standardized", "augmentation": "none"}
_SELF_SUPERVISED: _Settings = {"task": "self-supervised", "game": "standardized", "augmentation": "light"}
_SIMCLR: _Settings = {"task": "simclr", "game": "none", "task_weight": 1.0, "augmentation": "light"}
_VICREG: _Settings = {**_SIMCLR, "task": "vicreg"}
_BASELINE: _Settings = {"game": "none", "task_weight": 1.0}


def _paper() -> dict[str, _Settings]:
    """Appendices C and D. Where the paper scales a base rate by batch_size / 256, the product is given."""
    shared = {
        "model": "resnet18:random",
        "optimizer": "sgd",
        "batch_size": 256,
        "warmup_epochs": 10,
        "predictor_batches": "fresh",
        "dependence_samples": 10_000,
    }
    tiny = {
        **shared,
        **_PURE_GAME,
        "dataset": "tiny-imagenet",
        "image_size": 64,
        "epochs": 100,
        "learning_rate": 0.8,
        "weight_decay": 0,
        "schedule": "constant",
        "warmup_epochs": 0,
        "predictor_steps": 2,
    }
    imagenet = {
        **shared,
        "dataset": "imagenet",
        "image_size": 224,
        "augmentation": "byol",
        "batch_size": 1024,
        "projection_dim": 512,
        "projection_hidden": 4096,
        "predictor_steps": 4,
    }
    clevr = {
        **shared,
        "dataset": "clevr4",
        "image_size": 224,
        "label": "shape",
        "epochs": 200,
        "learning_rate": 0.1,
        "predictor_learning_rate": 0.3,
        "task_weight": 0.2,
    }
    return {
        "tiny-imagenet-convergence": {**tiny, "predictor_learning_rate": 3.2},
        "tiny-imagenet-convergence-linear": {**tiny, "predictor": "linear", "predictor_learning_rate": 0.04},
        "imagenet-convergence": {
            **_PURE_GAME,
            **imagenet,
            "epochs": 50,
            "learning_rate": 3.2,
            "predictor_learning_rate": 16,
            "weight_decay": 0,
        },
        "imagenet-self-supervised": {
            **_SELF_SUPERVISED,
            **imagenet,
            "model": "resnet50:random",
            "epochs": 100,
            "optimizer": "lars",
            "learning_rate": 1.5 * 4,
            "predictor_learning_rate": 6 * 4,
            "weight_decay": 1e-4,
            "task_weight": 0.2,
        },
        # To evaluate a self-supervised job, give its id as the model.
        "imagenet-linear-evaluation": {
            **shared,
            **_BASELINE,
            "dataset": "imagenet",
            "model": "resnet50.a1_in1k",
            "freeze_encoder": True,
            "augmentation": "crop",
            "epochs": 100,
            "learning_rate": 1.5,
            "weight_decay": 1e-6,
            "warmup_epochs": 0,
        },
        "clevr4-baseline": {**clevr, **_BASELINE},
        "clevr4-adversarial": clevr,
        "clevr4-standardized": {**clevr, "game": "standardized", "predictor_steps": 2},
        "clevr4-raw": {**clevr, "game": "raw"},
        "clevr4-self-supervised": {**clevr, **_SELF_SUPERVISED, "learning_rate": 0.8},
        "clevr4-simclr": {
            **clevr,
            **_SIMCLR,
            "learning_rate": 0.025,
            "projection_dim": 128,
            "projection_layers": 2,
        },
        "clevr4-vicreg": {**clevr, **_VICREG, "batch_size": 512, "learning_rate": 0.01 * 2},
    }


def _small() -> dict[str, _Settings]:
    """Minutes on a CPU."""
    shared = {"dataset": "shapes4", "model": "convnet4:random", "augmentation": "none", "warmup_epochs": 0.5}
    classifier = {**shared, "epochs": 12, "learning_rate": 0.01, "task_weight": 0.4, "hinge": "element"}
    convergence = {
        **shared,
        **_PURE_GAME,
        "epochs": 30,
        "batch_size": 256,
        "optimizer": "sgd",
        "learning_rate": 0.4,
        "warmup_epochs": 1.5,
        "predictor_learning_rate": 1.0,
        "predictor_steps": 8,
        "projection_dim": 16,
        "projection_hidden": 128,
    }
    views = {**shared, "epochs": 10, "learning_rate": 0.005}
    return {
        "shapes4-baseline": {**classifier, **_BASELINE},
        "shapes4-adversarial": classifier,
        "shapes4-standardized": {**classifier, "game": "standardized", "predictor_steps": 2},
        "shapes4-raw": {**classifier, "game": "raw"},
        "shapes4-convergence": convergence,
        "shapes4-convergence-linear": {**convergence, "predictor": "linear", "predictor_learning_rate": 0.5},
        "shapes4-self-supervised": {
            **views,
            **_SELF_SUPERVISED,
            "task_weight": 0.2,
            "predictor_steps": 2,
            "predictor_learning_rate": 0.01,
        },
        "shapes4-simclr": {
            **views,
            **_SIMCLR,
            "projection_dim": 32,
            "projection_hidden": 128,
            "projection_layers": 2,
        },
        "shapes4-vicreg": {**views, **_VICREG},
    }


def _tuned(small: dict[str, _Settings]) -> dict[str, _Settings]:
    """Minutes on a CPU, with the adversarial loss `log` on a head. The baselines take the same steps."""
    cifar = {
        "dataset": "cifar10",
        "model": "convnet4:random",
        "augmentation": "color",
        "epochs": 4,
        "learning_rate": 0.01,
        "warmup_epochs": 0.25,
        "projection_hidden": 256,
        "projection_layers": 2,
    }
    game = {"game": "log", "predictor_steps": 2, "predictor_learning_rate": 0.02}
    return {
        "cifar10-self-supervised-tuned": {
            **_SELF_SUPERVISED,
            **cifar,
            **game,
            "projection_dim": 64,
            "task_weight": 2.5,
        },
        "cifar10-vicreg-tuned": {**_VICREG, **cifar, "projection_dim": 256},
        "cifar10-simclr-tuned": {**_SIMCLR, **cifar, "projection_dim": 64, "temperature": 0.2},
        "shapes4-adversarial-tuned": {
            **small["shapes4-adversarial"],
            **game,
            "augmentation": "spin",
            "batch_size": 64,
            "learning_rate": 0.02,
            "projection_dim": 32,
            "projection_hidden": 128,
            "projection_layers": 2,
            "task_weight": 2.0,
            "invariance_weight": 10.0,
            "control": True,
        },
    }


def _large(paper: dict[str, _Settings]) -> dict[str, _Settings]:
    """For a GPU: the paper's networks and rates at 96 px, with the predictors on the step's own batch."""
    large = {"dataset": "shapes4-large", "image_size": 96, "warmup_epochs": 5, "predictor_batches": "same"}
    presets = {
        name.replace("clevr4", "shapes4-large").replace("tiny-imagenet", "shapes4-large"): {**preset, **large}
        for name, preset in paper.items()
        if name.startswith(("clevr4", "tiny-imagenet"))
    }
    presets["shapes4-large-self-supervised"]["predictor_learning_rate"] = 3.2
    for name in "shapes4-large-convergence", "shapes4-large-convergence-linear":
        presets[name]["schedule"] = "cosine"
    return presets


# What a preset does, by what follows the data in its name.
_METHODS = {
    "baseline": "A classifier of shape, without the adversarial loss",
    "adversarial": "A classifier of shape, with the paper's adversarial loss",
    "standardized": "A classifier of shape, with the adversarial loss on standardized dimensions",
    "raw": "A classifier of shape, with an unbounded adversarial loss that makes the embedding grow",
    "convergence": "The adversarial loss alone, to see how independent the dimensions can get",
    "convergence-linear": "The adversarial loss alone, with linear predictors that miss curved dependence",
    "self-supervised": "No labels: two views must agree, and the adversarial loss prevents collapse",
    "simclr": "No labels: SimCLR, as a baseline",
    "vicreg": "No labels: VICReg, as a baseline",
    "linear-evaluation": "A linear classifier on the frozen encoder that `model` names",
    "adversarial-tuned": "A classifier of shape that learns texture and count too, beside a control",
}
# By the start of a preset's name: its data, and how long it takes.
_DATA = {
    "shapes4-large": ("the built-in drawings at 96 px", GPU_HOURS),
    "shapes4": ("the built-in drawings", "about a minute"),
    "cifar10": ("CIFAR-10, which is downloaded", "about 2 minutes"),
    "clevr4": ("your copy of Clevr-4", GPU_HOURS),
    "tiny-imagenet": ("your copy of TinyImageNet", GPU_HOURS),
    "imagenet": ("your copy of ImageNet", GPU_DAYS),
}


def _described(name: str, settings: _Settings) -> Preset:
    start = next(start for start in _DATA if name.startswith(start))
    (data, time), method = _DATA[start], name.removeprefix(f"{start}-")
    return Preset(
        settings,
        f"{_METHODS.get(method) or _METHODS[method.removesuffix('-tuned')]}. On {data}.",
        "about 3 minutes" if settings.get("control") else time,
        needs_gpu=time in (GPU_HOURS, GPU_DAYS),
        needs_own_data=data.startswith("your copy"),
    )


PRESETS = {
    name: _described(name, settings)
    for name, settings in {**_small(), **_tuned(_small()), **_large(_paper()), **_paper()}.items()
}
