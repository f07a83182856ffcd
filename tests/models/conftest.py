import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants


class Hub(ThreadingHTTPServer):
    """As much of the Hugging Face hub as downloads need, on this machine."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits, self.files, self.requests = {}, {}, []

    def publish(self, repository, folder, revision="main"):
        """Returns the commit."""
        files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
        commit = hashlib.sha1(f"{len(self.files)}".encode()).hexdigest()
        self.files[commit] = {name: file.read_bytes() for name, file in files.items()}
        self.commits |= {(repository, revision): commit, (repository, commit): commit}
        return commit

    def answer(self, path):
        """The commit and the body. A KeyError is a 404."""
        if asked := re.fullmatch(r"/api/models/([^/]+/[^/]+)/(revision|tree)/([^/]+)", path):
            commit = self.commits[asked[1], unquote(asked[3])]
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for name, data in self.files[commit].items()
            ]
            return commit, json.dumps(
                tree if asked[2] == "tree" else {"id": asked[1], "sha": commit}
            ).encode()
        asked = re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path) or {}
        commit = self.commits[asked[1], unquote(asked[2])]
        return commit, self.files[commit][asked[3]]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(path := urlsplit(self.path).path)
        try:
            commit, body = self.server.answer(path)
        except KeyError:
            self.send_error(404)
            return
        self.send_response(200)
        etag = hashlib.sha1(body).hexdigest()
        for header, value in {"X-Repo-Commit": commit, "ETag": etag, "Content-Length": len(body)}.items():
            self.send_header(header, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with Hub() as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        yield server
        server.shutdown()
