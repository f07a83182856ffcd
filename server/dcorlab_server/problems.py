"""Every refusal has one shape, `schemas.Problem`, and none carries a traceback."""

import json
import logging
from collections.abc import Mapping, Sequence

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from dcorlab.base.errors import InputError
from dcorlab.base.failures import is_full_disk
from dcorlab.service.store.database import UNAVAILABLE, reason
from dcorlab.service.store.errors import FilesUnavailableError
from dcorlab.specs.sweep import SpecError, field_error

log = logging.getLogger(__name__)


def problem(
    status: int, detail: str, headers: Mapping[str, str] | None = None, **lists: Sequence[BaseModel]
) -> Response:
    # Escaped to ASCII, since a message may quote text that is not valid Unicode.
    listed = {name: [each.model_dump() for each in entries] for name, entries in lists.items()}
    body = json.dumps({"detail": detail, "errors": [], **listed})
    return Response(body, status, headers, media_type="application/json")


def unavailable(error: Exception) -> Response:
    what = "file store" if isinstance(error, FilesUnavailableError) else "database"
    log.warning("The %s is unavailable: %s", what, reason(error))
    return problem(503, f"The {what} is unavailable. Try again shortly.", headers={"Retry-After": "2"})


def handle_errors(app: FastAPI) -> None:
    for kind in (InputError, RequestValidationError, HTTPException, *UNAVAILABLE, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        # A location starts with "body", "query" or the like, and a syntax error's goes on with a position.
        fields = [
            (each, [part for part in each["loc"][1:] if isinstance(part, str)]) for each in error.errors()
        ]
        error = SpecError([field_error({**each, "loc": location}) for each, location in fields])
    if isinstance(error, InputError):
        lists = {name: getattr(error, name) for name in ("errors", "dependants") if hasattr(error, name)}
        return problem(getattr(error, "status", 422), str(error), **lists)
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail, headers=error.headers)
    if is_full_disk(error):
        return problem(507, "The server's disk is full. Free some space; see `dcorlab prune`.")
    if isinstance(error, UNAVAILABLE):
        return unavailable(error)
    return problem(500, "Something went wrong in the server. Its log has the details.")
