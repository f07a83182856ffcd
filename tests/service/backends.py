"""A private PostgreSQL, PgBouncer, Redis and nginx, each on a free loopback port."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path
from urllib.parse import urlsplit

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
            pytest.fail("These tests need PostgreSQL: apt install postgresql", pytrace=False)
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
        wait_until(lambda: _answers(self._url("postgres"), self._process), "PostgreSQL")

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


class PgBouncer:
    """In front of the database at `upstream`, with a single connection to it."""

    def __init__(self, upstream):
        if not (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")):
            pytest.fail("This test needs PgBouncer: apt install pgbouncer", pytrace=False)
        port, behind = free_port(), urlsplit(upstream).port
        self.url = upstream.replace(f":{behind}/", f":{port}/")
        self._folder = Path(tempfile.mkdtemp(prefix="dcorlab-pgbouncer-"))
        self._folder.chmod(0o755)
        settings = ["[databases]", f"* = host=127.0.0.1 port={behind} user=dcorlab", "[pgbouncer]"]
        settings += [
            "listen_addr = 127.0.0.1",
            f"listen_port = {port}",
            "unix_socket_dir =",
            "auth_type = any",
        ]
        settings += ["pool_mode = transaction", "default_pool_size = 1"]
        (file := self._folder / "pgbouncer.ini").write_text("\n".join(settings))
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._process = subprocess.Popen([program, "-q", file], user=user)
        wait_until(lambda: _answers(self.url, self._process), "PgBouncer")

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)


def _answers(url, process):
    try:
        psycopg.connect(url).close()
    except psycopg.OperationalError:
        assert process.poll() is None, f"{process.args[0]} did not start"
        return False
    return True


def certificate(folder, address="127.0.0.1"):
    """A new self-signed certificate for `address`, and its key."""
    if not shutil.which("openssl"):
        pytest.fail("These tests need OpenSSL: apt install openssl", pytrace=False)
    files = folder / f"{address}.crt", folder / f"{address}.key"
    options = f"-x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={address}".split()
    options += ["-addext", f"subjectAltName=IP:{address}", "-out", files[0], "-keyout", files[1]]
    subprocess.run(["openssl", "req", *options], check=True, capture_output=True)
    return files


class Redis:
    def __init__(self, tls=None):
        """With `tls`, a certificate and its key, it also listens at `tls_url`."""
        if not shutil.which("redis-server"):
            pytest.fail("These tests need Redis: apt install redis-server", pytrace=False)
        self._port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self._port}/0"
        self._tls = []
        if tls:
            port = free_port()
            self.tls_url = f"rediss://:{PASSWORD}@127.0.0.1:{port}/0"
            self._tls = ["--tls-port", str(port), "--tls-auth-clients", "no"]
            self._tls += ["--tls-cert-file", tls[0], "--tls-key-file", tls[1]]
        self.start()

    def start(self):
        """Always empty, since it saves nothing."""
        options = ["--bind", "127.0.0.1", "--port", str(self._port), "--save", "", "--requirepass", PASSWORD]
        self.process = subprocess.Popen(["redis-server", *options, *self._tls], stdout=subprocess.DEVNULL)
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


class Nginx:
    """HTTPS in front of `upstream`, set up as docs/deployment.md says."""

    def __init__(self, upstream, folder):
        if not (program := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
            pytest.fail("This test needs nginx: apt install nginx-light", pytrace=False)
        port, (self.certificate, key) = free_port(), certificate(folder)
        self.url = f"https://127.0.0.1:{port}"
        manual = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()
        location = (
            manual.partition("```nginx")[2].partition("```")[0].replace("http://127.0.0.1:8000", upstream)
        )
        spools = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(
            f"""daemon off; master_process off; pid nginx.pid; events {{}}
            http {{ access_log off; {" ".join(f"{name}_temp_path {name};" for name in spools)}
              server {{ listen 127.0.0.1:{port} ssl; ssl_certificate {self.certificate};
                ssl_certificate_key {key}; {location} }} }}"""
        )
        self._process = subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
        wait_until(lambda: (folder / "nginx.pid").exists() or self._process.poll() is not None, "nginx")

    def close(self):
        self._process.kill()
        self._process.wait()
