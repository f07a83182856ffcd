"""The time left, on a simulated clock."""

import numpy as np
import pytest

from dcorlab.service.pace import Pace
from dcorlab.service.store import attempts, jobs
from dcorlab.specs.sweep import expand
from tests.service.stand_in import spec


@pytest.mark.parametrize(("steps", "start", "loading"), [(30, 0.0, 600), (50_000, 0.0, 20), (1000, 0.6, 5)])
def test_the_time_left_is_within_a_factor_of_two_after_the_first_tenth(steps, start, loading):
    """Fifty minutes of uneven steps, after a slow start or the leap of a resumed job."""
    times = loading + np.cumsum(np.random.default_rng(0).uniform(0.5, 1.5, steps)) * 3000 / steps
    pace = Pace()
    pace.advance(0, 0.0)
    assert pace.seconds_left(loading) is None
    for step, now in enumerate(times[:-1], start=1):
        pace.advance(now, start + (1 - start) * step / steps)
        if step >= steps / 10 and step % (steps // 30) == 0:
            assert 0.5 < pace.seconds_left(now) / (times[-1] - now) < 2


def test_the_time_left_follows_a_machine_that_gets_faster():
    pace = Pace()
    times = np.cumsum([5] * 300 + [1] * 700)
    for step in range(450):
        pace.advance(times[step], (step + 1) / 1000)
    assert pace.seconds_left(times[449]) == pytest.approx(550)


def test_a_job_that_is_overdue_has_no_estimate(store):
    pace = Pace()
    for second in range(10):
        pace.advance(second, second / 10)
    assert pace.seconds_left(9.5) == pytest.approx(0.5)
    assert pace.seconds_left(60) is None

    attempt = attempts.claim(store, jobs.submit(store, expand(spec())).id, "worker")
    attempt.report(progress=(0.9, "Comparing", -1.0))
    assert jobs.get(store, attempt.job_id).seconds_left is None
