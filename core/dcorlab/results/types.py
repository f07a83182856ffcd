"""What an analysis returns. Each type draws and saves itself, whichever kind of job produced it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from pydantic import BaseModel, Field, PrivateAttr

from dcorlab.base.errors import InputError
from dcorlab.results.parts import Bars, Cell, GalleryRow, Number, Series

if TYPE_CHECKING:
    import pandas as pd


class _Result(BaseModel):
    title: str
    caption: str = Field("", description="How to read it, and what it does not show.")
    method: dict[str, Cell] = Field(default_factory=dict, description="Estimator, n, pooling and the like.")
    section: str = Field("", description="Results of one section share a tab; the default is the first tab.")

    def to_frame(self, intervals: bool = False) -> "pd.DataFrame":
        """The numbers as a pandas data frame, laid out as they are shown.

        With `intervals`, in long form: a row for each number, with `value`, `low`, `high` and `p_value`.
        """
        from dcorlab.results import frames

        return (frames.long_form if intervals else frames.as_shown)(cast("Result", self))

    def to_latex(self) -> str:
        """A table with its intervals and a caption. It needs the `booktabs` package and no other."""
        from dcorlab.results import latex

        return latex.to_latex(cast("Result", self))

    def plot(self, ax: Any = None) -> Any:
        """Draw with matplotlib, on `ax` or in a new figure one column wide, and return the axes.

        Curves in several panels take, and return, an array with one axes for each.

        >>> report.results["similarity"].plot().set_title("Before and after fine-tuning")
        """
        from dcorlab.results import plots

        return plots.plot(cast("Result", self), ax)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write a file, by its suffix: `.pdf`, `.svg`, `.png`, `.csv`, `.tex` or `.html`."""
        from dcorlab.results import export

        file = Path(path).expanduser()
        content = export.render(cast("Result", self), file.suffix)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        return file

    def _repr_html_(self) -> str:
        from dcorlab.results import page

        return page.for_notebook([cast("Result", self)])


@dataclass(frozen=True)
class _Files:
    # Where its files lie is no part of a result's value.
    read: Callable[[str], bytes] | None = field(default=None, compare=False)


class _Pictured(_Result):
    _files: _Files = PrivateAttr(_Files())

    def file(self, path: str) -> bytes:
        """The content of a picture or an index that this result refers to."""
        if self._files.read is None:
            raise InputError(f"{self.title!r} came without its files. Open its folder with `Report.load`.")
        return self._files.read(path)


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


class Table(_Result):
    """Rows of cells. A cell is text, a number, or a `Measurement`, which holds its own interval."""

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


class Curves(_Result):
    """Lines, or with `style="points"` a scatter plot."""

    type: Literal["curves"] = "curves"
    series: list[Series]
    x_title: str = ""
    y_title: str = ""
    log_y: bool = False
    style: Literal["lines", "points"] = "lines"


class Gallery(_Pictured):
    type: Literal["gallery"] = "gallery"
    columns: list[str] = Field(default_factory=list)
    rows: list[GalleryRow]


class Neighbors(_Pictured):
    """A nearest-neighbour gallery to explore. Its pictures come from the dataset, by sample id."""

    type: Literal["neighbors"] = "neighbors"
    dataset: str | None = Field(description="None for embeddings that came without images.")
    modality: Literal["image", "text", "sound"] = "image"
    index: str = Field(description="Artifact that holds the `NeighborIndex`.")


class Text(_Result):
    """A verdict or a warning, in plain text."""

    type: Literal["text"] = "text"
    text: str
    level: Literal["info", "warning"] = "info"


Result = Annotated[Matrix | Table | Curves | Gallery | Neighbors | Text, Field(discriminator="type")]


def attach_files(results: Mapping[str, Result], read: Callable[[str], bytes]) -> None:
    """Let the galleries among `results` fetch their pictures, by path."""
    for result in results.values():
        if isinstance(result, _Pictured):
            result._files = _Files(read)
