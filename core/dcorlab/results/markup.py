"""Escaped HTML for the dashboard and the report, since Streamlit reads Markdown in most labels."""

import re
from collections.abc import Callable, Mapping, Sequence
from html import escape
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from dcorlab.results.parts import GalleryRow, Picture
from dcorlab.results.wording import cell

if TYPE_CHECKING:
    from dcorlab.results.types import Result, Table

_MARKS = {"right": "✓ ", "wrong": "✗ ", "warning": "⚠ ", None: ""}
_MOST_ROWS_UNSCROLLED = 30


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
        f"<span>{escape(name.replace('_', ' '))} <b>{escape(_setting(value))}</b></span>"
        for name, value in values.items()
    )
    return f'<p class="facts">{"".join(pairs)}</p>' if values else ""


def explanation(result: "Result") -> str:
    return note(result.caption) + facts(result.method)


def table(result: "Table") -> str:
    numeric = [
        all(isinstance(row[column], int | float | None) for row in result.rows)
        for column in range(len(result.columns))
    ]

    def line(values: Sequence[Any], tag: str) -> str:
        cells = (
            f'<{tag} class="{"number" if right else "words"}">{escape(cell(value))}</{tag}>'
            for value, right in zip(values, numeric, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line(row, "td") for row in result.rows)
    head = line(result.columns, "th")
    whole = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
    if len(result.rows) <= _MOST_ROWS_UNSCROLLED:
        return f'<div class="table">{whole}</div>'
    # Many systems hide scroll bars, and the table would seem to end early.
    return f'<div class="table long">{whole}</div>' + note(f"Scroll for all {len(result.rows)} rows.")


def gallery(
    columns: Sequence[str],
    rows: Sequence[GalleryRow],
    source: Callable[[str], str | None],
    clickable: bool = False,
) -> str:
    """Rows of pictures. `source` gives a picture's address, or None where there are no pixels."""
    head = "".join(f"<th>{escape(name)}</th>" for name in ["", *columns]) if columns else ""
    body = "".join(
        f'<tr><th scope="row">{escape(row.label)}</th>'
        + "".join(f"<td>{figure(picture, source, clickable)}</td>" for picture in row.pictures)
        + "</tr>"
        for row in rows
    )
    width = 8 + 10 * max((len(row.pictures) for row in rows), default=0)
    return f'<table class="gallery" style="max-width:{width}rem"><tr>{head or "<th></th>"}</tr>{body}</table>'


def figure(picture: Picture, source: Callable[[str], str | None], clickable: bool = False) -> str:
    address = source(picture.path)
    description = escape(picture.caption or picture.path)
    content = f'<img src="{escape(address)}" alt="{description}">' if address else escape(picture.path)
    if clickable:
        content = (
            f'<button data-pick="{escape(picture.path)}" title="{escape(picture.path)}">{content}</button>'
        )
    caption = f"<figcaption>{_MARKS[picture.mark]}{escape(picture.caption)}</figcaption>"
    return f'<figure class="{picture.mark or ""}">{content}{caption}</figure>'


def _prose(text: str) -> str:
    """Messages and captions put commands and field names in backticks."""
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escape(text))


def _setting(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else cell(value)
