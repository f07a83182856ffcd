"""From a spec as the user wrote it to the jobs that it asks for. A list in place of a value is a sweep."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from pydantic import ValidationError

from dcorlab.base.errors import InputError
from dcorlab.specs.base import FieldError, Spec
from dcorlab.specs.kinds import find_kind

MAX_JOBS = 100


class SpecError(InputError):
    def __init__(self, errors: Sequence[FieldError]) -> None:
        self.errors = list(errors[:20])
        super().__init__(" ".join(f"{e.field}: {e.message}" if e.field else e.message for e in self.errors))

    @classmethod
    def at(cls, field: str | None, message: str) -> "SpecError":
        return cls([FieldError(field=field, message=message)])


def is_sweep(given: Any) -> bool:
    spec = find_kind(given).spec
    return "seeds" in given or any(isinstance(given.get(name), list) for name in _scalars(spec))


def expand(given: Any) -> list[Spec]:
    """One validated spec per combination of the swept values; the last field varies fastest."""
    try:
        spec = find_kind(given).spec
    except InputError as error:
        raise SpecError.at("kind" if isinstance(given, Mapping) else None, str(error)) from None
    fields = dict(given)
    if "seeds" in fields:
        if "seed" in fields or not isinstance(fields["seeds"], list):
            raise SpecError.at("seeds", "Give a list such as [0, 1, 2], and leave 'seed' out.")
        fields["seed"] = fields.pop("seeds")
    swept = {
        name: value for name, value in fields.items() if isinstance(value, list) and name in _scalars(spec)
    }
    for name, values in swept.items():
        if not values:
            raise SpecError.at(name, "A sweep needs at least one value.")
    if (count := math.prod(map(len, swept.values()))) > MAX_JOBS:
        raise SpecError.at(
            None, f"The sweep over {', '.join(swept)} has {count:,} jobs; the limit is {MAX_JOBS}."
        )
    try:
        combinations = (
            dict(zip(swept, values, strict=True)) for values in itertools.product(*swept.values())
        )
        return [spec.model_validate(fields | combination) for combination in combinations]
    except ValidationError as error:
        raise SpecError([field_error(problem) for problem in error.errors()[:20]]) from None


def differences(specs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """What sets each resolved spec of a sweep apart. Fields that only follow a swept preset are left out."""

    def varies(name: str, among: Sequence[Mapping[str, Any]]) -> bool:
        return any(spec[name] != among[0][name] for spec in among)

    presets = {spec.get("preset") for spec in specs}
    groups = [[spec for spec in specs if spec.get("preset") == preset] for preset in presets]
    names = [name for name in specs[0] if any(varies(name, group) for group in groups)]
    names = ["preset", *names] if len(presets) > 1 else names
    return [{name: spec[name] for name in names} for spec in specs]


def field_error(problem: Mapping[str, Any]) -> FieldError:
    """One of pydantic's errors, for the user."""
    message = problem["msg"].removeprefix("Value error, ")[:1000]
    if problem["type"] == "string_pattern_mismatch" and r"\x00" in message:
        message = "Must be one line of text"
    field = str(problem["loc"][0]) if problem["loc"] else None
    # A spec's own checks of its field names and its preset come before pydantic's, and have no location.
    if field is None and (unknown := re.match(r"Unknown (?:field '(.{1,200}?)'|(preset))", message)):
        field = unknown[1] or unknown[2]
    return FieldError(field=field, message=message if message.endswith((".", "?")) else f"{message}.")


@cache
def _scalars(spec: type[Spec]) -> frozenset[str]:
    return frozenset(
        name
        for name, schema in spec.model_json_schema()["properties"].items()
        if all(option.get("type") != "array" for option in schema.get("anyOf", [schema]))
    )
