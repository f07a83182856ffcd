"""Going on without the models of a zoo that cannot be read."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from dcorlab.base.errors import InputError
from dcorlab.base.failures import explain, is_full_disk, name_fault
from dcorlab.features.sources import ModelFeatures
from dcorlab.results import Report, Table

_log = logging.getLogger(__name__)


@contextmanager
def noting_failure(model: ModelFeatures, failed: dict[str, str]) -> Iterator[None]:
    """Put the cause in `failed` if the model fails, and free its network either way."""
    try:
        yield
    except Exception as error:  # a model's own code may raise anything
        if is_full_disk(error):
            raise
        _log.warning("%s failed: %s", model.name, error, exc_info=not isinstance(error, InputError))
        failed[model.name] = explain(error) or name_fault(error)
    finally:
        model.source.release()


def check_enough_left(failed: Mapping[str, str], total: int) -> None:
    if failed and total - len(failed) < 2:
        causes = " ".join(f"{name}: {cause}" for name, cause in list(failed.items())[:3])
        raise InputError(f"{len(failed)} of the {total} models failed. {causes}")


def report_failures(report: Report, failed: Mapping[str, str]) -> None:
    report.summary["failed"] = dict(failed)
    if failed:
        report.results["failed"] = Table(
            title="Models that failed",
            columns=["model", "error"],
            rows=[list(item) for item in failed.items()],
        )
        report.warn(*(f"{name} failed and is left out. {cause}" for name, cause in failed.items()))
