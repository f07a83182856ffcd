"""Errors that have an HTTP status of their own. Any other `InputError` is a 422."""

from dcorlab.base.errors import InputError
from dcorlab.service.schemas import Dependant


class NotFoundError(InputError):
    status = 404


class ConflictError(InputError):
    """The request is sound, but not in the state that things are in."""

    status = 409


class InUseError(ConflictError):
    def __init__(self, message: str, dependants: list[Dependant]) -> None:
        super().__init__(message)
        self.dependants = dependants


class FilesUnavailableError(OSError):
    """The object store does not answer, or says to try again later."""


class NotDeletedError(InputError):
    status = 502
