"""What an analysis finds, and every way to show it. Nothing here needs torch."""

from dcorlab.results.measurement import Measurement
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
from dcorlab.results.showable import Curves, Gallery, Matrix, Neighbors, Result, Table, Text
from dcorlab.results.stored import RESULTS

__all__ = [
    "RESULTS",
    "Bars",
    "Cell",
    "Curves",
    "Gallery",
    "GalleryRow",
    "Matrix",
    "Measurement",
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
