"""What a job returns. Each type has one view in the dashboard, whichever kind produced it."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter

if TYPE_CHECKING:
    import pandas as pd


def _finite_or_none(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


# JSON has no NaN, so an undefined number travels as null.
Number = Annotated[float | None, AfterValidator(_finite_or_none)]
Cell = Annotated[str | bool | int | float | None, AfterValidator(_finite_or_none)]


class _Result(BaseModel):
    title: str
    caption: str = Field("", description="How to read it, and what it does not show.")
    method: dict[str, Cell] = Field(default_factory=dict, description="Estimator, n, pooling and the like.")
    section: str = Field("", description="Results of one section share a tab; the default is the first tab.")

    def to_frame(self) -> "pd.DataFrame":
        """The result's numbers as a pandas data frame."""
        import pandas as pd

        return pd.DataFrame(self._records())

    def _records(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=60, max_cols=30)


class Matrix(_Result):
    """A heatmap, with optional 95% intervals and p-values of the same shape."""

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

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.values, index=self.rows, columns=self.columns, dtype=float)


class PairDistances(BaseModel):
    """Each row's and column's distances over one shared sample of input pairs."""

    rows: dict[str, list[float]]
    columns: dict[str, list[float]]


class Bars(BaseModel):
    """Asks for a table to be drawn as bars too. Every field names one of its columns."""

    label: str
    value: str
    low: str | None = None
    high: str | None = None
    group: str | None = None


class Table(_Result):
    type: Literal["table"] = "table"
    columns: list[str]
    rows: list[list[Cell]]
    bars: Bars | None = None

    def _records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


class Series(BaseModel):
    name: str
    x: list[float]
    y: list[Number]
    low: list[Number] | None = None
    high: list[Number] | None = None
    labels: list[str] | None = Field(None, description="A name for each point.")
    panel: str = Field("", description="Series of one panel share axes; panels stand side by side.")


class Curves(_Result):
    """Lines, or with `style="points"` a scatter plot."""

    type: Literal["curves"] = "curves"
    series: list[Series]
    x_title: str = ""
    y_title: str = ""
    log_y: bool = False
    style: Literal["lines", "points"] = "lines"

    def _records(self) -> list[dict[str, Any]]:
        records = []
        for series in self.series:
            given = series.model_dump(exclude={"name", "panel"}, exclude_none=True)
            labels = {"panel": series.panel} if series.panel else {}
            for point in zip(*given.values(), strict=True):
                records.append({**labels, "series": series.name, **dict(zip(given, point, strict=True))})
        return records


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


class Gallery(_Result):
    type: Literal["gallery"] = "gallery"
    columns: list[str] = Field(default_factory=list)
    rows: list[GalleryRow]

    def _records(self) -> list[dict[str, Any]]:
        return [{"row": row.label, **picture.model_dump()} for row in self.rows for picture in row.pictures]


class Neighbors(_Result):
    """A nearest-neighbour gallery to explore. Its pictures come from the dataset, by sample id."""

    type: Literal["neighbors"] = "neighbors"
    dataset: str | None = Field(description="None for embeddings that came without images.")
    modality: Literal["image", "text", "sound"] = "image"
    index: str = Field(description="Artifact that holds the `NeighborIndex`.")

    def _records(self) -> list[dict[str, Any]]:
        return [{"dataset": self.dataset, "index": self.index}]


class ModelNeighbors(BaseModel):
    """One row per sample of the index; neighbours are positions in its `ids`, nearest first."""

    neighbors: list[list[int]]
    similarities: list[list[float]]
    predictions: dict[str, list[int]] = Field(description="Label column to predicted class numbers.")


class NeighborIndex(BaseModel):
    ids: list[str]
    texts: list[str] | None = Field(None, description="Each sample's sentence or caption.")
    queries: list[int] = Field(description="Positions of the samples that accuracy was measured on.")
    classes: dict[str, list[str]] = Field(description="Label column to class names.")
    labels: dict[str, list[int]] = Field(description="Label column to class numbers; -1 is unlabelled.")
    models: dict[str, ModelNeighbors]


class Text(_Result):
    """A verdict or a warning, in plain text."""

    type: Literal["text"] = "text"
    text: str
    level: Literal["info", "warning"] = "info"

    def _records(self) -> list[dict[str, Any]]:
        return [{"level": self.level, "text": self.text}]


Result = Annotated[Matrix | Table | Curves | Gallery | Neighbors | Text, Field(discriminator="type")]
RESULTS: TypeAdapter[dict[str, Result]] = TypeAdapter(dict[str, Result])
