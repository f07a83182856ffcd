"""Measure and minimize dependence between learned representations.

Names load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

__version__ = "0.2.0"

_HOMES = {
    "Client": "dcorlab.client",
    "DCorLoss": "dcorlab.nn.dcor_loss",
    "DependenceGame": "dcorlab.nn.dependence_game",
    "DependenceNetworks": "dcorlab.nn.dependence_networks",
    "IndependentComponents": "dcorlab.components.estimator",
    "Report": "dcorlab.results",
    "compare_features": "dcorlab.analysis.comparison",
    "compare_models": "dcorlab.analysis.comparison",
    "dependence_maps": "dcorlab.analysis.dependence_maps",
    "diff": "dcorlab.analysis.diff",
    "dimension_dependence": "dcorlab.stats",
    "distance_correlation": "dcorlab.stats",
    "distance_correlation_sq": "dcorlab.stats",
    "embedding_health": "dcorlab.training.health",
    "extract_features": "dcorlab.features.extraction",
    "find_neighbors": "dcorlab.analysis.neighbors",
    "independence_test": "dcorlab.stats",
    "measure_information": "dcorlab.analysis.information",
    "measure_redundancy": "dcorlab.analysis.redundancy",
    "partial_distance_correlation": "dcorlab.stats",
    "run": "dcorlab.jobs.local",
    "similarity_matrix": "dcorlab.stats",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name.isidentifier() and find_spec(f"dcorlab.{name}"):
        return import_module(f"dcorlab.{name}")
    raise AttributeError(f"module 'dcorlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
