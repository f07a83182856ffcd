"""The tables of De Plaen et al., on adversarial dependence minimization."""

from collections.abc import Mapping

from dcorlab.reproduce.study import FACTORS, Plan, Row, SeededRun, Study, preset_run
from dcorlab.specs.presets import GPU_DAYS, GPU_HOURS

_PAPER = "De Plaen et al., in an earlier manuscript of Adversarial Dependence Minimization"
_KNN = {f"{factor} %": ("knn", factor) for factor in FACTORS}
BACKBONE_DCOR = {"mean dCor²": ("backbone_mean_dcor_sq",)}


def _plan(data: str, cost: str, runs: Mapping[str, SeededRun | str]) -> Plan:
    """A row for each run or preset, under one for the untrained network of the last."""
    rows = [Row(name, preset_run(run) if isinstance(run, str) else run) for name, run in runs.items()]
    return Plan(data, cost, [Row("untrained", rows[-1].run, "untrained"), *rows])


def _predictors(stem: str) -> dict[str, str]:
    return {"linear predictors": f"{stem}-convergence-linear", "two-layer predictors": f"{stem}-convergence"}


def _losses(stem: str) -> dict[str, str]:
    return {"standardized": f"{stem}-standardized", "raw": f"{stem}-raw", "margin": f"{stem}-adversarial"}


def _on_clevr(*values: float) -> dict[str, float]:
    return dict(zip([*_KNN, *BACKBONE_DCOR], values, strict=False))


_CIFAR_VIEWS = _plan(
    "CIFAR-10",
    "9 CPU minutes",
    {
        "SimCLR": "cifar10-simclr-tuned",
        "VICReg": "cifar10-vicreg-tuned",
        "adversarial (the paper's)": preset_run(
            "cifar10-self-supervised-tuned", "standardized", game="standardized", task_weight=1.0
        ),
        "adversarial, −log (our variant)": "cifar10-self-supervised-tuned",
    },
)
_LINEAR = preset_run("imagenet-linear-evaluation")
_SHAPES_CLASSIFIER = preset_run("shapes4-adversarial-tuned")

STUDIES = {
    "classifier": Study(
        "kNN accuracy of a classifier of shape, with and without the adversarial loss",
        f"{_PAPER}, Table 1, on Clevr-4",
        _KNN | BACKBONE_DCOR,
        {
            "baseline": _on_clevr(100, 25.0, 16.4, 36.1, 0.409),
            "adversarial": _on_clevr(100, 83.7, 100, 39.6, 0.067),
        },
        {
            "small": Plan(
                "shapes4",
                "4 CPU minutes",
                [
                    Row("untrained", _SHAPES_CLASSIFIER, "untrained"),
                    Row("baseline", preset_run("shapes4-baseline")),
                    Row("adversarial (the paper's)", preset_run("shapes4-adversarial")),
                    Row("baseline on our variant's views", _SHAPES_CLASSIFIER, "control"),
                    Row("adversarial, −log with invariance (our variant)", _SHAPES_CLASSIFIER),
                ],
            ),
            "full": _plan(
                "Clevr-4", GPU_HOURS, {"baseline": "clevr4-baseline", "adversarial": "clevr4-adversarial"}
            ),
        },
    ),
    "convergence": Study(
        "Dependence that the adversarial loss alone leaves",
        f"{_PAPER}, Figure 3, on TinyImageNet",
        {
            "error": ("reconstruction_error",),
            "mean |Pearson|": ("mean_abs_pearson",),
            "mean dCor²": ("mean_dcor_sq",),
        },
        {
            "linear predictors": {"mean |Pearson|": 0.0107, "mean dCor²": 0.00291},
            "two-layer predictors": {"mean |Pearson|": 0.0088, "mean dCor²": 0.00057},
        },
        {
            "small": _plan("shapes4", "3 CPU minutes", _predictors("shapes4")),
            "full": _plan("TinyImageNet", GPU_HOURS, _predictors("tiny-imagenet")),
        },
    ),
    "losses": Study(
        "kNN accuracy of a classifier under each adversarial loss",
        f"{_PAPER}, Table 4, on Clevr-4",
        _KNN | BACKBONE_DCOR | {"norm": ("embedding_norm",)},
        {"margin": _on_clevr(100, 83.7, 100, 39.6, 0.067) | {"norm": 56.1}, "raw": {"norm": 584.4}},
        {
            "small": _plan("shapes4", "2 CPU minutes", _losses("shapes4")),
            "full": _plan("Clevr-4", GPU_HOURS, _losses("clevr4")),
        },
    ),
    "self-supervised": Study(
        "kNN accuracy of self-supervised methods",
        f"{_PAPER}, Table 2, on Clevr-4",
        {"CIFAR-10 %": ("knn", "class"), "dead dimensions": ("dead_dimensions",)} | _KNN,
        {
            "SimCLR": _on_clevr(58.8, 50.3, 91.6, 28.4),
            "VICReg": _on_clevr(93.1, 89.2, 99.5, 27.5),
            "adversarial": _on_clevr(93.8, 88.5, 100, 30.6),
        },
        {
            "small": _CIFAR_VIEWS,
            "full": _plan(
                "Clevr-4",
                GPU_HOURS,
                {
                    "SimCLR": "clevr4-simclr",
                    "VICReg": "clevr4-vicreg",
                    "adversarial": "clevr4-self-supervised",
                },
            ),
        },
    ),
    "linear-evaluation": Study(
        "Linear evaluation of self-supervised methods",
        f"{_PAPER}, Table 3, on ImageNet",
        {"linear probe %": ("linear_probe", "class"), "trained classifier %": ("accuracy",)},
        {
            name: {"trained classifier %": value}
            for name, value in (("SimCLR", 69.3), ("VICReg", 73.2), ("adversarial", 60.6))
        },
        {
            "small": _CIFAR_VIEWS,
            "full": Plan(
                "ImageNet",
                GPU_DAYS,
                [
                    Row("untrained", preset_run("imagenet-self-supervised"), "untrained"),
                    Row(
                        "adversarial",
                        SeededRun(_LINEAR.name, _LINEAR.spec, preset_run("imagenet-self-supervised")),
                    ),
                ],
            ),
        },
    ),
}
