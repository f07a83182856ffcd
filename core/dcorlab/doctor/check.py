"""One finding about this machine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "absent", "failed"]  # a machine need not have everything
    detail: str
    seconds: float | None = None
    error: float | None = None  # the largest difference from float64


def attempt(name: str, check: Callable[[], Check | str]) -> Check:
    """Whatever a check raises is its finding, so that the others still run."""
    try:
        found = check()
    except Exception as error:
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        return Check(name, "failed", cause[:500] or type(error).__name__)
    return Check(name, "ok", found) if isinstance(found, str) else found
