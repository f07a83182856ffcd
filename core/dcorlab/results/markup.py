"""Escaped HTML for the dashboard and the report, since Streamlit reads Markdown in most labels."""

import re
from collections.abc import Callable, Mapping, Sequence
from html import escape
from importlib.resources import files
from itertools import chain, repeat
from typing import Any, TypeVar

from dcorlab.results import glossary, tables
from dcorlab.results.measurement import Measurement
from dcorlab.results.parts import GalleryRow, Picture
from dcorlab.results.types import MatrixData, ResultData, TableData, TextData
from dcorlab.results.wording import cell, first_sentence, key_in_words, p_value

Source = Callable[[str], str | None]  # a path's address, or None where there is nothing to fetch

_Result = TypeVar("_Result", bound=ResultData)

_ANSWER = ("verdict", "warnings")
_MAIN_SECTION = "Results"
_MARKS = {"right": "✓ ", "wrong": "✗ ", "warning": "⚠ ", None: ""}
_MOST_ROWS_UNSCROLLED = 30
_MOST_ROWS_BENEATH_A_CHART = 16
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
        f"<span>{escape(key_in_words(name))} <b>{escape(_setting(value))}</b></span>"
        for name, value in values.items()
    )
    return f'<p class="facts">{"".join(pairs)}</p>' if values else ""


def explanation(result: ResultData) -> str:
    """The caption, and folded beneath it the method and what the terms mean."""
    terms = "".join(f"<li>{_definition(str(term))}</li>" for term in glossary.of_result(result))
    detail = facts(result.method) + f'<ul class="terms">{terms}</ul>' * bool(terms)
    folded = f'<details class="method"><summary>Method and terms</summary>{detail}</details>'
    return note(result.caption) + folded * bool(detail)


def answer(results: Mapping[str, ResultData]) -> str:
    """What leads a page: the verdict, a key to its terms, and the warnings. `details` gives the rest."""
    verdict, warnings = (
        each if isinstance(each := results.get(name), TextData) else None for name in _ANSWER
    )
    html = ""
    if verdict:
        rest = verdict.text.removeprefix(finding := first_sentence(verdict.text)).strip()
        lines = "".join(f"<p>{_prose(line)}</p>" for line in rest.splitlines())
        key = " ".join(_definition(term.brief) for term in glossary.of_answer(results))
        html = f'<div class="notice info verdict" role="status"><b>{_prose(finding)}</b>{lines}</div>'
        html += note(verdict.caption) + f'<p class="note terms">{key}</p>' * bool(key)
    return html + (notice(warnings.text, warnings.level) if warnings else "")


def details(results: Mapping[str, _Result]) -> dict[str, dict[str, _Result]]:
    """The results that `answer` leaves, by section and name, with the main section first."""
    sections: dict[str, dict[str, _Result]] = {_MAIN_SECTION: {}}
    for name, result in results.items():
        if name not in _ANSWER or result.type != "text":
            sections.setdefault(result.section or _MAIN_SECTION, {})[name] = result
    return {section: held for section, held in sections.items() if held}


def table(result: TableData, folded: bool = False) -> str:
    """With `folded`, a long table waits behind a click, as beneath its own chart."""
    columns, rows, numeric = tables.shown(result)
    sides = ["number" if right else "words" for right in numeric]

    def line(texts: Sequence[str]) -> str:
        cells = (
            f'<td class="{side}" data-column="{escape(column)}"><div>{_unbroken(text, side)}</div></td>'
            for text, column, side in zip(texts, columns, sides, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head = "".join(
        f'<th class="{side}">{_explained(name)}</th>' for name, side in zip(columns, sides, strict=True)
    )
    shape = "wide" if len(columns) > _MOST_COLUMNS_ON_A_PHONE else ""
    body = "".join(map(line, rows))
    whole = f'<table class="{shape}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    html = f'<div class="table">{whole}</div>'
    if len(rows) > _MOST_ROWS_UNSCROLLED:
        # Many systems hide scroll bars, and the table would seem to end early.
        html = f'<div class="table long">{whole}</div>' + note(f"Scroll for all {len(rows)} rows.")
    if folded and len(rows) > _MOST_ROWS_BENEATH_A_CHART:
        return f'<details class="method"><summary>The numbers ({len(rows)} rows)</summary>{html}</details>'
    return html


def headline(matrix: MatrixData) -> str:
    """A matrix of one cell as its number, interval and p-value. Any other matrix gives nothing."""
    if len(matrix.rows) * len(matrix.columns) != 1:
        return ""
    figure, p = matrix.cell(0, 0), matrix.p_values[0][0] if matrix.p_values else None
    value, *ends = figure.texts() if isinstance(figure, Measurement) else [cell(figure)]
    details = [f"95% interval {' to '.join(ends)}"] if ends else []
    details += [] if p is None else [escape(p_value(p))]
    row = matrix.row_title or matrix.rows[0]
    column = matrix.column_title or matrix.columns[0]
    number = f'<p class="headline"><b>{value}</b><span>{", ".join(details)}</span></p>'
    return number + note(f"{matrix.value_title} of {row} and {column}".strip())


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
    return re.sub(r"\(.*\)", r"<span>\g<0></span>", escape(text)) if side == "number" else _explained(text)


def _modality(picture: Picture) -> str:
    if picture.path.endswith((".wav", ".flac")):
        return "sound"
    return "image" if picture.text is None or picture.path.endswith((".png", ".jpg")) else "text"


def _prose(text: str) -> str:
    """Messages and captions put commands and field names in backticks."""
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", _explained(text))


def _explained(text: str) -> str:
    """Escaped, with a tooltip on the first use of each term."""
    html, done = "", 0
    for term, start, end in glossary.find(text):
        html += (
            f'{escape(text[done:start])}<abbr title="{escape(str(term))}">{escape(text[start:end])}</abbr>'
        )
        done = end
    return html + escape(text[done:])


def _definition(text: str) -> str:
    name, _, meaning = text.partition(": ")
    return f"<b>{escape(name)}:</b> {escape(meaning)}"


def _setting(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else cell(value)
