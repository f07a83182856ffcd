"""The table of job kinds. A new kind is a spec, a runner in `dcorlab.jobs` and one row here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.specs.base import Spec
from dcorlab.specs.compare import CompareSpec
from dcorlab.specs.components import ComponentsSpec
from dcorlab.specs.dependence import DependenceSpec
from dcorlab.specs.diff import DiffSpec
from dcorlab.specs.disentangle import DisentangleSpec
from dcorlab.specs.extract import ExtractSpec
from dcorlab.specs.finetune import FinetuneSpec
from dcorlab.specs.gradcam import GradcamSpec
from dcorlab.specs.information import InformationSpec
from dcorlab.specs.neighbors import NeighborsSpec
from dcorlab.specs.robustness import RobustnessSpec
from dcorlab.specs.train import TrainSpec


@dataclass(frozen=True)
class Kind:
    spec: type[Spec]
    runner: str  # "module:function", so that reading this table imports no torch
    question: str
    description: str
    example: Mapping[str, Any]
    trains: bool = False

    @property
    def name(self) -> str:
        return self.spec.model_fields["kind"].default


_PAIR = {"dataset": "shapes4", "models": ["resnet18.a1_in1k", "resnet50.a1_in1k"], "samples": 256}

KINDS = {
    kind.name: kind
    for kind in (
        Kind(
            CompareSpec,
            "dcorlab.jobs.kinds.compare:run",
            "How alike are these models?",
            "Every layer of one model against every layer of another, with an interval on each cell.",
            _PAIR,
        ),
        Kind(
            DiffSpec,
            "dcorlab.jobs.kinds.diff:run",
            "What changed, and can I ship it?",
            "A model against its replacement: where it differs, for which samples, and whether the old "
            "search index can stay.",
            _PAIR,
        ),
        Kind(
            InformationSpec,
            "dcorlab.jobs.kinds.information:run",
            "What does one model know that the other does not?",
            "How much of the labels each model carries, alone and with the other taken out.",
            _PAIR,
        ),
        Kind(
            GradcamSpec,
            "dcorlab.jobs.kinds.gradcam:run",
            "Where does each model look?",
            "Grad-CAM maps of each model's dependence on the label, and of what is left given the other.",
            _PAIR,
        ),
        Kind(
            NeighborsSpec,
            "dcorlab.jobs.kinds.neighbors:run",
            "Which samples does a model find similar?",
            "kNN accuracy on every label column, and a gallery of each model's neighbours to explore.",
            _PAIR,
        ),
        Kind(
            DependenceSpec,
            "dcorlab.jobs.kinds.dependence:run",
            "How redundant is this embedding?",
            "How well each dimension follows from the others, linearly and beyond, and how many are in use.",
            {"dataset": "shapes4", "models": ["resnet18.a1_in1k"], "samples": 512},
        ),
        Kind(
            ComponentsSpec,
            "dcorlab.jobs.kinds.components:run",
            "What are the independent factors in this embedding?",
            "Components like those of PCA, but as independent as possible, with the samples at their ends.",
            {"dataset": "shapes4", "models": ["resnet18.a1_in1k"], "samples": 1000, "n_components": 8},
        ),
        Kind(
            TrainSpec,
            "dcorlab.jobs.kinds.train:run",
            "Can I train the redundancy away?",
            "Train an encoder against networks that predict each of its dimensions from the rest.",
            {"preset": "shapes4-adversarial-tuned"},
            trains=True,
        ),
        Kind(
            FinetuneSpec,
            "dcorlab.jobs.kinds.finetune:run",
            "Can one model learn what the other misses?",
            "Fine-tune one model on partial distance correlation, given a frozen other, beside a control.",
            {"preset": "shapes4-finetune"},
            trains=True,
        ),
        Kind(
            RobustnessSpec,
            "dcorlab.jobs.kinds.robustness:run",
            "Do independent models resist transferred attacks?",
            "Train classifiers to share less, then craft attacks on the first and score them on the others.",
            {"preset": "shapes4-robustness-tuned"},
            trains=True,
        ),
        Kind(
            DisentangleSpec,
            "dcorlab.jobs.kinds.disentangle:run",
            "Can I edit one attribute and keep the rest?",
            "From a few labels, learn attribute codes and a residual that does not depend on them.",
            {"preset": "shapes4-disentangle-tuned"},
            trains=True,
        ),
        Kind(
            ExtractSpec,
            "dcorlab.jobs.kinds.extract:run",
            "What are these models' features?",
            "A part of a job with many models, which the service gives to a free worker.",
            {"job": {"kind": "compare", **_PAIR}, "only": [0]},
        ),
    )
}
OFFERED = {name: kind for name, kind in KINDS.items() if not kind.spec.internal}  # what users are shown


def find_kind(given: Any) -> Kind:
    """The kind that a spec, as the user wrote it, asks for."""
    if not isinstance(given, Mapping):
        raise InputError("A spec is a mapping of fields to values, such as {kind: compare, ...}.")
    name = given.get("kind")
    if not isinstance(name, str):
        raise InputError(f"The spec needs a 'kind': one of {', '.join(OFFERED)}.")
    if name not in KINDS:
        raise InputError(f"Unknown kind {name!r}.{did_you_mean(name, OFFERED)}")
    return KINDS[name]


def parse_spec(given: Any) -> Spec:
    """Validate a spec and fill in its preset and defaults. Raises `ValueError` naming the field."""
    return find_kind(given).spec.model_validate(given)
