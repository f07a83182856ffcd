"""Phrases that the verdicts of all training jobs share."""

from collections.abc import Mapping

from dcorlab.results import Measurement
from dcorlab.results.wording import listed

ONE_SEED = "This is one training run: the intervals cover the choice of held-out images, not of the seed."


def effect_on(measure: str, gains: Mapping[str, Measurement]) -> str:
    """What a method does to `measure`, after its subject: where it clearly gains, and what it pays."""
    raised, lowered = (listed([name for name in gains if gains[name].sign == sign]) for sign in (1, -1))
    if raised and lowered:
        return f"raises {measure} on {raised}, but lowers it on {lowered}"
    if raised or lowered:
        return f"{'raises' if raised else 'lowers'} {measure} on {raised or lowered}"
    return f"makes no clear difference to {measure}"
