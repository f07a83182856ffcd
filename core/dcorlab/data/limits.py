"""How much input is accepted. Each limit can be set with `DCORLAB_MAX_<NAME>`."""

import os

from pydantic import BaseModel, ByteSize, Field, ValidationError

from dcorlab.base.errors import InputError

_GIB = 2**30


class LimitError(InputError):
    """The input is past a limit. The message names the setting that raises it."""

    status = 413


class Limits(BaseModel):
    upload_bytes: ByteSize = Field(ByteSize(20 * _GIB), gt=0, description="Size of one upload.")
    unpacked_bytes: ByteSize = Field(
        ByteSize(50 * _GIB), gt=0, description="Size of an unpacked archive, or of decoded embeddings."
    )
    files: int = Field(5_000_000, gt=0, description="Files and folders in one dataset.")
    pixels: int = Field(120_000_000, gt=0, description="Pixels in one image.")
    sound_samples: int = Field(200_000_000, gt=0, description="Samples in one sound, over its channels.")
    table_bytes: ByteSize = Field(
        ByteSize(_GIB // 4), gt=0, description="Size of one label table, or of a set of texts."
    )
    embedding_values: int = Field(
        500_000_000, gt=0, description="Rows times dimensions of one array that must be in memory at once."
    )

    def check(self, limit: str, amount: int, subject: str) -> None:
        """Refuse `subject` if its `amount` is past the limit with that name."""
        most = getattr(self, limit)
        if amount > most:
            shown = (
                most.human_readable() if isinstance(most, ByteSize) else f"{most:,} {limit.split('_')[-1]}"
            )
            raise LimitError(f"{subject} is past the limit of {shown}. {_variable(limit)} raises it.")


def current_limits() -> Limits:
    given = {name: value for name in Limits.model_fields if (value := os.environ.get(_variable(name)))}
    try:
        return Limits.model_validate(given)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        raise InputError(f"{_variable(name)} must be a positive amount, not {given[name]!r}.") from error


def _variable(limit: str) -> str:
    return f"DCORLAB_MAX_{limit.upper()}"
