"""What a user can say about a dataset or a file of embeddings where reading it would be a guess."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from dcorlab.base.errors import InputError, did_you_mean

NONE = "none"

_Name = Annotated[str, Field(min_length=1, max_length=500)]


class ReadOptions(BaseModel):
    """Every field is optional. Columns are named in any letter case, or as `column 3` with no header."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    table: _Name | None = Field(
        None, description="The one table to read in a dataset: `labels.csv`, `book.xlsx:Sheet2`, or `none`."
    )
    id: _Name | None = Field(
        None, description="The column that names the files or identifies the rows; `none` pairs by position."
    )
    header: str | None = Field(
        None, pattern=r"^(none|[1-9]\d?)$", description="The line that names the columns, or `none`."
    )
    text: _Name | None = Field(
        None, description="The column of sentences or captions, or the files with a text on each line."
    )
    values: list[_Name] = Field(
        [], max_length=200, description="The columns or arrays that hold the embeddings. `*` is a wildcard."
    )
    numbers: Literal["as_is", "transposed", "bits"] | None = Field(
        None,
        description="How to take the embeddings: `as_is`, `transposed` (a column for each sample), "
        "or `bits` (eight dimensions packed into each byte).",
    )
    labels: list[_Name] = Field(
        [],
        max_length=200,
        description="Columns that are labels; whole numbers in them are classes. The first is the default.",
    )
    quantities: list[_Name] = Field(
        [], max_length=200, description="Columns that are labels and hold measurements, such as ages."
    )
    split: _Name | None = Field(
        None, description="The column that gives the split; `none` holds out a random 20%."
    )
    held_out: list[_Name] = Field(
        [], max_length=200, description="The top folders, or the split column's values, that are held out."
    )
    ignore: list[_Name] = Field(
        [], max_length=200, description="Files, folders, columns or arrays to leave out. `*` is a wildcard."
    )

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[str, str]]) -> Self:
        """From a query's or a command's (option, value) pairs. An option that takes a list may repeat."""
        given: dict[str, Any] = {}
        for option, value in pairs:
            if option not in cls.model_fields:
                hint = did_you_mean(option, cls.model_fields)
                raise InputError(f"Unknown reading option {option!r}.{hint}")
            is_list = cls.model_fields[option].default == []
            if option in given and not is_list:
                raise InputError(f"The reading option {option!r} takes one value.")
            given[option] = [*given.get(option, []), value] if is_list else value
        try:
            return cls(**given)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"The reading option {first['loc'][0]!r}: {first['msg']}.") from error


NO_OPTIONS = ReadOptions()


def split_options(reference: str) -> tuple[str, ReadOptions]:
    """The path and the options of `pets.zip?table=labels.csv&ignore=masks`, spelled as in a URL."""
    path, mark, query = reference.rpartition("?")
    if not mark or "=" not in query or Path(reference).expanduser().exists():
        return reference, NO_OPTIONS
    return path, ReadOptions.from_pairs(parse_qsl(query, keep_blank_values=True))
