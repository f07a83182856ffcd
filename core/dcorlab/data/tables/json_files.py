"""Tables in JSON Lines, and in the shapes that a JSON document gives them."""

import json
import re
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import pandas as pd

from dcorlab.base.errors import InputError
from dcorlab.data._notes import plain
from dcorlab.data.files import open_text
from dcorlab.data.media import has_media_suffix
from dcorlab.data.split_words import HELD_OUT_WORDS, TRAINING_WORDS, split_word
from dcorlab.data.tables.table import HEAD_ROWS, FileRow, check_width, numbered_titles, text_of

_FIRST = "\0"  # the key of the first value in a row that is a list
_USUAL_TITLES = ("file", "text", "sentence", "label")
_BETWEEN_VALUES = re.compile(r"(?:\s|```\w*)*+")
_BETWEEN_RECORDS = re.compile(r"[\s,[\]]*+")
_LIST_OF_RECORDS = re.compile(r"\s*\[\s*\{")
_PIECE = 2**20  # characters
# Numbers stay as they are written, since 1.10 may be a code.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None)


def json_rows(path: Path, name: str) -> Iterator[FileRow]:
    with open_text(path, name) as stream:
        is_list = bool(_LIST_OF_RECORDS.match(stream.read(1000)))
    first = [value for _, value in islice(_values(path, name, is_list), 0 if is_list else 2)]
    is_document = len(first) == 1 and (name.lower().endswith(".json") or isinstance(first[0], list))
    held = _records_of(first[0]) if is_document else []

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        for line, record in enumerate(held, start=1) if is_document else _values(path, name, is_list):
            if not isinstance(record, dict):
                raise InputError(f"{name}, line {line} is not a JSON object.")
            yield line, record

    keys: dict[str, None] = {}
    for _, record in records():
        keys |= dict.fromkeys(record)
        check_width(len(keys), name)
    titles = {key: plain(str(key)) for key in keys}
    if _FIRST in titles:
        firsts = [str(record.get(_FIRST)) for record in held[:HEAD_ROWS]]
        are_sentences = 2 * sum(" " in cell and not has_media_suffix(cell) for cell in firsts) > len(firsts)
        titles[_FIRST] = "text" if are_sentences else "file"
    if columns := list(dict.fromkeys(titles.values())):
        yield FileRow.of(0, columns)
        for line, record in records():
            cells = {titles[key]: json_text(value) for key, value in record.items()}
            yield FileRow.of(line, [cells.get(title, "") for title in columns])


def json_text(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool) else text_of(value)


def _values(path: Path, name: str, is_list: bool) -> Iterator[tuple[int, Any]]:
    """Each value at the top of the file, with its line; or each record of its list, with its number."""
    with open_text(path, name) as stream:
        text, line, end = "", 1, 0
        between, numbers = _BETWEEN_RECORDS if is_list else _BETWEEN_VALUES, count(1)
        while True:
            start = between.match(text, end).end()  # type: ignore[union-attr]
            try:
                value, stop = _DECODER.raw_decode(text, start)
            except json.JSONDecodeError as error:
                if more := stream.read(_PIECE + 8 * (len(text) - end)):
                    text, end = text[end:] + more, 0
                    continue
                if start == len(text) and (not is_list or "]" in text[end:]):
                    return
                line += text.count("\n", end, start)
                raise InputError(f"{name}, line {line} is not a whole JSON object ({error.msg}).") from error
            yield next(numbers) if is_list else line + text.count("\n", end, start), value
            line, end = line + text.count("\n", end, stop), stop


def _records_of(document: Any) -> list[Any]:
    """Records or lists, also under a key or by split; `{file: label}`; `{file: record}`; or whole columns."""
    if isinstance(document, dict):
        lists = {key: each for key, each in document.items() if isinstance(each, list) and each}
        nested = {key: each for key, each in lists.items() if isinstance(each[0], dict | list)}
        if lists.keys() >= {"columns", "data"}:  # pandas' orient="split"
            return pd.DataFrame(**document, dtype=object).reset_index(names="").to_dict("records")
        splits = {
            key: each for key, each in document.items() if split_word(key) and isinstance(each, dict | list)
        }
        if any(key.lower() in TRAINING_WORDS + HELD_OUT_WORDS for key in splits):
            parts = (splits | nested).items()
            return [
                {"split": split_word(key) or key} | row for key, each in parts for row in _records_of(each)
            ]
        if len(lists) == len(nested) == 1:
            return _records_of(*nested.values())
        if all(isinstance(each, dict) or (isinstance(each, list) and each[1:]) for each in document.values()):
            frame = pd.DataFrame(document, dtype=object)
            frame = (
                frame.T
                if frame.shape[1] > len(frame) and document.keys().isdisjoint(_USUAL_TITLES)
                else frame
            )
            return frame.reset_index(names="", drop=isinstance(frame.index, pd.RangeIndex)).to_dict("records")
        document = list(map(list, document.items()))
    if not document or any(isinstance(each, dict) for each in document):
        return list(document)
    rows = [each if isinstance(each, list) else [each] for each in document]
    titles = [_FIRST, "label", *numbered_titles(max(map(len, rows)))[2:]]
    return [dict(zip(titles, row, strict=False)) for row in rows]
