"""The conclusion in words. It says "knows" only on the probes' evidence."""

from dcorlab.analysis.information.findings import Findings
from dcorlab.results import Measurement

_LISTED = 3


def verdict_lines(findings: Findings) -> list[str]:
    sentences = [*_on_the_pair(findings), *_on_all_models(findings)]
    if reversals := [check for check in findings.checks if check.reversed]:
        settings = "; ".join(f"pooling {c.pooling!r} with targets {c.targets!r}" for c in reversals)
        pairs = list(dict.fromkeys(pair for check in reversals for pair in check.reversed))
        which = ", ".join(" and ".join(pair) for pair in pairs[:_LISTED])
        which += ", among others," * (len(pairs) > _LISTED)
        sentences.append(
            f"The order of {which} by dCor² depends on the method: it reverses under {settings}."
        )
    return sentences


def _on_the_pair(findings: Findings) -> list[str]:
    compared, noun = findings.compared, findings.target.noun
    metric = f"held-out {findings.metric}"
    gains = {name: Measurement(*gain.score) for name, gain in compared.gains.items()}
    first, second = sorted(gains, key=lambda name: (not compared.gains[name].clear, -gains[name].value))
    adds, added = gains[first].points, gains[second].points
    closer, other = findings.ranking[:2]
    gap = findings.gap(findings.alone(closer), findings.alone(other))
    higher = f"dCor² with the {noun} is higher for {closer}, by {gap}"

    if not compared.gains[first].clear:
        if all(gain.copy for gain in compared.gains.values()):
            evidence = "On these samples each is an invertible copy of the other."
        elif gains[first].sign == 1:
            evidence = (
                f"Adding {first} raises {metric} by {adds}, but with so few samples for so many dimensions "
                "a remixed copy of it could do the same. More samples would settle it."
            )
        else:
            evidence = f"Adding {first} changes {metric} by {adds}, and adding {second} by {added}."
        if gap.sign == 1:
            finding = (
                f"{closer} and {other} differ in geometry, but probes confirm no difference in what they hold"
            )
            return [f"{finding}: {higher}.", evidence]
        return [
            f"There is no clear difference between {closer} and {other}: dCor² differs by {gap}.",
            evidence,
        ]

    lead = compared.lead.sign * (1 if first == compared.x else -1)
    mutual = compared.gains[second].clear
    if mutual and lead != 1:
        sentences = [
            f"{first} and {second} each know something about the {noun} that the other does not: adding "
            f"{first} raises {metric} by {adds}, and adding {second} by {added}."
        ]
    else:
        # That one gain is clear and the other is not shows no difference between the two.
        ahead = lead == 1 and gains[first].value > gains[second].value
        finding = f"more about the {noun} than {second}" if ahead else f"something that {second} does not"
        reverse = f"{second} adds {added} in turn." if mutual else f"{second} adds nothing clear: {added}."
        sentences = [f"{first} knows {finding}: adding it raises {metric} by {adds}.", reverse]
    if gap.sign != 1:
        return [*sentences, f"Their dCor² with the {noun} shows no clear difference: {gap}."]
    return [
        *sentences,
        f"{higher}." if closer == first or mutual else f"{higher}; that is a matter of geometry only.",
    ]


def _on_all_models(findings: Findings) -> list[str]:
    ranking, measured = findings.ranking, findings.measured
    if len(ranking) == 2:
        return []
    sentences = [f"These two have the highest dCor² of the {len(ranking)} models."]
    best = max(ranking, key=lambda name: measured[name].score.value)
    if best not in ranking[:2]:
        sentences.append(f"Held-out {findings.metric} is highest for {best}: {measured[best].score}.")
    return sentences
