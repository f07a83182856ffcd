"""Many clients, many jobs, a full database: `python -m benchmarks.service_load [--scaled] [PART...]`.

`burst` submits jobs from concurrent clients and checks that each runs exactly once. A shell script stands in
for the work. `queries` times the job list and a thinned curve over a large database.
"""

import argparse
import shlex
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import text

from dcorlab.client import Client
from dcorlab.service.store import Store, attempts, jobs, tables
from dcorlab.service.store.settings import Settings
from dcorlab.specs.sweep import expand
from tests.live import Command, wait_until
from tests.service import stand_in
from tests.service.backends import Postgres, Redis

JOBS, CLIENTS, WORKERS = 1000, 20, 4
STORED_JOBS, METRIC_ROWS, CURVES = 10_000, 1_000_000, 4


def timed(request: Callable[[], object]) -> float:
    started = time.perf_counter()
    request()
    return time.perf_counter() - started


def report(label: str, seconds: list[float]) -> None:
    median, p95 = (
        1000 * statistics.quantiles(seconds, n=20, method="inclusive")[position] for position in (9, 18)
    )
    print(
        f"{label}: median {median:.0f} ms, p95 {p95:.0f} ms, worst {1000 * max(seconds):.0f} ms", flush=True
    )


@contextmanager
def service(scaled: bool, workers: int) -> Iterator[tuple[str, Store]]:
    with ExitStack() as stack:
        home = Path(stack.enter_context(TemporaryDirectory()))
        settings = {}
        if scaled:
            settings["database_url"] = stack.enter_context(closing(Postgres(fsync=True))).new_database()
            settings["broker_url"] = stack.enter_context(closing(Redis())).url
        env = stand_in.environment(home) | {f"DCORLAB_{name.upper()}": url for name, url in settings.items()}
        # It notes the job's id, its first argument, and prints the verdict of a job with no summary.
        script = 'echo "$0" >> "$DCORLAB_HOME/ledger"; echo {}'
        env["DCORLAB_JOB_COMMAND"] = shlex.join(["sh", "-c", script])
        commands = [Command("serve", "--port=0", "--no-dashboard", home=home, env=env)]
        commands += [Command("worker", home=home, env=env) for _ in range(workers)]
        for command in commands:
            stack.callback(command.stop)
        for worker in commands[1:]:
            worker.wait_for("is ready")
        yield commands[0].wait_for_url(), Store(Settings(home=home, **settings))


def burst(scaled: bool) -> None:
    with service(scaled, WORKERS) as (url, store):
        accepted: list[str] = []

        def submit_share(client: Client) -> list[float]:
            def submit() -> None:
                accepted.append(client.submit(stand_in.spec()).id)

            return [timed(submit) for _ in range(JOBS // CLIENTS)]

        clients = [Client(url) for _ in range(CLIENTS)]
        started = time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            latencies = [each for share in pool.map(submit_share, clients) for each in share]
        print(
            f"{len(accepted)} jobs from {CLIENTS} clients accepted in {time.perf_counter() - started:.1f} s"
        )
        report("Submit", latencies)
        wait_until(lambda: clients[0].jobs(state=["queued", "running"], limit=1).total == 0, timeout=1800)
        print(f"{WORKERS} workers were done after {time.perf_counter() - started:.1f} s")

        runs = Counter((store.settings.home / "ledger").read_text().split())
        lost, repeated = len(set(accepted) - set(runs)), sum(count > 1 for count in runs.values())
        succeeded = clients[0].jobs(state="succeeded", limit=1).total
        print(f"Succeeded {succeeded}, lost {lost}, run twice {repeated}")
        if (len(set(accepted)), succeeded, lost, repeated) != (JOBS, JOBS, 0, 0):
            raise SystemExit(1)


def queries(scaled: bool) -> None:
    with service(scaled, workers=0) as (url, store):
        job_id, client = _fill(store), Client(url)
        print(f"{client.jobs().total:,} jobs, and {METRIC_ROWS:,} metric rows in {CURVES} curves of one job")
        requests: dict[str, Callable[[], object]] = {
            "Job list, first page": client.jobs,
            "Job list, last page": lambda: client.jobs(offset=STORED_JOBS - 50),
            "Job list, search and tag": lambda: client.jobs(search="run 7", tag="batch 7"),
            "One curve at 1,000 points": lambda: client.metrics(job_id, names=["curve 0"]),
            f"{CURVES} curves at 1,000 points": lambda: client.metrics(job_id),
        }
        for label, request in requests.items():
            report(label, [timed(request) for _ in range(100)])


def _fill(store: Store) -> str:
    for batch in range(STORED_JOBS // 100):
        sweep = stand_in.spec(f"batch {batch}", name=f"run {batch}", seeds=list(range(100)))
        job = jobs.submit(store, expand(sweep))
        with store.database.write() as connection:
            ours = tables.jobs.c.group == job.group
            connection.execute(
                tables.jobs.update().where(ours, tables.jobs.c.id != job.id).values(state="cancelled")
            )
    attempt = attempts.claim(store, job.id, "benchmark")
    assert attempt is not None
    attempt.succeed({})
    add_curve = text(
        "WITH RECURSIVE steps(step) AS (SELECT 1 UNION ALL SELECT step + 1 FROM steps WHERE step < :steps) "
        "INSERT INTO metrics (job_id, name, step, value) SELECT :job, :name, step, 1.0 / step FROM steps"
    )
    for number in range(CURVES):
        with store.database.write() as connection:
            connection.execute(
                add_curve, {"steps": METRIC_ROWS // CURVES, "job": job.id, "name": f"curve {number}"}
            )
    return job.id


if __name__ == "__main__":
    parts = {"burst": burst, "queries": queries}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scaled", action="store_true", help="PostgreSQL and Redis in place of SQLite")
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts))
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.scaled)
