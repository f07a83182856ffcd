"""Numbers, names and durations as people read them."""

from collections.abc import Iterator, Mapping
from typing import Any

_SPELLINGS = {
    "dcor_sq": "R²",
    "dcor": "distance correlation",
    "knn": "kNN",
    "pearson": "Pearson",
    "gradcam": "Grad-CAM",
    "mean_abs": "mean absolute",
}


def label(name: str) -> str:
    """A field or metric name as a heading: `mean_dcor_sq` is "Mean R²"."""
    words = f"_{name}_"
    for short, spelled in _SPELLINGS.items():
        words = words.replace(f"_{short}_", f"_{spelled}_")
    words = words.replace("_", " ").strip()
    return words if words.startswith("kNN") else words[:1].upper() + words[1:]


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
