"""Where in an image a model's dependence on the labels comes from."""

from dcorlab.analysis.dependence_maps.scores import MIN_REFERENCES, Scored, score_gradients, split_references
from dcorlab.analysis.dependence_maps.scores import scored_maps as dependence_maps

__all__ = ["MIN_REFERENCES", "Scored", "dependence_maps", "score_gradients", "split_references"]
