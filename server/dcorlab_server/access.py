"""Who may talk to the server. This is ASGI middleware, since dependencies guard no mount and no websocket."""

import hashlib
import hmac
import ipaddress
from urllib.parse import urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dcorlab.service.store.settings import Settings
from dcorlab_server.problems import problem

COOKIE = "dcorlab_session"
MAX_BODY_BYTES = 2**20
_OPEN_PATHS = ("/api/v1/health", "/login", "/logout")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def session_value(token: str) -> str:
    """What a browser holds in place of the token. Changing the token ends every session."""
    return hmac.new(token.encode(), b"dcorlab session", hashlib.sha256).hexdigest()


def same_secret(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


class AccessControl:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._token = settings.token.get_secret_value() if settings.token else None
        self._hosts = settings.allowed_hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif (refusal := self._refusal(HTTPConnection(scope))) is None:
            await self._app(scope, _limit_body(scope, receive), _harden(send))
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            await refusal(scope, receive, send)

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
        if self._token is None or path in _OPEN_PATHS or _has_token(request, self._token):
            return None
        if not path.startswith("/api/") and "text/html" in request.headers.get("accept", ""):
            query = request.scope["query_string"].decode("latin-1")
            return RedirectResponse(
                f"/login?{urlencode({'next': f'{path}?{query}' if query else path})}", 303
            )
        detail = "The token is missing or wrong. Send `Authorization: Bearer TOKEN`, or set DCORLAB_TOKEN."
        return problem(401, detail, headers={"WWW-Authenticate": "Bearer"})

    def _knows(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        # A page that points its own name at this machine has no token, so with one any name is safe.
        return is_loopback(name) or name in self._hosts or (self._token is not None and not self._hosts)


def _has_token(request: HTTPConnection, token: str) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and same_secret(given.strip(), token):
        return True
    return same_secret(request.cookies.get(COOKIE, ""), session_value(token))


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
