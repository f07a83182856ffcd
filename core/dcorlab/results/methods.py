"""A paragraph for a paper's methods section, from what a result records of itself."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dcorlab.results import wording
from dcorlab.results.parts import Cell
from dcorlab.results.types import MatrixData, ResultData, TableData
from dcorlab.specs.measures import MEASURES, SimilarityMeasure

_ZHEN = (
    "Zhen, Meng, Chakraborty and Singh, "
    '"On the Versatile Uses of Partial Distance Correlation in Deep Learning", ECCV 2022'
)
_DE_PLAEN = (
    "an earlier manuscript of De Plaen, Tuytelaars, Proesmans and Van Gool, "
    '"Adversarial Dependence Minimization", arXiv 2502.03227'
)
_PAPERS = dict.fromkeys(("information", "gradcam", "finetune", "robustness", "disentangle"), _ZHEN)
_PAPERS |= dict.fromkeys(("train", "components"), _DE_PLAEN)

# Keys of `method` that have a sentence of their own.
_SAID = ("estimator", "measure", "model", "models")
_COUNTS = ("n", "groups", "held out", "block", "queries")
_SAID_INTERVALS = ("interval", "intervals")
# Of all that was read, what shaped a model's features. A dataset's split, for one, may not have been used.
_MODEL_FACTS = ("input size", "pooling", "precision", "revision", "commit", "prompt")
_MOST_LISTED = 6


def paragraph(
    result: ResultData,
    results: Mapping[str, ResultData],
    spec: Mapping[str, Any] | None = None,
    provenance: Mapping[str, Any] | None = None,
) -> str:
    """The measure, n, layers, pooling, input size and citation of `result`, one of a report's `results`."""
    spec, method = spec or {}, result.method
    version = (provenance or {}).get("versions", {}).get("dcorlab", "")
    estimator = str(method.get("estimator") or method.get("measure") or "")
    measure = _measure(estimator)
    sentences = [f'The result "{result.title}" was computed with dcorlab {version}'.strip()]
    if estimator:
        source = f" ({measure.citation})" if measure else ""
        sentences.append(f"The measure was {_in_words(estimator, measure)}{source}")
    sentences += _samples(method, measure, spec.get("dataset"))
    if isinstance(result, MatrixData):
        sides = (("rows", result.row_title, result.rows), ("columns", result.column_title, result.columns))
        sentences += [
            f"The {side} are {_listed(names)} of {title}"
            for side, title, names in sides
            if title and names[1:]
        ]
    sentences += (of_models := list(_models(results.get("inputs"))))
    said = (*_SAID, *_SAID_INTERVALS, *(_MODEL_FACTS if of_models else ()))
    for interval in (str(method[name]) for name in _SAID_INTERVALS if method.get(name)):
        if not interval.startswith("none"):
            how = interval.removeprefix("95%").strip(", ")
            sentences.append("Intervals are at the 95% level" + f" ({how})" * bool(how))
    settings = [
        f"{wording.key_in_words(name)} = {wording.setting(value).rstrip('.')}"
        for name, value in (method | {"seed": spec.get("seed")}).items()
        if name not in said and value is not None and not (name in _COUNTS and isinstance(value, int))
    ]
    if settings:
        sentences.append(f"The analysis ran with {'; '.join(settings)}")
    follows_zhen = spec.get("kind") == "compare" and measure is MEASURES["dcor"]
    if paper := _ZHEN if follows_zhen else _PAPERS.get(spec.get("kind", "")):
        sentences.append(f"The method follows {paper}")
    return " ".join(sentence.rstrip(".") + "." for sentence in sentences)


def _measure(estimator: str) -> SimilarityMeasure | None:
    """The measure that an estimator's words name. The longest match wins, since one name may hold another."""
    names = {name.lower(): each for each in MEASURES.values() for name in (each.label, each.estimator)}
    names |= dict.fromkeys(("distance correlation", "r²"), MEASURES["dcor"])
    found = [name for name in names if re.search(rf"\b{re.escape(name)}", estimator.lower())]
    return names[max(found, key=len)] if found else None


def _in_words(estimator: str, measure: SimilarityMeasure | None) -> str:
    if measure and estimator == measure.label:
        estimator = measure.estimator
    estimator = estimator.replace("dCor²", "squared distance correlation").removeprefix("the ")
    return estimator if "'s " in estimator[:12] else f"the {estimator}"


def _samples(method: Mapping[str, Cell], measure: SimilarityMeasure | None, dataset: Any) -> Iterator[str]:
    n, groups, held_out, block, queries = (
        value if isinstance(value := method.get(name), int) else 0 for name in _COUNTS
    )
    samples = "samples" + f" of {dataset}" * bool(dataset)
    if n and n != held_out:
        yield f"It was taken on n = {n:,} {samples}"
    if held_out:
        yield f"It was scored on {held_out:,} held-out {samples}"
    if groups:
        yield f"The samples form {groups:,} groups, which were treated as the independent units"
    if measure and measure.shortcut != "blocks":  # its own shortcut says what became of the rows
        block, queries = block or queries, 0
    if block and (shortcut := (measure or MEASURES["dcor"]).describe_shortcut(n or block + 1, block)):
        yield f"To bound the work, the estimate uses {shortcut}"
    if queries:
        yield f"Neighbours were found for {'a sample of ' * (queries < n)}{queries:,} queries"


def _models(inputs: ResultData | None) -> Iterator[str]:
    read: dict[str, list[str]] = {}
    for name, fact, value in inputs.rows if isinstance(inputs, TableData) else ():
        if fact in _MODEL_FACTS:
            read.setdefault(str(name), []).append(f"the {fact} was {value}")
    alike: dict[str, list[str]] = {}
    for name, facts in read.items():
        alike.setdefault(wording.listed(facts), []).append(name)
    for how, names in list(alike.items())[:_MOST_LISTED]:
        yield f"For {_listed(names)}, {how}"
    if len(alike) > _MOST_LISTED:
        yield 'The table "What was read" describes the other models'


def _listed(names: Sequence[str]) -> str:
    is_short = len(names) <= _MOST_LISTED
    return wording.listed(names) if is_short else f"the {len(names)} from {names[0]} to {names[-1]}"
