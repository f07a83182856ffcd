"""A private PostgreSQL and a private Redis, each on a free loopback port."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest
import redis

from tests.live import wait_until

PASSWORD = "open-sesame-7731"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, fsync=False):
        """A crash of the process loses nothing even without `fsync`, and recovery is quicker."""
        self._fsync = "on" if fsync else "off"
        candidates = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
        if not (found := next(filter(None, candidates), None)):
            pytest.skip("needs PostgreSQL's initdb and postgres")
        self._programs = Path(found).resolve().parent
        self._folder = Path(tempfile.mkdtemp(prefix="dcorlab-postgres-"))
        self._options = {"cwd": self._folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self._options["user"] = "nobody"
            shutil.chown(self._folder, "nobody")
        self._port = free_port()
        initdb = [
            self._programs / "initdb",
            "data",
            "-U",
            "dcorlab",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run([*initdb, "--no-locale"], check=True, **self._options)
        self.start()

    def start(self):
        command = [
            self._programs / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self._port),
            "-k",
            "",
        ]
        self._process = subprocess.Popen([*command, "-c", f"fsync={self._fsync}"], **self._options)
        wait_until(self._answers, "PostgreSQL")

    def stop(self):
        """As a crash does: connections break, and the next start recovers from the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def _url(self, name):
        return f"postgresql://dcorlab:{PASSWORD}@127.0.0.1:{self._port}/{name}"

    def _answers(self):
        try:
            psycopg.connect(self._url("postgres")).close()
        except psycopg.OperationalError:
            assert self._process.poll() is None, "PostgreSQL did not start"
            return False
        return True


class Redis:
    def __init__(self):
        if not shutil.which("redis-server"):
            pytest.skip("needs redis-server")
        self._port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self._port}/0"
        self.start()

    def start(self):
        """Always empty, since it saves nothing."""
        options = ["--bind", "127.0.0.1", "--port", str(self._port), "--save", "", "--requirepass", PASSWORD]
        self.process = subprocess.Popen(["redis-server", *options], stdout=subprocess.DEVNULL)
        self.client = redis.Redis.from_url(self.url)
        wait_until(self._answers, "Redis")

    def close(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            assert self.process.poll() is None, "Redis did not start"
            return False
