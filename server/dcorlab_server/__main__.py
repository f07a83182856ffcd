"""`python -m dcorlab_server`: the API and the dashboard. Prints its address once it answers."""

import argparse
import gc
import logging
import os
import signal
import socket
import threading

import uvicorn

from dcorlab.base.errors import InputError
from dcorlab.service.processes import open_store, service, watch_parent
from dcorlab.service.store.settings import Settings
from dcorlab_server.access import is_loopback
from dcorlab_server.app import create_app


class _Server(uvicorn.Server):
    url: str

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            gc.freeze()  # a full collection would walk every imported module, and stall requests meanwhile
            print(f"dcorlab is serving at {self.url}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--no-dashboard", action="store_true")
    parser.add_argument("--stop-with-parent", action="store_true", help="stop when standard input closes")
    options = parser.parse_args()
    if options.stop_with_parent:
        watch_parent(lambda: os.kill(os.getpid(), signal.SIGTERM))

    with service("server") as settings:
        listener = _listen(options.host, options.port, settings)
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(options.host, options.host)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        if settings.allowed_hosts:
            settings.allowed_hosts.append(host)  # the dashboard calls the API by this name
        dashboard = None
        if not options.no_dashboard:
            from dcorlab_dashboard.app import create_app as create_dashboard

            os.environ["DCORLAB_URL"] = url
            dashboard = create_dashboard()
            _reclaim_server_logs()
        app = create_app(open_store(settings), dashboard)
        threading.Thread(target=app.state.catalogue.get, daemon=True).start()
        server = _Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=3))
        server.url = url
        # uvicorn raises the signal again when it has shut down; Python's handler would print a traceback.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        server.run([listener])


def _reclaim_server_logs() -> None:
    # Streamlit gives uvicorn's loggers a handler of its own, which is chatty and hides no secrets.
    for name in ("uvicorn", "uvicorn.error", "uvicorn.asgi", "websockets"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.WARNING)


def _listen(host: str, port: int, settings: Settings) -> socket.socket:
    if settings.token is None and not is_loopback(host):
        raise InputError(
            f"Listening on {host!r} lets other machines in, so set DCORLAB_TOKEN first, "
            "for example to the output of `openssl rand -hex 24`."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InputError(
            f"Cannot listen on {host} port {port}: {cause}. Choose another with --port."
        ) from None


if __name__ == "__main__":
    main()
