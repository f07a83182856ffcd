"""Dependence statistics: pure functions of tensors, exact at any n, or in linear time with `block=`.

Samples are tensors, arrays (also on disk), frames or lists, shaped [n] or [n, ...], whose rows are paired.
Strings and categoricals are classes. `groups=` names the rows that share a source.
"""

from dcorlab.specs.measures import Measure, Metric
from dcorlab.stats._blocks import EXACT_ROWS, block_size
from dcorlab.stats._copies import RepeatedRowsWarning, find_copies, repeated_rows
from dcorlab.stats._correlation import (
    distance_correlation,
    distance_correlation_sq,
    distance_covariance,
    distance_covariance_sq,
    partial_distance_correlation,
    partial_distance_covariance,
)
from dcorlab.stats._dimensions import dimension_dependence
from dcorlab.stats._estimate import Estimate, Interval, mean_of_batches
from dcorlab.stats._fast_paths import FastPath, fast_paths
from dcorlab.stats._gpu import kernel_notices
from dcorlab.stats._independence import (
    IndependenceTest,
    chi_square_test,
    independence_test,
    needs_permutations,
    similarity_test,
)
from dcorlab.stats._jackknife import (
    correlation_shares,
    estimate_correlation,
    estimate_dimension_dependence,
    estimate_similarity,
)
from dcorlab.stats._metrics import refuse_distance_matrix
from dcorlab.stats._pairing import pair_by_index
from dcorlab.stats._samples import INTERVAL_ROWS, UNBIASED_ROWS, Labels, Sample, as_matrix
from dcorlab.stats._scores import Score, difference_of_shares, ratio_of_sums, share_of
from dcorlab.stats._similarity import (
    shuffled_similarity,
    similarity_and_shuffled,
    similarity_block,
    similarity_matrix,
)
from dcorlab.stats._tiles import float32_products_are_rounded
from dcorlab.stats.probes import PROBE_ROWS, HeldOutPredictions, Probes, held_out_predictions, probe_score
from dcorlab.stats.ridge import standardized

__all__ = [
    "EXACT_ROWS",
    "INTERVAL_ROWS",
    "PROBE_ROWS",
    "UNBIASED_ROWS",
    "Estimate",
    "FastPath",
    "HeldOutPredictions",
    "IndependenceTest",
    "Interval",
    "Labels",
    "Measure",
    "Metric",
    "Probes",
    "RepeatedRowsWarning",
    "Sample",
    "Score",
    "as_matrix",
    "block_size",
    "chi_square_test",
    "correlation_shares",
    "difference_of_shares",
    "dimension_dependence",
    "distance_correlation",
    "distance_correlation_sq",
    "distance_covariance",
    "distance_covariance_sq",
    "estimate_correlation",
    "estimate_dimension_dependence",
    "estimate_similarity",
    "fast_paths",
    "find_copies",
    "float32_products_are_rounded",
    "held_out_predictions",
    "independence_test",
    "kernel_notices",
    "mean_of_batches",
    "needs_permutations",
    "pair_by_index",
    "partial_distance_correlation",
    "partial_distance_covariance",
    "probe_score",
    "ratio_of_sums",
    "refuse_distance_matrix",
    "repeated_rows",
    "share_of",
    "shuffled_similarity",
    "similarity_and_shuffled",
    "similarity_block",
    "similarity_matrix",
    "similarity_test",
    "standardized",
]
