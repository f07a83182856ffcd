"""Rough seconds on a laptop for the first steps of an analysis, to share out its progress bar."""

from dcorlab.analysis.paired import Paired
from dcorlab.features.sources import ModelFeatures

USUAL_WIDTH = 768  # of a model that has not been read yet


def reading_cost(model: ModelFeatures) -> float:
    return 0.0 if model.source.is_file else 0.03 * len(model.samples)


def copies_cost(paired: Paired, width: int) -> float:
    return len(paired) * (3e-6 + 3e-9 * width) if paired.samples.groups is None else 0.0
