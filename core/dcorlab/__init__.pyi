# For type checkers and editors. At run time these names load on first use.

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

__version__: str
