"""Stream a request's body to disk."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import anyio
from fastapi import Depends, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from dcorlab.base.errors import InputError
from dcorlab.data.limits import current_limits
from dcorlab.service.store import Store, inputs, intake
from dcorlab.service.store.inputs import InputType
from dcorlab.specs.reading import ReadOptions

CheckSize = Annotated[
    int | None,
    Query(ge=0, description="Upload nothing: answer 204 if a file of this many bytes would be taken in."),
]


async def _options_in_query(request: Request) -> ReadOptions:
    pairs = request.query_params.multi_items()
    return ReadOptions.from_pairs(pair for pair in pairs if pair[0] not in ("filename", "check_size"))


Options = Annotated[ReadOptions, Depends(_options_in_query)]

# The arguments of every upload's route.
UPLOAD: dict[str, Any] = {
    "status_code": 201,
    "responses": {204: {"description": "With `check_size`: go ahead."}},
    "openapi_extra": {
        "requestBody": {
            "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
        }
    },
}
_OPTION_PARAMETERS = [
    {"name": name, "in": "query", "description": schema["description"], "schema": schema}
    for name, schema in ReadOptions.model_json_schema()["properties"].items()
]
UPLOAD_WITH_OPTIONS = UPLOAD | {"openapi_extra": UPLOAD["openapi_extra"] | {"parameters": _OPTION_PARAMETERS}}


async def check_upload(request: Request, store: Store, type: InputType, name: str, size: int | None) -> None:
    """All that can be refused before the body is read."""
    declared = int(request.headers.get("content-length", 0))
    current_limits().check("upload_bytes", declared if size is None else size, "The upload")
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InputError("Send the file itself as the body, as `curl -T FILE` does, not a form.")
    await run_in_threadpool(inputs.check_name, store, type, name)


@asynccontextmanager
async def received(request: Request, store: Store, file_name: str) -> AsyncIterator[Path]:
    """The body as a file, which is gone afterwards."""
    limits, cleanup = current_limits(), ExitStack()
    try:
        file = await run_in_threadpool(cleanup.enter_context, intake.staging_folder(store)) / file_name
        size = 0
        async with await anyio.open_file(file, "wb") as output:
            async for chunk in request.stream():
                size += len(chunk)
                limits.check("upload_bytes", size, "The upload")
                await output.write(chunk)
        if not size:
            raise InputError("The upload is empty.")
        yield file
    except ClientDisconnect:
        raise InputError("The upload was broken off.") from None
    finally:
        with anyio.CancelScope(shield=True):
            await run_in_threadpool(cleanup.close)
