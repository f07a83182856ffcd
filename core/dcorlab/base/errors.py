"""Errors whose message is written for the user."""

from collections.abc import Iterable
from difflib import get_close_matches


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
