"""Measure and minimize dependence between learned representations.

Names load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dcorlab import stats as stats
    from dcorlab.analysis.comparison import compare_features as compare_features
    from dcorlab.analysis.comparison import compare_models as compare_models
    from dcorlab.analysis.dependence_maps import dependence_maps as dependence_maps
    from dcorlab.analysis.diff import diff as diff
    from dcorlab.analysis.information import measure_information as measure_information
    from dcorlab.analysis.neighbors import find_neighbors as find_neighbors
    from dcorlab.analysis.redundancy import measure_redundancy as measure_redundancy
    from dcorlab.client import Client as Client
    from dcorlab.components.estimator import IndependentComponents as IndependentComponents
    from dcorlab.features.extraction import extract_features as extract_features
    from dcorlab.jobs.local import run as run
    from dcorlab.nn.dcor_loss import DCorLoss as DCorLoss
    from dcorlab.nn.dependence_game import DependenceGame as DependenceGame
    from dcorlab.nn.dependence_networks import DependenceNetworks as DependenceNetworks
    from dcorlab.results import Report as Report
    from dcorlab.stats import dimension_dependence as dimension_dependence
    from dcorlab.stats import distance_correlation as distance_correlation
    from dcorlab.stats import distance_correlation_sq as distance_correlation_sq
    from dcorlab.stats import independence_test as independence_test
    from dcorlab.stats import partial_distance_correlation as partial_distance_correlation
    from dcorlab.stats import similarity_matrix as similarity_matrix
    from dcorlab.training.health import embedding_health as embedding_health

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
