"""The time left, from a job's progress so far."""

from collections import deque
from itertools import pairwise

_SAMPLE_SECONDS = 0.5
_LEAST_SECONDS = 2
_RECENT_SHARE = 0.1
_FEWEST_SAMPLES = 12


class Pace:
    """Judges by the latest tenth of the job, so that it follows a change in the machine's load."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque(maxlen=600)

    def advance(self, now: float, fraction: float) -> None:
        # Waiting and loading come before the first advance, and say nothing of the pace.
        last_time, last_fraction = self._samples[-1] if self._samples else (float("-inf"), 0.0)
        if fraction < last_fraction:
            self._samples.clear()
        elif fraction > last_fraction and now - last_time >= _SAMPLE_SECONDS:
            self._samples.append((now, fraction))
            while len(self._samples) > _FEWEST_SAMPLES and fraction - self._samples[1][1] > _RECENT_SHARE:
                self._samples.popleft()

    def seconds_left(self, now: float) -> float | None:
        """None until the job has shown its pace, and once it is later than that pace allows."""
        samples = list(self._samples)
        steps = sorted((after[1] - before[1], after[0] - before[0]) for before, after in pairwise(samples))
        # The largest step is left out: resuming, or finding features in the cache, is a leap and not a pace.
        gained, spent = (sum(step[part] for step in steps[:-1] or steps) for part in (0, 1))
        if spent < _LEAST_SECONDS:
            return None
        time, fraction = samples[-1]
        left = (1 - fraction) * spent / gained - (now - time)
        return left if left > 0 else None
