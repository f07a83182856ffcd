"""Errors whose message is written for the user."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from math import inf
from numbers import Integral, Real


class InputError(ValueError):
    """Something the user can put right. The message says what, and is shown as it stands."""


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest valid name, or a few to choose from."""
    by_lowercase = {option.lower(): option for option in valid}
    if nearest := get_close_matches(name.lower()[:200], by_lowercase, n=1, cutoff=0.5):
        return f" Did you mean {by_lowercase[nearest[0]]!r}?"
    if not by_lowercase:
        return ""
    options = list(by_lowercase.values())
    return f" Choose from {', '.join(options[:8])}{', ...' if len(options) > 8 else '.'}"


def check_between(name: str, value: object, low: float, high: float = inf) -> None:
    """Refuse a keyword outside its range. If `low` is an integer, the value must be one too."""
    kind, noun = (Integral, "a whole number") if isinstance(low, int) else (Real, "a number")
    if isinstance(value, bool) or not isinstance(value, kind) or not low <= float(value) <= high:
        allowed = f"from {low:,} to {high:,}" if high < inf else f"of at least {low:,}"
        raise InputError(f"{name!r} must be {noun} {allowed}, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name!r} cannot be {value!r}.{did_you_mean(str(value), choices)}")
