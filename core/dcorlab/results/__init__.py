"""What an analysis finds, and every way to show it. Nothing here needs torch."""

from dcorlab.results.report import Outcome, Report
from dcorlab.results.types import (
    RESULTS,
    Bars,
    Cell,
    Curves,
    Gallery,
    GalleryRow,
    Matrix,
    ModelNeighbors,
    NeighborIndex,
    Neighbors,
    Number,
    PairDistances,
    Picture,
    Result,
    Series,
    Table,
    Text,
)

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
    "Outcome",
    "PairDistances",
    "Picture",
    "Report",
    "Result",
    "Series",
    "Table",
    "Text",
]
