"""What this machine has fetched and installed, and why a download failed."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path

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


def http_status(error: BaseException) -> int | None:
    """The hub's client reports a 404 as a connection problem; the truth is further down the chain."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    return status or (http_status(error.__cause__) if error.__cause__ else None)


def cached_commit(pinned: str) -> str:
    """The commit that `OWNER/MODEL[@REVISION]` stood for when this machine last fetched it; else empty."""
    from huggingface_hub import snapshot_download

    repository, _, revision = pinned.partition("@")
    try:
        folder = snapshot_download(
            repository, revision=revision or None, local_files_only=True, allow_patterns=[]
        )
    except FileNotFoundError:
        return ""
    return Path(folder).name


def installed_versions(*packages: str) -> dict[str, str]:
    """Of those that are installed. None of them is imported."""
    return {name: found.version for name in packages if (found := next(iter(distributions(name=name)), None))}


def _reason(root: BaseException) -> str:
    if status := http_status(root):
        return f"{_BY_STATUS.get(status, 'the hub answered with an error')} (HTTP {status})"
    while root.__cause__ is not None:
        root = root.__cause__
    return f"{type(root).__name__}: {' '.join(str(root).split())[:300].rstrip('.')}"
