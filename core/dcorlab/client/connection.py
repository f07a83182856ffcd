"""Requests to the REST API, and its refusals as exceptions."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from dcorlab.service.schemas import Dependant, Problem
from dcorlab.specs.base import FieldError

DEFAULT_URL = "http://127.0.0.1:8000"


class ApiError(OSError):
    """A refusal, with a message for the user. `status` is None if the service could not be reached."""

    def __init__(
        self,
        message: str,
        status: int | None = None,
        errors: list[FieldError] | None = None,
        dependants: list[Dependant] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.errors = errors or []
        self.dependants = dependants or []  # the jobs that need what was to be deleted

    @property
    def temporary(self) -> bool:
        return self.status in (None, 502, 503, 504)


def segment(name: str) -> str:
    """A user's text as one part of a URL's path."""
    return quote(name, safe="").replace(".", "%2E")


class Connection:
    def __init__(self, url: str | None = None, token: str | None = None, *, timeout: float = 60) -> None:
        """`url` and `token` default to `DCORLAB_URL` and `DCORLAB_TOKEN`."""
        url = url or os.environ.get("DCORLAB_URL") or DEFAULT_URL
        token = token or os.environ.get("DCORLAB_TOKEN")
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=timeout,
            # A proxy named in the environment cannot reach this machine's loopback.
            mounts={"all://127.0.0.1": None, "all://localhost": None, "all://[::1]": None},
        )

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, Any] | None = None,
        json: Any = None,
        content: bytes | Iterator[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        patient: bool = False,
    ) -> httpx.Response:
        """`params` that are None are left out. `patient` waits for the answer however long it takes."""
        request = self._http.build_request(
            method,
            path,
            params={name: value for name, value in (params or {}).items() if value is not None},
            json=json,
            content=content,
            headers=headers,
            timeout=httpx.Timeout(self._http.timeout.connect, read=None) if patient else self._http.timeout,
        )
        with self._answer(request) as response:
            response.read()
        return response

    def _save(self, path: str, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with self._answer(self._http.build_request("GET", path)) as response, file.open("wb") as out:
            out.writelines(response.iter_bytes())

    @contextmanager
    def _answer(self, request: httpx.Request) -> Iterator[httpx.Response]:
        try:
            with closing(self._http.send(request, stream=True)) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx.TransportError as error:
            raise ApiError(
                f"Cannot reach dcorlab at {self.url} ({error}). Is `dcorlab up` running?"
            ) from None

    def _refusal(self, response: httpx.Response) -> ApiError:
        try:
            problem = Problem.model_validate_json(response.read())
        except ValidationError:
            problem = Problem(detail=f"{self.url} answered {response.status_code} {response.reason_phrase}.")
        return ApiError(problem.detail, response.status_code, problem.errors, problem.dependants)
