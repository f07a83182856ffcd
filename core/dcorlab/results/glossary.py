"""The product's terms, each explained once. Pages, tooltips, captions and the manual all read this list."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from dcorlab.results.types import ResultData
from dcorlab.specs.measures import MEASURES


@dataclass(frozen=True)
class Term:
    name: str
    meaning: str  # follows the name and a colon
    pattern: str  # finds the term in a verdict, caption or heading

    def __str__(self) -> str:
        return f"{self.name}: {self.meaning}"

    @property
    def brief(self) -> str:
        """The name, and the first sentence of its meaning."""
        return f"{self.name}: {self.meaning.split('. ')[0].rstrip('.')}."


DCOR = Term(
    "Distance correlation, squared (dCor²)",
    "0 is unrelated, 1 is the same geometry. It asks whether samples that are close in one set of features "
    "are close in the other, and sees any kind of dependence.",
    r"(?<!partial )dCor²",
)
PARTIAL_DCOR = Term(
    "Partial dCor²",
    "squared distance correlation with a third set of features removed. Near 0, the third set accounts for "
    "the likeness. A value above 0 does not by itself prove extra knowledge.",
    r"partial dCor²",
)
INTERVAL = Term(
    "95% interval",
    "the two numbers in brackets, between which the true value plausibly lies. It covers the choice of "
    "samples, and says nothing of other data or other training seeds.",
    r"\bintervals?\b|\([-+−]?[\d.,]+%? to [-+−]?[\d.,]+%?\)",
)
PROBE = Term(
    "Probe",
    "a small predictor fitted on a model's frozen features and scored on other samples. What it can "
    "predict, the features hold.",
    r"\bprobes?\b",
)
CONTROL = Term(
    "Control",
    "the same run without the method, so that a difference is due to the method.",
    r"\b(?:the|its) control\b|^control$",
)
PENALTY = Term(
    "Dependence penalty",
    "a term in the training loss that lowers the distance correlation between two sets of features.",
    r"\bdependence penalty\b",
)
ADVERSARIAL_LOSS = Term(
    "Adversarial dependence minimization",
    "small networks learn to predict each dimension from the others, and the encoder learns to defeat them. "
    "The encoder's part is the adversarial loss.",
    r"\badversarial (?:dependence minimization|loss)\b",
)

TERMS = (
    DCOR,
    PARTIAL_DCOR,
    INTERVAL,
    PROBE,
    CONTROL,
    PENALTY,
    ADVERSARIAL_LOSS,
    Term(
        "p-value",
        "how often unrelated features would give a value at least this high. Small means that chance is an "
        "unlikely explanation, not that the effect is large.",
        r"\bp-values?\b|\bp(?= [=<≤] )",
    ),
    Term("Held-out samples", "samples that were set aside and not used for fitting.", r"\bheld[- ]out\b"),
    Term(
        "Shuffled value",
        "the same measure after one side's rows are shuffled, which is what chance alone gives.",
        r"\bshuffled\b(?! blocks| batches)",
    ),
    Term(
        "Groups",
        "samples that belong together, such as crops of one photo or copies. Intervals, tests and splits "
        "count each group once.",
        r"\bgroups\b",
    ),
    Term(
        "Blocks",
        "with many rows, distances are taken within shuffled blocks of rows and not over all pairs. That is "
        "much faster, and a little less precise. The setting “exact” turns it off.",
        r"\bshuffled blocks\b|\bblocks of [\d,]+ rows\b",
    ),
    Term(
        "Pooling",
        "how a layer's many positions (pixels, patches or tokens) become one vector for each sample.",
        r"\bpoolings?\b",
    ),
    Term(
        "kNN accuracy",
        "how often the vote of a sample's k nearest neighbours gives its own label.",
        r"(?<!mutual )\bkNN\b",
    ),
    Term(
        "Pearson correlation",
        "from −1 to 1, how well a straight line relates two numbers. It misses curved dependence.",
        r"\bPearson\b",
    ),
    Term("Dead dimension", "a dimension that has the same value for every sample.", r"\bdead\b"),
    Term(
        "Effective rank",
        "how many dimensions of equal variance would spread the samples as widely.",
        r"\beffective rank\b",
    ),
    Term(
        "Collapse",
        "all samples have nearly the same features, or features that vary in very few directions.",
        r"\bcollapsed?\b",
    ),
    Term(
        "Stability",
        "the correlation between two maps of one picture, each drawn with half of the reference samples. "
        "Do not interpret an unstable map.",
        r"\b(?:stability|unstable)\b",
    ),
    Term(
        "Grad-CAM",
        "a map of the places in a picture that raise a score most, from its gradients.",
        r"\bGrad-CAM\b",
    ),
    Term(
        "FGM and PGD",
        "attacks that change a picture slightly, by at most ε, to fool a model. FGM takes one gradient step "
        "and PGD many.",
        r"\b(?:FGS?M|PGD)\b",
    ),
    Term(
        "Transferred attack",
        "an attack crafted on one model and tried on another. A direct one is crafted on the model itself.",
        r"\btransferred\b|\bdirect attacks?\b",
    ),
    Term(
        "Responses",
        "how a model's outputs move when its picture is slightly changed.",
        r"\bresponses\b",
    ),
    Term(
        "Edit loss",
        "a term in the training loss that rewards edits which the model's own classifier reads as asked.",
        r"\bedit loss\b",
    ),
    Term(
        "Residual",
        "the part of a picture's code that should hold everything but the named attributes.",
        r"\bresidual\b",
    ),
    Term(
        "Neighbours kept",
        "the share of a sample's old nearest neighbours that are still its neighbours among the new vectors.",
        r"\bneighbours kept\b",
    ),
    Term(
        "Drop-in recall",
        "the share of a sample's old neighbours that its new vector finds among the old vectors. Near 1, "
        "an old search index can stay.",
        r"\bdrop-in recall\b",
    ),
    Term(
        "Aligned recall",
        "drop-in recall after a linear map from new to old vectors, fitted on other samples.",
        r"\baligned recall\b",
    ),
)
# The similarity measures explain themselves, in their own table.
_EXPLAINED = TERMS + tuple(
    Term(each.label, each.meaning[0].lower() + each.meaning[1:], rf"\b{re.escape(each.label)}\b")
    for name, each in MEASURES.items()
    if name != "dcor"
)
_ANY_TERM = re.compile("|".join(f"({term.pattern})" for term in _EXPLAINED), re.IGNORECASE)


def find(text: str) -> list[tuple[Term, int, int]]:
    """The first use of each term in `text`, with where it starts and ends."""
    first: dict[Term, tuple[Term, int, int]] = {}
    for match in _ANY_TERM.finditer(text):
        term = _EXPLAINED[(match.lastindex or 1) - 1]
        first.setdefault(term, (term, *match.span()))
    return list(first.values())


def of_result(result: ResultData) -> list[Term]:
    """The terms that a result's words use."""
    words = [result.title, result.caption, *map(str, result.method.values())]
    if result.type == "text":
        words.append(result.text)
    elif result.type == "table":
        words += [
            *result.columns,
            *(cell for row in result.rows[:20] for cell in row if isinstance(cell, str)),
        ]
    elif result.type == "matrix":
        words.append(result.value_title)
    elif result.type == "curves":
        words += [result.y_title, *(f"{series.name} {series.panel}" for series in result.series)]
    elif result.type == "gallery":
        words += result.columns
    return [term for term, _, _ in find("\n".join(words))]


def of_answer(results: Mapping[str, ResultData]) -> list[Term]:
    """The terms of a report's verdict, and distance correlation wherever its first section shows it."""
    verdict = results.get("verdict")
    terms = [term for term, _, _ in find(verdict.text)] if verdict and verdict.type == "text" else []
    shown = {term for result in results.values() if not result.section for term in of_result(result)}
    return list(dict.fromkeys([*terms, *(term for term in (DCOR, PARTIAL_DCOR) if term in shown)]))
