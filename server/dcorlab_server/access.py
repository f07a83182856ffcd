"""Who may talk to the server. This is ASGI middleware, since dependencies guard no mount and no websocket."""

import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlencode, urlsplit

import anyio
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dcorlab.service.store import Store, sessions
from dcorlab.service.store.database import UNAVAILABLE
from dcorlab_server.problems import problem, unavailable

COOKIE = "dcorlab_session"
MAX_BODY_BYTES = 2**20
_OPEN_PATHS = ("/api/v1/health", "/login", "/logout")
_CLOSE = {"type": "websocket.close", "code": 1008}
_SESSION_CHECK_SECONDS = 1


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def same_secret(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


class AccessControl:
    def __init__(self, app: ASGIApp, store: Store) -> None:
        self._app, self._store = app, store
        self._token = store.settings.token.get_secret_value() if store.settings.token else None
        self._hosts = store.settings.allowed_hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        request = HTTPConnection(scope)
        needs_session = scope["path"] not in _OPEN_PATHS and not self._has_token(request)
        refusal = self._refusal(request)
        if refusal is None and needs_session:
            try:
                refusal = None if await self._is_signed_in(request) else _sign_in(request)
            except UNAVAILABLE as error:
                refusal = unavailable(error)
        if refusal is not None:
            await (send(_CLOSE) if scope["type"] == "websocket" else refusal(scope, receive, send))
        elif scope["type"] == "websocket" and needs_session:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._close_with_session, request, send)
                await self._app(scope, receive, send)
                tasks.cancel_scope.cancel()
        else:
            await self._app(scope, _limit_body(scope, receive), _harden(send))

    def _has_token(self, request: HTTPConnection) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return self._token is None or (scheme.lower() == "bearer" and same_secret(given.strip(), self._token))

    async def _is_signed_in(self, request: HTTPConnection) -> bool:
        secret = request.cookies.get(COOKIE)
        return bool(secret) and await run_in_threadpool(sessions.is_open, self._store, secret or "")

    async def _close_with_session(self, request: HTTPConnection, send: Send) -> None:
        """An open page gets all that it shows through its websocket. Any server may end the session."""
        is_signed_in = True
        while is_signed_in:
            await anyio.sleep(_SESSION_CHECK_SECONDS)
            with suppress(*UNAVAILABLE):
                is_signed_in = await self._is_signed_in(request)
        with suppress(OSError, RuntimeError):  # the page has just closed it
            await send(_CLOSE)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        path, host = request.scope["path"], request.headers.get("host", "").lower()
        if not self._knows(host):
            return problem(
                403, f"This server does not answer to {host!r}. Add the name to DCORLAB_ALLOWED_HOSTS."
            )
        origin = request.headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return problem(403, "Pages from other sites may not use this server.")
        if "\0" in path or b"%00" in request.scope["query_string"]:
            return problem(400, "The address contains a NUL character.")
        return None

    def _knows(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        # A page that points its own name at this machine has no token, so with one any name is safe.
        return is_loopback(name) or name in self._hosts or (self._token is not None and not self._hosts)


def _sign_in(request: HTTPConnection) -> Response:
    path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    if not path.startswith("/api/") and "text/html" in request.headers.get("accept", ""):
        return RedirectResponse(f"/login?{urlencode({'next': f'{path}?{query}' if query else path})}", 303)
    detail = "The token is missing or wrong. Send `Authorization: Bearer TOKEN`, or set DCORLAB_TOKEN."
    return problem(401, detail, headers={"WWW-Authenticate": "Bearer"})


def _limit_body(scope: Scope, receive: Receive) -> Receive:
    """Cap the bodies that are read into memory. Uploads are PUT, and have limits of their own."""
    if scope.get("method") not in ("POST", "PATCH") or scope["path"].startswith("/ui/"):
        return receive
    received = 0

    async def limited() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > MAX_BODY_BYTES:
            raise HTTPException(
                413, f"The request's body is over the limit of {MAX_BODY_BYTES // 2**20} MiB."
            )
        return message

    return limited


def _harden(send: Send) -> Send:
    async def hardened(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            headers.setdefault("X-Frame-Options", "SAMEORIGIN")
            headers.setdefault("X-Content-Type-Options", "nosniff")
        await send(message)

    return hardened
