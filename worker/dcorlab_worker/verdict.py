"""How a job's process tells its supervisor the outcome."""

from typing import Any

from pydantic import BaseModel


class Verdict(BaseModel):
    """One line of JSON on standard output. A process that ends without one has crashed."""

    error: str | None = None
    summary: dict[str, Any] = {}
