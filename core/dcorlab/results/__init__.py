"""What an analysis finds, and every way to show it. Nothing here needs torch."""

from dcorlab.results.parts import (
    Bars,
    Cell,
    GalleryRow,
    ModelNeighbors,
    NeighborIndex,
    Number,
    PairDistances,
    Picture,
    Series,
)
from dcorlab.results.report import Report
from dcorlab.results.types import RESULTS, Curves, Gallery, Matrix, Neighbors, Result, Table, Text

__all__ = [
    "RESULTS",
    "Bars",
    "Cell",
    "Curves",
    "Gallery",
    "GalleryRow",
    "Matrix",
    "ModelNeighbors",
    "NeighborIndex",
    "Neighbors",
    "Number",
    "PairDistances",
    "Picture",
    "Report",
    "Result",
    "Series",
    "Table",
    "Text",
]
