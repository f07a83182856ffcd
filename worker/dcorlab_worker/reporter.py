"""Carry a job's progress, metrics and log lines to the database without holding the job up."""

import logging
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from dcorlab.service.pace import Pace
from dcorlab.service.store.attempts import Attempt
from dcorlab.service.store.database import patiently

_FLUSH_SECONDS = 0.5
_MAX_LOG_LINES = 10_000


class Reporter(logging.Handler):
    def __init__(self, attempt: Attempt) -> None:
        super().__init__()
        self._attempt = attempt
        self._pace = Pace()
        self._sending = threading.Lock()
        # Deques need no lock, so a data loader that forks at any moment inherits none that is held.
        self._progress: deque[tuple[float, str]] = deque(maxlen=1)
        self._points: deque[tuple[tuple[str, int], float]] = deque()
        self._lines: deque[tuple[str, str]] = deque()
        self._line_count = 0
        self._failure: Exception | None = None
        threading.Thread(target=self._keep_sending, name="reporter", daemon=True).start()

    def progress(self, fraction: float, message: str) -> None:
        self._raise_failure()
        self._progress.append((min(1.0, max(0.0, float(fraction))), message))

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        self._points.extend([((name, int(step)), float(value)) for name, value in values.items()])

    def emit(self, record: logging.LogRecord) -> None:
        self._line_count += 1
        if self._line_count <= _MAX_LOG_LINES:
            text = record.getMessage().partition("Traceback (most recent call last)")[0].strip()
            self._lines.append((record.levelname.lower(), text))
        elif self._line_count == _MAX_LOG_LINES + 1:
            self._lines.append(("warning", f"The log stops here, at {_MAX_LOG_LINES:,} lines."))

    def send(self) -> None:
        """Return once all that was reported so far is in the database."""
        with self._sending:
            self._raise_failure()
            points = dict(self._points.popleft() for _ in range(len(self._points)))
            lines = [self._lines.popleft() for _ in range(len(self._lines))]
            progress = None
            if self._progress:
                fraction, message = self._progress.popleft()
                self._pace.advance(now := time.monotonic(), fraction)
                progress = (fraction, message, self._pace.seconds_left(now))
            if progress or points or lines:
                try:
                    patiently(lambda: self._attempt.report(progress, points, lines))
                except Exception as error:
                    self._failure = error
                    raise

    def _raise_failure(self) -> None:
        # Points have been lost, so the job must not go on to a checkpoint beyond them.
        if self._failure is not None:
            raise self._failure

    def _keep_sending(self) -> None:
        with suppress(Exception):  # the job meets it at its next report
            while True:
                time.sleep(_FLUSH_SECONDS)
                self.send()
