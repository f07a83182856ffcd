"""A job's own process: `python -m dcorlab_worker.child JOB_ID ATTEMPT SCRATCH_FOLDER`.

It stores the job's artifacts, prints a `Verdict`, and dies when its standard input closes.
"""

import faulthandler
import logging
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn

from dcorlab.base.failures import explain, name_fault
from dcorlab.jobs.host import Host
from dcorlab.service.processes import read_settings, watch_parent
from dcorlab.service.store import Store
from dcorlab.service.store.attempts import Attempt, FencedError
from dcorlab.service.store.database import UNAVAILABLE, patiently
from dcorlab.specs.base import Spec
from dcorlab.specs.kinds import parse_spec
from dcorlab_worker.host import WorkerHost
from dcorlab_worker.reporter import Reporter
from dcorlab_worker.verdict import Verdict

Execute = Callable[[Spec, Host], dict[str, Any]]

_ECHO_SECONDS = 10


def die_with_parent() -> None:
    # The whole group, so that data loaders go too. torchrun gives each rank a group of its own.
    watch_parent(lambda: os.killpg(0, signal.SIGKILL))


def _execute(spec: Spec, host: Host) -> dict[str, Any]:
    host.report_progress(0.0, "Loading torch")
    return resolve_name("dcorlab.jobs.execute:execute")(spec, host)


def main(execute: Execute = _execute) -> NoReturn:
    """`execute` returns the job's summary."""
    die_with_parent()
    faulthandler.enable()
    verdicts = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # whatever libraries print must not pass for a verdict

    job_id, number, scratch = sys.argv[1:]
    attempt = Attempt(Store(read_settings()), job_id, int(number))
    reporter = Reporter(attempt) if os.environ.get("RANK", "0") == "0" else None
    if reporter:
        logging.getLogger().addHandler(reporter)
        logging.getLogger("dcorlab").setLevel(logging.INFO)
        # It reports on the database being away, which is no part of the job's story.
        logging.getLogger("dcorlab.service.store").propagate = False

    verdict = _run(execute, attempt, Path(scratch), reporter)
    if verdict.error is not None or reporter:
        print(verdict.model_dump_json(), file=verdicts, flush=True)
    # At once: threads and loaders that the job left behind must not keep the worker waiting.
    os._exit(0 if verdict.error is None else 1)


def _run(execute: Execute, attempt: Attempt, scratch: Path, reporter: Reporter | None) -> Verdict:
    try:
        host = WorkerHost(attempt, scratch, reporter)
        summary = execute(parse_spec(patiently(attempt.spec)), host)
        if reporter is None:
            return Verdict()
        reporter.send()
        patiently(lambda: attempt.store.files.take(host.output_dir, f"{attempt.folder}/artifacts"))
        return Verdict(summary=summary)
    except Exception as error:
        with suppress(OSError):  # the log's disk may be the one that is full
            print(attempt.store.settings.redact(traceback.format_exc()), file=sys.stderr, flush=True)
        if reporter:
            with suppress(FencedError, *UNAVAILABLE):
                reporter.send()
        if explain(error) is None and "RANK" in os.environ:
            # If another rank has died, this error is only its echo. torchrun then ends us before we
            # give a verdict, and the job counts as crashed and is resumed.
            time.sleep(_ECHO_SECONDS)
        details = f"The details are in {attempt.store.settings.log_file(attempt.job_id)} on the worker."
        message = explain(error) or f"{name_fault(error)} {details}"
        return Verdict(error=message.encode(errors="backslashreplace").decode())


if __name__ == "__main__":
    main()
