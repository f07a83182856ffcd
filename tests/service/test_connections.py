"""What the URLs of a real Redis and a real PostgreSQL ask for is what happens."""

from contextlib import closing

import pytest
import redis
from sqlalchemy import text

from dcorlab.service.store import attempts, jobs
from dcorlab.service.store.queue import Queue
from dcorlab.service.store.settings import Settings
from dcorlab.specs.sweep import expand
from tests.service.backends import PgBouncer, Redis, certificate
from tests.service.stand_in import spec

pytestmark = pytest.mark.slow


def test_rediss_checks_the_certificate_and_its_name(tmp_path):
    def is_reachable(url):
        return Queue(Settings(home=tmp_path, broker_url=url)).is_reachable()

    right, misnamed = certificate(tmp_path), certificate(tmp_path, "127.0.0.2")
    with closing(Redis(tls=right)) as server:
        assert is_reachable(f"{server.tls_url}?ssl_ca_certs={right[0]}")
        assert not is_reachable(server.tls_url)
        assert not is_reachable(f"{server.tls_url}?ssl_ca_certs={misnamed[0]}")
        assert is_reachable(f"{server.tls_url}?ssl_cert_reqs=none")
    with closing(Redis(tls=misnamed)) as server:
        trusting = f"{server.tls_url}?ssl_ca_certs={misnamed[0]}"
        assert not is_reachable(trusting)
        assert is_reachable(f"{trusting}&ssl_check_hostname=false")


def test_an_acknowledgement_that_redis_misses_still_frees_the_worker_for_another_message(tmp_path):
    with closing(Redis()) as server:
        queue = Queue(Settings(home=tmp_path, broker_url=server.url))
        queue.publish([("job", "analysis.any")])
        with queue.celery.connection_for_read() as connection:
            channel = connection.default_channel
            channel.basic_qos(prefetch_count=1)
            message = channel.basic_get("analysis.any")
            channel.qos.append(message, message.delivery_tag)
            assert not channel.qos.can_consume()
            server.close()
            with pytest.raises(redis.ConnectionError):
                message.ack()
            assert channel.qos.can_consume()
            server.start()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-c statement_timeout=77s", ("77s", "20s")),
        ("-c idle_in_transaction_session_timeout=9s", ("0", "9s")),
    ],
)
def test_options_in_a_postgresql_url_are_kept(make_store, postgres, options, expected):
    query = f"options={options.replace(' ', '%20').replace('=', '%3D')}&connect_timeout=11"
    with make_store(database_url=f"{postgres.new_database()}?{query}").database.write() as connection:
        names = ("statement_timeout", "idle_in_transaction_session_timeout")
        assert tuple(connection.scalar(text(f"SHOW {name}")) for name in names) == expected
        assert connection.connection.driver_connection.info.get_parameters()["connect_timeout"] == "11"


def test_a_job_goes_through_pgbouncer_pooling_by_transaction(make_store, postgres):
    with closing(PgBouncer(postgres.new_database())) as bouncer:
        # Two clients share one connection to PostgreSQL, and repeat enough for psycopg to prepare statements.
        server, worker = (make_store(database_url=bouncer.url) for _ in range(2))
        for _ in range(8):
            attempts.claim(worker, jobs.submit(server, expand(spec())).id, "worker").succeed({})
            assert {
                job.state for store in (server, worker) for job in jobs.search(store, jobs.JobFilter()).jobs
            } == {"succeeded"}
        with worker.database.write() as connection:
            assert connection.scalar(text("SHOW idle_in_transaction_session_timeout")) == "20s"
