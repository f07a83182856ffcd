"""The pieces that results are made of."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field

from dcorlab.results.measurement import Measurement, measured


def _finite_or_none(value: Any) -> Any:
    if isinstance(value, Measurement):
        return measured(*(_finite_or_none(float(part)) for part in (value.value, value.low, value.high)))
    return None if isinstance(value, float) and not math.isfinite(value) else value


# JSON has no NaN, so an undefined number travels as null.
Number = Annotated[float | None, AfterValidator(_finite_or_none)]
Cell = Annotated[str | bool | int | float | Measurement | None, AfterValidator(_finite_or_none)]


def split(cell: Cell) -> tuple[Any, float | None, float | None]:
    """A cell's value, and the ends of its interval where it has one."""
    return (cell.value, cell.low, cell.high) if isinstance(cell, Measurement) else (cell, None, None)


class PairDistances(BaseModel):
    """Each row's and column's distances over one shared sample of input pairs."""

    rows: dict[str, list[float]]
    columns: dict[str, list[float]]


class Bars(BaseModel):
    """Asks for a table to be drawn as bars too. Every field names one of its columns."""

    label: str
    value: str
    group: str | None = None


class Series(BaseModel):
    name: str
    x: list[float]
    y: list[Number]
    low: list[Number] | None = None
    high: list[Number] | None = None
    labels: list[str] | None = Field(None, description="A name for each point.")
    color: int | None = Field(None, description="A place in the palette, to keep one colour across charts.")
    panel: str = Field("", description="Series of one panel share axes; panels stand side by side.")

    @classmethod
    def of(
        cls, name: str, points: Mapping[Any, Cell], panel: str = "", labels: list[str] | None = None
    ) -> Self:
        """From a cell for each x. It has intervals if any of them does."""
        y, low, high = map(list, zip(*map(split, points.values()), strict=True))
        ends: dict[str, Any] = {"low": low, "high": high} if set(low) != {None} else {}
        return cls(name=name, x=list(points), y=y, panel=panel, labels=labels, **ends)


class Picture(BaseModel):
    """A gallery's sample: a picture, a sound (a `.wav` or `.flac` path), or a sentence (`text`)."""

    path: str = Field(description="An artifact of the job.")
    caption: str = ""
    text: str | None = None
    plain: str | None = Field(None, description="Artifact that holds the picture without its overlay.")
    mark: Literal["right", "wrong", "warning"] | None = None


class GalleryRow(BaseModel):
    label: str
    pictures: list[Picture]
    category: str = Field("", description="What the gallery can be filtered by, usually the class.")


class ModelNeighbors(BaseModel):
    """One row per sample of the index; neighbours are positions in its `ids`, nearest first."""

    neighbors: list[list[int]]
    similarities: list[list[float]]
    predictions: dict[str, list[int]] = Field(description="Label column to predicted class numbers.")


class NeighborIndex(BaseModel):
    ids: list[str]
    texts: list[str] | None = Field(None, description="Each sample's sentence or caption.")
    queries: list[int] = Field(description="Positions of the samples that accuracy was measured on.")
    classes: dict[str, list[str]] = Field(description="Label column to class names, in words.")
    class_keys: dict[str, list[str]] = Field({}, description="The same as the dataset spells them.")
    labels: dict[str, list[int]] = Field(description="Label column to class numbers; -1 is unlabelled.")
    models: dict[str, ModelNeighbors]
