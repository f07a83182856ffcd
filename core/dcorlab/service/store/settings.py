"""The service's settings. Each is read from the environment variable `DCORLAB_<NAME>`."""

import os
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from pydantic import ByteSize, Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from dcorlab.base.home import default_home


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DCORLAB_", env_ignore_empty=True, hide_input_in_errors=True)

    home: Path = Field(default_factory=default_home)
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    artifacts_url: SecretStr | None = None
    token: SecretStr | None = None
    session_seconds: int = Field(30 * 24 * 3600, ge=1)
    data_roots: Annotated[list[Path], NoDecode] = []
    allowed_hosts: Annotated[list[str], NoDecode] = []
    lease_seconds: float = Field(30, ge=2)
    max_attempts: int = Field(3, ge=1)
    visibility_timeout_seconds: int = Field(3600, ge=1)
    job_memory: ByteSize | None = Field(None, gt=0)
    # Replaces `python -m dcorlab_worker.child`, which documents what the command must do.
    job_command: str | None = None

    @field_validator("data_roots", mode="before")
    @classmethod
    def _split_paths(cls, given: Any) -> Any:
        return [path for path in given.split(os.pathsep) if path] if isinstance(given, str) else given

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _split_hosts(cls, given: Any) -> Any:
        return given.lower().replace(",", " ").split() if isinstance(given, str) else given

    @field_validator("home")
    @classmethod
    def _resolve_home(cls, home: Path) -> Path:
        return home.expanduser().resolve()

    @field_validator("data_roots")
    @classmethod
    def _resolve_roots(cls, roots: list[Path]) -> list[Path]:
        return [root.expanduser().resolve() for root in roots]

    @property
    def cache_dir(self) -> Path:
        """Local, and safe to prune."""
        return self.home / "cache"

    @property
    def scratch_dir(self) -> Path:
        """Local files of the jobs and uploads in progress."""
        return self.home / "scratch"

    @property
    def logs_dir(self) -> Path:
        """The raw output of jobs' processes, for whoever operates the machine."""
        return self.home / "logs"

    def log_file(self, job_id: str) -> Path:
        self.logs_dir.mkdir(parents=True, exist_ok=True)
        return self.logs_dir / f"{job_id}.log"

    def redact(self, text: str) -> str:
        """`text` without the token, or any password of the three URLs."""
        urls = [url for url in (self.database_url, self.broker_url, self.artifacts_url) if url]
        for password in filter(None, (urlsplit(url.get_secret_value()).password for url in urls)):
            for spelling in (password, unquote(password)):
                text = text.replace(f":{spelling}@", ":***@")
        return text.replace(self.token.get_secret_value(), "***") if self.token else text
