"""Escaped HTML for the dashboard and the report, since Streamlit reads Markdown in most labels."""

import re
from collections.abc import Callable, Mapping, Sequence
from html import escape
from importlib.resources import files
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

from dcorlab.results import tables
from dcorlab.results.parts import GalleryRow, Picture
from dcorlab.results.wording import cell

if TYPE_CHECKING:
    from dcorlab.results.types import Matrix, Result, Table

Source = Callable[[str], str | None]  # a path's address, or None where there is nothing to fetch

_MARKS = {"right": "✓ ", "wrong": "✗ ", "warning": "⚠ ", None: ""}
_MOST_ROWS_UNSCROLLED = 30
_MOST_COLUMNS_ON_A_PHONE = 3


def style() -> str:
    return files("dcorlab.results").joinpath("style.css").read_text(encoding="utf-8")


def heading(text: str, level: int) -> str:
    return f'<h{level} class="heading">{escape(text)}</h{level}>'


def note(text: str) -> str:
    return f'<p class="note">{_prose(text)}</p>' if text else ""


def notice(text: str, level: str = "info") -> str:
    return (
        f'<div class="notice {level}" role="{"alert" if level == "error" else "status"}">{_prose(text)}</div>'
    )


def facts(values: Mapping[str, Any]) -> str:
    """Small name and value pairs on one line, such as a chart's estimator, n and pooling."""
    pairs = (
        f"<span>{escape(_words(name))} <b>{escape(_setting(value))}</b></span>"
        for name, value in values.items()
    )
    return f'<p class="facts">{"".join(pairs)}</p>' if values else ""


def explanation(result: "Result") -> str:
    return note(result.caption) + facts(result.method)


def table(result: "Table") -> str:
    columns, rows, numeric = tables.shown(result)
    sides = ["number" if right else "words" for right in numeric]

    def line(texts: Sequence[str]) -> str:
        cells = (
            f'<td class="{side}" data-column="{escape(column)}"><div>{_unbroken(text, side)}</div></td>'
            for text, column, side in zip(texts, columns, sides, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head = "".join(
        f'<th class="{side}">{escape(name)}</th>' for name, side in zip(columns, sides, strict=True)
    )
    shape = "wide" if len(columns) > _MOST_COLUMNS_ON_A_PHONE else ""
    body = "".join(map(line, rows))
    whole = f'<table class="{shape}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    if len(result.rows) <= _MOST_ROWS_UNSCROLLED:
        return f'<div class="table">{whole}</div>'
    # Many systems hide scroll bars, and the table would seem to end early.
    return f'<div class="table long">{whole}</div>' + note(f"Scroll for all {len(result.rows)} rows.")


def headline(matrix: "Matrix") -> str:
    """A matrix of one cell as its number, interval and p-value. Any other matrix gives nothing."""
    if len(matrix.rows) * len(matrix.columns) != 1:
        return ""
    low, high, p = (values[0][0] if values else None for values in (matrix.low, matrix.high, matrix.p_values))
    details = [] if low is None or high is None else [f"95% interval {cell(low)} to {cell(high)}"]
    details += [] if p is None else [f"p = {p:.2g}"]
    row = matrix.row_title or matrix.rows[0]
    column = matrix.column_title or matrix.columns[0]
    return (
        f'<p class="headline"><b>{cell(matrix.values[0][0])}</b><span>{", ".join(details)}</span></p>'
        + note(f"{matrix.value_title} of {row} and {column}".strip())
    )


def gallery(
    columns: Sequence[str],
    rows: Sequence[GalleryRow],
    source: Source,
    clickable: bool = False,
    modality: str | None = None,
) -> str:
    """Rows of pictures, sounds or sentences. Without `modality`, each path's suffix tells which."""
    head = "".join(f"<span>{escape(name)}</span>" for name in ["", *columns])
    body = "".join(
        f'<div class="row"><span class="label">{escape(row.label)}</span>'
        + "".join(
            figure(picture, source, clickable, modality, column)
            for picture, column in zip(row.pictures, chain(columns, repeat("")), strict=False)
        )
        + "</div>"
        for row in rows
    )
    width = max((len(row.pictures) for row in rows), default=1)
    head = f'<div class="head">{head}</div>' if columns else ""
    return f'<div class="gallery" style="--columns:{width}">{head}{body}</div>'


def figure(
    picture: Picture, source: Source, clickable: bool = False, modality: str | None = None, column: str = ""
) -> str:
    modality = modality or _modality(picture)
    address = None if modality == "text" else source(picture.path)
    description = escape(picture.caption or picture.path)
    content = player = ""
    if address and modality == "image":
        plain = source(picture.plain) if picture.plain else None
        without_overlay = f' data-plain="{escape(plain)}"' if plain else ""
        content = f'<img src="{escape(address)}" alt="{description}"{without_overlay}>'
    elif address:
        player = f'<audio controls preload="none" src="{escape(address)}" title="{description}"></audio>'
    if picture.text is not None or not content:
        content += f'<span class="sentence" dir="auto">{escape(picture.text or picture.path)}</span>'
    if clickable:
        content = (
            f'<button data-pick="{escape(picture.path)}" title="{escape(picture.path)}">{content}</button>'
        )
    caption = f"<figcaption>{_MARKS[picture.mark]}{escape(picture.caption)}</figcaption>"
    start = f'<figure class="{picture.mark or ""}" data-column="{escape(column)}">'
    return f"{start}{player}{content}{caption}</figure>"


def _unbroken(text: str, side: str) -> str:
    """A narrow column may put an interval under its value, but must not split it."""
    return re.sub(r"\(.*\)", r"<span>\g<0></span>", escape(text)) if side == "number" else escape(text)


def _modality(picture: Picture) -> str:
    if picture.path.endswith((".wav", ".flac")):
        return "sound"
    return "image" if picture.text is None or picture.path.endswith((".png", ".jpg")) else "text"


def _prose(text: str) -> str:
    """Messages and captions put commands and field names in backticks."""
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escape(text))


def _words(name: str) -> str:
    """A key's underscores are spaces. A phrase's belong to a model's name."""
    return name if " " in name else name.replace("_", " ")


def _setting(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else cell(value)
