"""The results that analyses return. Each draws and saves itself, whichever kind of job produced it."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from pydantic import Field

from dcorlab.results import export, frames, latex, page, plain_text
from dcorlab.results.types import (
    CurvesData,
    GalleryData,
    MatrixData,
    NeighborsData,
    ResultData,
    TableData,
    TextData,
)

if TYPE_CHECKING:
    import pandas as pd


class Showable:
    """What every result can do."""

    def to_frame(self, intervals: bool = False) -> "pd.DataFrame":
        """The numbers as a pandas data frame, laid out as they are shown.

        Args:
            intervals: Give the long form: a row for each number, with `value`, `low`, `high` and `p_value`.
        """
        return (frames.long_form if intervals else frames.as_shown)(self._data)

    def to_latex(self) -> str:
        """A table with its intervals and a caption. It needs the `booktabs` package and no other."""
        return latex.to_latex(self._data)

    def plot(self, ax: Any = None) -> Any:
        """Draw with matplotlib, and return the axes.

        Args:
            ax: Where to draw; by default, in a new figure sized for a paper. Curves in several panels
                take, and return, an array with one axes for each.
        """
        from dcorlab.results import plots

        return plots.plot(self._data, ax)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write a file, and return its path.

        Args:
            path: Its suffix gives the format: `.pdf`, `.svg`, `.png`, `.csv`, `.tex` or `.html`.
        """
        file = Path(path).expanduser()
        content = export.render(self._data, file.suffix)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        return file

    def __str__(self) -> str:
        return plain_text.whole(self._data)

    def _repr_html_(self) -> str:
        return page.for_notebook({"": self._data})

    @property
    def _data(self) -> ResultData:
        return cast(ResultData, self)


class Matrix(Showable, MatrixData):
    """A heatmap, with optional 95% intervals and p-values of the same shape."""


class Table(Showable, TableData):
    """Rows of cells. A cell is text, a number, or a `Measurement`, which holds its own interval."""


class Curves(Showable, CurvesData):
    """Lines, or with `style="points"` a scatter plot."""


class Gallery(Showable, GalleryData):
    """Rows of pictures, sounds or sentences."""


class Neighbors(Showable, NeighborsData):
    """A nearest-neighbour gallery to explore. Its pictures come from the dataset, by sample id."""


class Text(Showable, TextData):
    """A verdict or a warning, in plain text."""


Result = Annotated[Matrix | Table | Curves | Gallery | Neighbors | Text, Field(discriminator="type")]
