"""The tables of Zhen et al. (ECCV 2022)."""

from typing import Any

from dcorlab.reproduce.study import FACTORS, Plan, Row, SeededRun, Study, preset_run
from dcorlab.specs.presets import GPU_DAYS, GPU_HOURS

_ZHEN = "Zhen et al. (ECCV 2022)"
_RESPONSES = {"dcor_on": "responses", "dcor_weight": 1.0, "adversarial_control": True}
_FEATURES = {"dcor_on": "features", "adversarial_control": False}
_EDITS, _TUNED_EDITS = (preset_run(f"shapes4-disentangle{end}", kind="disentangle") for end in ("", "-tuned"))
_EDITS_ALONE = preset_run("shapes4-disentangle-tuned", "no-dc", "disentangle", dcor_weight=0.0)
_INFORMATION = {
    "model": ("x",),
    "ResNet-18": ("y",),
    "model, ResNet-18 removed": ("x_given_y",),
    "ResNet-18, model removed": ("y_given_x",),
}
_FACES = SeededRun(
    "ffhq",
    {
        "kind": "disentangle",
        "dataset": "ffhq",
        "image_size": 256,
        "labelled_fraction": 0.2,
        "perceptual_model": "resnet18.a1_in1k",
        "zero_shot": [
            "age: kid | teenage | adult | old person",
            "gender: male | female",
            "ethnicity: African person | white person | Asian person",
            "hair: brunette | blond | red | white | black | bald",
            "beard: beard | mustache | goatee | shaved",
            "glasses: glasses | shades | without glasses",
        ],
    },
)


def _ensembles(papers: SeededRun, ours: SeededRun) -> list[Row]:
    return [
        Row("untrained, linear probe", ours, "untrained"),
        Row("control", ours, "baseline"),
        Row("penalty on features (the paper's)", papers),
        Row("penalty on responses (our variant)", ours),
        Row("ensemble adversarial training", ours, "adversarial"),
    ]


def _against_resnet18(dataset: str, **fields: Any) -> list[Row]:
    models = {
        "untrained ResNet-18": "resnet18:random",
        "ResNet-50": "resnet50.a1_in1k",
        "ViT-B": "google/vit-base-patch16-224",
    }
    spec = {"kind": "information", "dataset": dataset, **fields}
    return [
        Row(name, SeededRun(f"{dataset}-{name.split()[0]}", spec | {"models": [model, "resnet18.a1_in1k"]}))
        for name, model in models.items()
    ]


STUDIES = {
    "robustness": Study(
        "The second model's accuracy under attacks crafted on the first",
        f"{_ZHEN}, ResNet-18 on CIFAR-10",
        {
            "clean %": ("clean_accuracy",),
            **{f"{name} %": ("transferred_accuracy", name) for name in ("FGM 0.03", "PGD 0.03")},
            "direct PGD 0.03 %": ("direct_accuracy", "PGD 0.03"),
            "dCor²": ("dcor_sq",),
        },
        {
            "control": {"clean %": 89.14, "FGM 0.03 %": 72.10, "PGD 0.03 %": 66.34},
            "penalty on features": {"clean %": 87.61, "FGM 0.03 %": 74.76, "PGD 0.03 %": 72.85},
        },
        {
            "small": Plan(
                "CIFAR-10",
                "10 CPU minutes",
                _ensembles(
                    preset_run(
                        "cifar10-robustness-tuned", "features", "robustness", **_FEATURES, dcor_weight=0.2
                    ),
                    preset_run("cifar10-robustness-tuned", kind="robustness"),
                ),
            ),
            "full": Plan(
                "CIFAR-10",
                GPU_HOURS,
                _ensembles(
                    preset_run("cifar10-robustness", kind="robustness"),
                    preset_run(
                        "cifar10-robustness", "responses", "robustness", **_RESPONSES, training_epsilon=0.03
                    ),
                ),
            ),
        },
    ),
    "disentanglement": Study(
        "Edits that a separate classifier sees, and the residual's largest dCor² with an attribute",
        f"{_ZHEN}, Table 2 of the supplement, on FFHQ",
        {f"{factor} %": ("edit_accuracy", factor) for factor in FACTORS}
        | {"dCor²": ("residual_dcor_sq",), "pixel error": ("reconstruction_l1",)},
        {"penalty": {"dCor²": 0.0329}},
        {
            "small": Plan(
                "shapes4",
                "13 CPU minutes",
                [
                    Row("untrained", _TUNED_EDITS, "untrained"),
                    Row("control", _EDITS, "baseline"),
                    Row("penalty (the paper's)", _EDITS),
                    Row("control of our variant", _TUNED_EDITS, "baseline"),
                    Row("edit loss, no penalty", _EDITS_ALONE),
                    Row("edit loss and penalty (our variant)", _TUNED_EDITS),
                ],
            ),
            "full": Plan(
                "FFHQ",
                GPU_DAYS,
                [
                    Row("untrained", _FACES, "untrained"),
                    Row("control", _FACES, "baseline"),
                    Row("penalty", _FACES),
                ],
            ),
        },
    ),
    "information": Study(
        "dCor² of a model with the labels, alone and with a pretrained ResNet-18 removed",
        f"{_ZHEN}, on ImageNet",
        _INFORMATION,
        {
            "ResNet-50": dict(zip(_INFORMATION, (0.036, 0.025, 0.027, 0.008), strict=True)),
            "ViT-B": dict(zip(_INFORMATION, (0.042, 0.025, 0.035, 0.007), strict=True)),
        },
        {
            "small": Plan("Imagenette", "5 CPU minutes", _against_resnet18("imagenette", samples=320)),
            "full": Plan(
                "ImageNet", GPU_HOURS, _against_resnet18("imagenet", preset="paper", samples=50_000)
            ),
        },
    ),
}
STUDIES["robustness-shapes"] = Study(
    STUDIES["robustness"].title + ", with ε in pixels",
    "None: the paper has no such table",
    STUDIES["robustness"].columns,
    {},
    {
        "small": Plan(
            "shapes4",
            "3 CPU minutes",
            _ensembles(
                preset_run("shapes4-robustness-tuned", "features", "robustness", **_FEATURES),
                preset_run("shapes4-robustness-tuned", kind="robustness"),
            ),
        )
    },
)
