"""Numbers, names and durations as people read them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dcorlab.results.types import ResultData

_SPELLINGS = {
    "dcor_sq": "dCor²",
    "dcor_weight": "weight of the dependence penalty",
    "dcor": "distance correlation",
    "game": "adversarial loss",
    "judge": "separate classifier's",
    "n_components": "number of components",
    "knn": "kNN",
    "pearson": "Pearson",
    "gradcam": "Grad-CAM",
    "mean_abs": "mean absolute",
    "neighbors": "neighbours",
    "pgd": "PGD",
    "pca": "PCA",
    "ica": "ICA",
}
# Keys of summaries and curves whose own words do not say what they are.
_FIGURES = {
    "n": "Samples",
    "x": "dCor² of the first model with the labels",
    "y": "dCor² of the second model with the labels",
    "x_given_y": "Partial dCor² of the first model, with the second removed",
    "y_given_x": "Partial dCor² of the second model, with the first removed",
    "x_adds_to_y": "What the first model adds to the second",
    "y_adds_to_x": "What the second model adds to the first",
    "knn": "kNN accuracy",
    "reconstruction_error": "Error in predicting a dimension from the rest",
    "mean_abs_pearson": "Mean absolute Pearson correlation",
    "embedding_norm": "Length of the embeddings",
    "squared_error": "Share of the variance lost, on training batches",
    "edit_success": "Share of edits that work",
    "task_loss": "Loss of the task",
}
_OF_PROBES = {"x": "the first model", "y": "the second model", "both": "both models"}
_RIVALS = {
    "baseline": "of the control",
    "control": "of the control",
    "untrained": "before training",
    "before": "before training",
    "adversarial": "under ensemble adversarial training",
    "backbone": "of the backbone",
    "pca": "of PCA",
    "ica": "of ICA",
    "gain": "gain over the control",
}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def label(name: str) -> str:
    """A field's name as a heading: `mean_dcor_sq` is "Mean dCor²"."""
    words = f"_{name}_"
    for short, spelled in _SPELLINGS.items():
        words = words.replace(f"_{short}_", f"_{spelled}_")
    return capitalized(words.replace("_", " ").strip())


def key_in_words(name: str) -> str:
    """A key's underscores are spaces. A phrase's belong to a model's name."""
    return name if " " in name else name.replace("_", " ")


def capitalized(words: str) -> str:
    """Terms such as kNN and dCor² stay as they are."""
    return words[:1].upper() + words[1:] if words[:2].islower() else words


def figure_label(keys: Sequence[str]) -> str:
    """A heading for a curve's key, or for the keys that lead to a number in a summary."""
    first, *rest = keys
    rival, _, figure = first.partition("_")
    if rival in _RIVALS and (figure or rest):
        return f"{figure_label([figure, *rest] if figure else rest)}, {_RIVALS[rival]}"
    if first == "probes" and rest:
        return f"Probe's score: {_OF_PROBES.get(rest[0]) or figure_label(rest[:1]).lower()}"
    # Later keys are mostly the user's own names, of models and label columns.
    details = [_FIGURES.get(key) or (label(key) if "dcor" in key or "knn" in key else key) for key in rest]
    return ": ".join([_FIGURES.get(first) or label(first), *details])


def printable(text: str) -> str:
    """Without the control characters that no XML file, LaTeX source or terminal can take as text."""
    return _UNPRINTABLE.sub("\ufffd", text)


def settings(values: Mapping[str, Any], named: Mapping[str, str] | None = None) -> str:
    """Such as "margin 0.4, seed 1". `named` holds the names of trained models, by id."""
    names = sorted(values, key=lambda name: name == "seed")
    pairs = (f"{name.replace('_', ' ')} {setting(values[name], named)}" for name in names)
    return ", ".join(pair.removeprefix("preset ") for pair in pairs)


def setting(value: Any, named: Mapping[str, str] | None = None) -> str:
    """A setting's value, with every digit that was given."""
    if isinstance(value, list):
        return ", ".join(setting(each, named) for each in value)
    return repr(value) if isinstance(value, float) else (named or {}).get(cell(value), cell(value))


def cell(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        if abs(value) >= 1000:
            return f"{value:,.0f}"
        return f"{value:.2g}" if 0 < abs(value) < 0.01 else f"{value:.3f}"
    if isinstance(value, list):
        return ", ".join(map(cell, value))
    return str(value)


def p_value(p: float) -> str:
    """With many rows it is too small for a float, and is stored as 0."""
    return f"p = {p:.2g}" if p >= 1e-16 else "p < 1e-16"


def first_sentence(text: str) -> str:
    return re.split(r"(?<=[.!?]) |\n", text, maxsplit=1)[0]


def listed(names: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def in_blocks(block: int) -> str:
    """For "What was read": how dCor² was taken from many rows."""
    return f"from shuffled blocks of {block:,} rows; 'exact' uses every pair"


def provenance(result: ResultData) -> str:
    """What a figure or table must say of itself: its models, its measure and n."""
    method = result.method
    named = [str(method[name]) for name in ("models", "model") if method.get(name)]
    if result.type == "matrix" and named == [f"{result.row_title}, {result.column_title}"]:
        named = []  # the axes name them
    measure = method.get("estimator") or method.get("measure")
    count = method.get("n")
    facts = [measure, f"n = {count:,}" if isinstance(count, int) else count and f"n = {count}"]
    facts.append(f"{method['groups']:,} groups" if isinstance(method.get("groups"), int) else None)
    measured = ", ".join(str(fact) for fact in facts if fact)
    measured = measured if measured.startswith("n = ") else capitalized(measured)
    return ". ".join(filter(None, [*named, measured]))


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def numbers(summary: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], float]]:
    """A summary's numbers, nested ones too, each under the keys that lead to it."""
    for name, value in summary.items():
        if isinstance(value, Mapping):
            yield from (((name, *keys), number) for keys, number in numbers(value))
        elif isinstance(value, int | float) and not isinstance(value, bool):
            yield (name,), value


def figures(summary: Mapping[str, Any]) -> dict[str, float]:
    """A summary's numbers under their headings."""
    return {figure_label(keys): value for keys, value in numbers(summary)}


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.3g} {unit}" if count < 1000 else f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.3g} TiB"
