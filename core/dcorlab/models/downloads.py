"""Say which download failed, and why."""

from collections.abc import Iterator
from contextlib import contextmanager

from dcorlab.base.errors import InputError

_BY_STATUS = {
    401: "the hub does not know it, or it is private or gated and HF_TOKEN gives no access",
    403: "the hub refuses access; a gated model needs HF_TOKEN",
    404: "the hub does not have it",
    429: "the hub asks for fewer requests; try again later",
}


@contextmanager
def downloading(what: str) -> Iterator[None]:
    """Turn a failure to fetch or open `what` into an error for the user."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the hub's client, its HTTP library and the file readers share no base class
        raise InputError(f"Could not load {what}: {_reason(error)}.") from error


def _reason(error: BaseException) -> str:
    # The hub's client reports a 404 as a connection problem; the truth is further down the chain.
    chain = [error]
    while chain[-1].__cause__ is not None:
        chain.append(chain[-1].__cause__)
    for link in chain:
        if status := getattr(getattr(link, "response", None), "status_code", None):
            return f"{_BY_STATUS.get(status, 'the hub answered with an error')} (HTTP {status})"
    root = chain[-1]
    return f"{type(root).__name__}: {' '.join(str(root).split())[:300].rstrip('.')}"
