import os
import socket
import threading
from contextlib import closing, contextmanager

import pytest
import uvicorn

from dcorlab.client import Client
from dcorlab.service.processes import open_store
from dcorlab.service.store import attempts
from dcorlab.service.store.settings import Settings
from dcorlab_server.app import create_app
from tests.live import clean_environment, wait_until
from tests.service import stand_in
from tests.service.backends import Postgres


@pytest.fixture(autouse=True)
def own_settings(monkeypatch):
    """Keep the developer's own service out of reach."""
    for name in set(os.environ) - set(clean_environment()):
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database_url(request):
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None


@pytest.fixture
def make_store(tmp_path):
    opened = []

    def make_store(**settings):
        stand_in.environment(tmp_path / "home")
        opened.append(open_store(Settings(home=tmp_path / "home", **settings)))
        return opened[-1]

    yield make_store
    for store in opened:
        store.database.engine.dispose()


@pytest.fixture
def store(make_store, database_url):
    """A store on each database in turn."""
    return make_store(database_url=database_url)


@pytest.fixture
def serve():
    """Serve a store's API from a thread, with no worker."""

    @contextmanager
    def serve(store):
        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(uvicorn.Config(create_app(store), log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        token = store.settings.token and store.settings.token.get_secret_value()
        try:
            with Client(f"http://127.0.0.1:{listener.getsockname()[1]}", token) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()

    return serve


@pytest.fixture
def client(store, serve):
    with serve(store) as client:
        yield client


@pytest.fixture
def finish(store, tmp_path):
    """Play the worker: end a job well, with `files` as its artifacts."""

    def finish(job, files):
        attempt = attempts.claim(store, job.id, "worker")
        for path, content in files.items():
            (file := tmp_path / "out" / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(content)
        store.files.take(tmp_path / "out", f"{attempt.folder}/artifacts")
        attempt.record_provenance({"device": "cpu"})
        attempt.succeed({"knn": {"shape": 0.98}})

    return finish
