"""A paragraph for a paper's methods section, from what a result records of itself."""

from collections.abc import Mapping
from typing import Any

from dcorlab.results import wording
from dcorlab.results.types import Matrix, Result, Table

_ZHEN = (
    "Zhen, Meng, Chakraborty and Singh, "
    '"On the Versatile Uses of Partial Distance Correlation in Deep Learning", ECCV 2022'
)
_GAME = '"Minimizing Dependence between Embedding Dimensions with Adversarial Networks" (manuscript)'
_PAPERS = {"train": _GAME, "dependence": _GAME, "neighbors": _GAME}
# By a word in the estimator's name.
_MEASURES = {
    "distance co": "Székely and Rizzo 2014",
    "r²": "Székely and Rizzo 2014",
    "cka": "Kornblith et al. 2019",
    "procrustes": "Ding et al. 2021",
    "svcca": "Raghu et al. 2017",
    "pwcca": "Morcos et al. 2018",
    "rsa": "Kriegeskorte et al. 2008",
    "mutual nearest": "Huh et al. 2024",
}
_SAID_ALREADY = ("estimator", "measure", "n", "model", "models")
_MOST_LISTED = 6


def paragraph(
    result: Result,
    results: Mapping[str, Result],
    spec: Mapping[str, Any] | None = None,
    provenance: Mapping[str, Any] | None = None,
) -> str:
    """The measure, n, layers, pooling, input size and citation of `result`, one of a report's `results`."""
    spec, method = spec or {}, result.method
    measure = str(method.get("estimator") or method.get("measure") or "")
    sources = dict.fromkeys(source for word, source in _MEASURES.items() if word in measure.lower())
    version = (provenance or {}).get("versions", {}).get("dcorlab", "")
    opening = f"{result.title} was computed with dcorlab {version}".strip()
    if measure:
        opening += f", as the {measure}" + (f" ({'; '.join(sources)})" if sources else "")
    if "n" in method:
        opening += f", on n = {method['n']} samples" + (
            f" of {spec['dataset']}" if spec.get("dataset") else ""
        )
    sentences = [opening]
    if isinstance(result, Matrix):
        sides = dict.fromkeys(
            [(result.row_title, tuple(result.rows)), (result.column_title, tuple(result.columns))]
        )
        sentences += [f"For {title}, it covers {_listed(names)}" for title, names in sides if title]
    settings = {name: value for name, value in method.items() if name not in _SAID_ALREADY}
    settings |= {"seed": spec["seed"]} if "seed" in spec else {}
    if settings:
        sentences.append(f"The settings were {_facts(settings)}")
    read: dict[str, dict[str, Any]] = {}
    if isinstance(inputs := results.get("inputs"), Table):
        for name, fact, value in inputs.rows:
            if "fingerprint" not in str(fact):
                read.setdefault(str(name), {})[str(fact)] = value
    sentences += [
        f"{name} was read with {_facts(facts)}" for name, facts in list(read.items())[:_MOST_LISTED]
    ]
    if len(read) > _MOST_LISTED:
        sentences.append(
            f'The table "{results["inputs"].title}" describes the other {len(read) - _MOST_LISTED} inputs'
        )
    sentences.append(f"The method follows {_PAPERS.get(spec.get('kind', ''), _ZHEN)}")
    return " ".join(sentence.rstrip(".") + "." for sentence in sentences)


def _facts(facts: Mapping[str, Any]) -> str:
    return "; ".join(
        f"{name.replace('_', ' ')}: {wording.cell(value).rstrip('.')}" for name, value in facts.items()
    )


def _listed(names: tuple[str, ...]) -> str:
    return (
        ", ".join(names) if len(names) <= _MOST_LISTED else f"the {len(names)} from {names[0]} to {names[-1]}"
    )
