"""Trade the token for a cookie, since a browser cannot add a header to pictures and websockets."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from dcorlab.service.store import Store, sessions
from dcorlab_server.access import COOKIE, same_secret
from dcorlab_server.dependencies import StoreDep

router = APIRouter(include_in_schema=False)

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>Sign in to dcorlab</title>
<form method="post" style="font: 1rem system-ui; display: grid; gap: .75rem; width: 20rem; margin: 20vh auto">
  <h1 style="margin: 0">dcorlab</h1>
  <label for="token">{prompt}</label>
  <input id="token" name="token" type="password" required autofocus style="font: inherit; padding: .5rem">
  <button style="font: inherit; padding: .5rem">Sign in</button>
</form>
</html>
"""


@router.get("/login")
async def login_page() -> HTMLResponse:
    return HTMLResponse(_PAGE.format(prompt="Enter this server's access token."))


@router.post("/login")
def log_in(
    request: Request,
    store: StoreDep,
    given: Annotated[str, Form(alias="token")] = "",
    destination: Annotated[str, Query(alias="next")] = "/",
) -> Response:
    # Only a path on this server: browsers take //host and /\host for another site.
    response = RedirectResponse(destination if re.fullmatch(r"/\w[^\s\\]*", destination) else "/", 303)
    if store.settings.token is not None:
        token = store.settings.token.get_secret_value()
        if not same_secret(given.strip(), token):
            return HTMLResponse(_PAGE.format(prompt="That token is wrong. Try again."), 401)
        secure = request.headers.get("origin", str(request.url)).startswith("https:")
        _end_session(request, store)
        secret = sessions.begin(store)
        response.set_cookie(COOKIE, secret, store.settings.session_seconds, secure=secure, httponly=True)
    return response


@router.api_route("/logout", methods=["GET", "POST"])
def log_out(request: Request, store: StoreDep) -> Response:
    _end_session(request, store)
    response = RedirectResponse("/login" if store.settings.token else "/", 303)
    response.delete_cookie(COOKIE, httponly=True)
    return response


def _end_session(request: Request, store: Store) -> None:
    if store.settings.token and (secret := request.cookies.get(COOKIE)):
        sessions.end(store, secret)
