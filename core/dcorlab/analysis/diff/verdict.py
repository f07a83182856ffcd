"""May the new model ship, and can the old index stay? The decision, then its reasons."""

from collections.abc import Mapping, Sequence
from typing import Any

from dcorlab.analysis.diff.changes import Changes, ScoreChange
from dcorlab.base.requirements import Requirement

ENOUGH_RECALL = 0.9
_TOLERABLE_RECALL = 0.8
_NAMED_SLICES = 3


def verdict(
    changes: Changes,
    names: Sequence[str],
    label: str,
    required: Sequence[Requirement],
    summary: Mapping[str, Any],
) -> str:
    """One finding on each line."""
    before, after = names
    changed = [layer.name for layer in changes.layers if layer.has_changed]
    lines = [_gate(after, required, summary)] if required else []
    if not changed:
        return "\n".join(
            [*lines, f"Nothing changed: {after} gives the features of {before}, up to rounding."]
        )

    labels = "the labels" if label == "label" else repr(label)
    scores = [score for score in (changes.knn, changes.probe) if score]
    damaged = [each for each in changes.slices if each.is_damaged]
    harms = [f"is worse at {labels} than {before}"] * any(score.change.sign < 0 for score in scores)
    harms += [
        f"changed the samples with {each.column} = {each.value} more than the rest" for each in damaged[:1]
    ]
    if harms:
        lines.append(f"Look before you ship: {after} {', and '.join(harms)}.")
    lines.append(_index(changes, before, after))
    lines.append(
        f"With all vectors replaced, a sample keeps {changes.neighbors_kept.percent} of its {changes.k} "
        f"nearest neighbours; dCor² between the two models is {changes.layers[-1].similarity}."
    )
    if scores:
        lines.append(" ".join(f"Held-out {score.metric} on {labels} {_move(score)}." for score in scores))
    for each in damaged[:_NAMED_SLICES]:
        assert each.kept and each.gap
        lines.append(
            f"Samples with {each.column} = {each.value} keep {each.kept.value:.1%} of their neighbours, "
            f"{(-each.gap).points} less than the rest."
        )
    if changes.slices and not damaged:
        lines.append("No slice clearly changed more than the rest.")
    if len(changes.layers) > 1:
        lines.append(
            f"{len(changed)} of the {len(changes.layers)} matched layers changed; the first is {changed[0]}."
        )
    return "\n".join(lines)


def _gate(after: str, required: Sequence[Requirement], summary: Mapping[str, Any]) -> str:
    failed = [
        f"{each} ({'not measured' if (value := each.value_in(summary)) is None else f'it is {value:.6g}'})"
        for each in required
        if not each.holds(summary)
    ]
    if failed:
        return f"Do not ship {after}: it fails {' and '.join(failed)}."
    return f"Ship it: {after} meets {' and '.join(map(str, required))}."


def _index(changes: Changes, before: str, after: str) -> str:
    drop_in, aligned = changes.drop_in_recall, changes.aligned_recall
    if drop_in is None:
        as_it_is = f"Vectors of {after} have another width than those of {before}"
    else:
        as_it_is = (
            f"Queries from {after} find {drop_in.percent} of their old neighbours in the index of {before}"
        )
        if drop_in.value >= ENOUGH_RECALL:
            return f"The old index can stay. {as_it_is}."
        if drop_in.value >= max(_TOLERABLE_RECALL, changes.neighbors_kept.value):
            return f"The old index can stay: a new one would change the results more. {as_it_is}."
    decision = (
        "The old index can stay only if queries go through a linear map."
        if aligned.value >= ENOUGH_RECALL
        else "Rebuild the index."
    )
    what = " of their old neighbours" * (drop_in is None)
    return f"{decision} {as_it_is}; after a linear map, queries find {aligned.percent}{what}."


def _move(score: ScoreChange) -> str:
    return f"{score.change.as_change}, from {score.before.value:.1%} to {score.after.value:.1%}"
