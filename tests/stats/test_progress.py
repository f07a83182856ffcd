import numpy as np
import pytest

from dcorlab import stats
from dcorlab.base import progress
from dcorlab.base.progress import progress_bar, reporting_to, steps
from tests.stats import oracle

X, Y, Z = oracle.dependent(120)
CALLS = {
    "sweep": lambda: stats.distance_correlation_sq(X, Y, tile=20),
    "interval": lambda: stats.estimate_similarity([X], [Y], tile=20),
    "blocks": lambda: stats.estimate_correlation(X, Y, block=10),
    "dimensions": lambda: stats.estimate_dimension_dependence(Y, tile=20),
    "dimensions of groups": lambda: stats.estimate_dimension_dependence(
        Y, tile=20, groups=np.arange(120) // 2
    ),
    "neighbours": lambda: stats.similarity_matrix([X + shift for shift in range(9)], measure="mutual_knn"),
    "permuted neighbours": lambda: stats.similarity_test([X], [Y], "mutual_knn", permutations=99),
    "permuted fits": lambda: stats.similarity_test([X], [Y], "svcca", permutations=19),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_advances_its_callers_progress_steadily(call):
    # What the call itself reports: `reporting_to` would hide a step back.
    reports = [0.0]
    with progress._listening(reports.append):
        call()
    moves = np.diff(reports)
    assert moves.min() > -1e-9 and moves.max() < 0.2 and reports[-1] == pytest.approx(1)


def test_only_a_call_that_is_given_a_step_reports():
    reports = []
    with progress_bar("Both", reports.append) as advance:
        _, second = steps(advance, [3, 1])
        CALLS["sweep"]()
        assert not reports
        with reporting_to(second):
            CALLS["sweep"]()
    assert 0.75 < reports[0] < 0.8 and reports[-1] == 1
