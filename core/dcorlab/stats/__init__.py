"""Dependence statistics: pure functions of tensors, exact at any n, in memory that grows linearly with it.

Samples are tensors, arrays, data frames or lists, shaped [n] or [n, ...], whose rows are paired.
Strings and categoricals are classes. `groups=` names the rows that share a source.
"""

from dcorlab.stats._correlation import (
    Measure,
    distance_correlation,
    distance_correlation_sq,
    distance_covariance,
    distance_covariance_sq,
    partial_distance_correlation,
    partial_distance_covariance,
    shuffled_similarity,
    similarity_matrix,
)
from dcorlab.stats._dimensions import dimension_dependence
from dcorlab.stats._estimate import Estimate, Interval, mean_of_batches
from dcorlab.stats._gpu import kernel_notices
from dcorlab.stats._independence import IndependenceTest, independence_test, similarity_test
from dcorlab.stats._jackknife import (
    correlation_shares,
    estimate_correlation,
    estimate_dimension_dependence,
    estimate_similarity,
)
from dcorlab.stats._pairing import pair_by_index
from dcorlab.stats._probes import probe_score
from dcorlab.stats._repeats import RepeatedRowsWarning, repeated_rows
from dcorlab.stats._scores import Score

__all__ = [
    "Estimate",
    "IndependenceTest",
    "Interval",
    "Measure",
    "RepeatedRowsWarning",
    "Score",
    "correlation_shares",
    "dimension_dependence",
    "distance_correlation",
    "distance_correlation_sq",
    "distance_covariance",
    "distance_covariance_sq",
    "estimate_correlation",
    "estimate_dimension_dependence",
    "estimate_similarity",
    "independence_test",
    "kernel_notices",
    "mean_of_batches",
    "pair_by_index",
    "partial_distance_correlation",
    "partial_distance_covariance",
    "probe_score",
    "repeated_rows",
    "shuffled_similarity",
    "similarity_matrix",
    "similarity_test",
]
