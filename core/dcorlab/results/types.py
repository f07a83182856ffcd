"""What each type of result holds. `showable` adds the ways to draw and save them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, Field, PrivateAttr

from dcorlab.base.errors import InputError
from dcorlab.results.measurement import Measurement, measured
from dcorlab.results.parts import Bars, Cell, GalleryRow, Number, Series


class _Titled(BaseModel):
    title: str
    caption: str = Field("", description="How to read it, and what it does not show.")
    method: dict[str, Cell] = Field(default_factory=dict, description="Estimator, n, pooling and the like.")
    section: str = Field("", description="Results of one section share a tab; the default is the first tab.")


@dataclass(frozen=True)
class _Files:
    # Where its files lie is no part of a result's value.
    read: Callable[[str], bytes] | None = field(default=None, compare=False)


class _Pictured(_Titled):
    _files: _Files = PrivateAttr(_Files())

    def file(self, path: str) -> bytes:
        """The content of a picture or an index that this result refers to."""
        if self._files.read is None:
            raise InputError(f"{self.title!r} came without its files. Open its folder with `Report.load`.")
        return self._files.read(path)


class MatrixData(_Titled):
    type: Literal["matrix"] = "matrix"
    rows: list[str]
    columns: list[str]
    values: list[list[Number]]
    low: list[list[Number]] | None = None
    high: list[list[Number]] | None = None
    p_values: list[list[Number]] | None = None
    row_title: str = ""
    column_title: str = ""
    value_title: str = ""
    value_range: tuple[float, float] | None = None
    diverging: bool = Field(False, description="Whether the colour scale is centred on zero.")
    constant_rows: list[str] = Field(default_factory=list)
    constant_columns: list[str] = Field(default_factory=list)
    distances: str | None = Field(None, description="Artifact that holds the cells' `PairDistances`.")

    @property
    def holds_counts(self) -> bool:
        return not self.low and all(float(value or 0).is_integer() for row in self.values for value in row)

    def cell(self, row: int, column: int) -> Measurement | float | None:
        """One value, with its interval if it has one."""
        return measured(*(grid[row][column] if grid else None for grid in (self.values, self.low, self.high)))


class TableData(_Titled):
    type: Literal["table"] = "table"
    format: Literal[2] = 2
    columns: list[str]
    rows: list[list[Cell]]
    bars: Bars | None = None
    named_ends: bool = Field(
        False,
        description='A data frame calls the ends of the first interval "low" and "high", and those of the '
        'others "COLUMN low" and "COLUMN high". With this, the first is named after its column too.',
    )

    def column(self, name: str) -> list[Cell]:
        """The cells under one heading."""
        return [row[self.columns.index(name)] for row in self.rows]


class CurvesData(_Titled):
    type: Literal["curves"] = "curves"
    series: list[Series]
    x_title: str = ""
    y_title: str = ""
    log_y: bool = False
    style: Literal["lines", "points"] = "lines"


class GalleryData(_Pictured):
    type: Literal["gallery"] = "gallery"
    columns: list[str] = Field(default_factory=list)
    rows: list[GalleryRow]


class NeighborsData(_Pictured):
    type: Literal["neighbors"] = "neighbors"
    dataset: str | None = Field(description="None for embeddings that came without images.")
    modality: Literal["image", "text", "sound"] = "image"
    index: str = Field(description="Artifact that holds the `NeighborIndex`.")


class TextData(_Titled):
    type: Literal["text"] = "text"
    text: str
    level: Literal["info", "warning"] = "info"


ResultData = MatrixData | TableData | CurvesData | GalleryData | NeighborsData | TextData


def attach_files(results: Mapping[str, ResultData], read: Callable[[str], bytes]) -> None:
    """Let the galleries among `results` fetch their pictures, by path."""
    for result in results.values():
        if isinstance(result, _Pictured):
            result._files = _Files(read)
