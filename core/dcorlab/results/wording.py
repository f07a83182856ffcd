"""Numbers, names and durations as people read them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from dcorlab.results.measurement import Measurement

if TYPE_CHECKING:
    from dcorlab.results.types import Result

_SPELLINGS = {
    "dcor_sq": "dCor²",
    "dcor": "distance correlation",
    "knn": "kNN",
    "pearson": "Pearson",
    "gradcam": "Grad-CAM",
    "mean_abs": "mean absolute",
}


def label(name: str) -> str:
    """A field or metric name as a heading: `mean_dcor_sq` is "Mean dCor²"."""
    words = f"_{name}_"
    for short, spelled in _SPELLINGS.items():
        words = words.replace(f"_{short}_", f"_{spelled}_")
    words = words.replace("_", " ").strip()
    return words if words.startswith(("kNN", "dCor")) else words[:1].upper() + words[1:]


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


def interval(value: float | None, low: float | None, high: float | None, digits: int | None = None) -> str:
    """`0.412 (0.377 to 0.446)`. By default there are as many digits as the three numbers' size calls for."""
    if value is None or low is None or high is None:
        return cell(value)
    if digits is None:
        return str(Measurement(value, low, high))
    return f"{value:z,.{digits}f} ({low:z,.{digits}f} to {high:z,.{digits}f})"


def are_counts(grid: Iterable[Iterable[float | None]]) -> bool:
    return all(float(value or 0).is_integer() for row in grid for value in row)


def provenance(result: "Result") -> str:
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
    if measured[:2].islower() and not measured.startswith("n = "):
        measured = measured[0].upper() + measured[1:]
    return ". ".join(filter(None, [*named, measured]))


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def figures(summary: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """A summary's numbers under their headings, with nested ones flattened."""
    for name, value in summary.items():
        heading = f"{prefix} {name}" if prefix else label(name)
        if isinstance(value, Mapping):
            yield from figures(value, heading)
        elif isinstance(value, int | float) and not isinstance(value, bool):
            yield heading, value


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.3g} {unit}" if count < 1000 else f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.3g} TiB"
