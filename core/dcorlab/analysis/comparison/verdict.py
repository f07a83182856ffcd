"""A comparison's findings in sentences, the answer first."""

from dcorlab.analysis.comparison.agreement import SATURATED, agreement_verdict
from dcorlab.analysis.comparison.findings import BlockChange, Comparison
from dcorlab.analysis.comparison.heatmap import SimilarityMap
from dcorlab.results.measurement import Measurement, value_of

# By the share of the way from the shuffled value to 1.
_DEGREES = (
    (0.95, "nearly the same"),
    (0.6, "much alike"),
    (0.25, "partly alike"),
    (-1e9, "only slightly alike"),
)


def verdict(found: Comparison) -> str:
    if not len(found.cells):
        return f"{found.sides.models[0]} has one layer, and nothing to compare it with. Name a second model."
    lines = reservations(found)
    if not lines or not found.is_one_pair:
        lines.append(_likeness(found))
    if found.partial:
        lines.append(_partial(found, found.partial))
    if len(found.changes) > 1:
        lines.append(_changes(found))
    if len(found.maps) > 1:
        lines.append(agreement_verdict(found))
    return "\n".join(lines)


def reservations(found: Comparison) -> list[str]:
    """What changes the conclusion about the highest cell: a few rows, or the columns' scales."""
    if (check := found.sensitivity) is None:
        return []
    heatmap, cell = found.maps[0], found.highest(found.maps[0])
    pair, score, lines = found.pair(*cell), _score(heatmap, *cell), []
    if check.rests_on_rows:
        ids = ", ".join(found.sides.paired.samples.ids[row] for row in sorted(check.influential))
        count = "1%" if check.sampled else f"{check.left_out:,}"
        which = "above all " * (check.left_out > len(check.influential)) + f"row{'s' * (', ' in ids)} {ids}"
        lines.append(
            f"The likeness of {pair} rests on a few rows: {score} falls to {check.without_rows:z.3f} without "
            f"the {count} that raise it most ({which})."
        )
    if check.rests_on_scales and check.standardized is not None:
        columns = ", and ".join(
            f"column {each.name} of {each.layer} holds {each.share:.0%} of its variance"
            for each in check.widest
            if each.share >= max(other.share for other in check.widest) / 2
        )
        if check.standardized > heatmap.values[cell]:
            finding = f"The columns' scales hide how alike {pair} are: {score} rises"
        else:
            finding = f"The likeness of {pair} rests on their widest columns: {score} falls"
        lines.append(f"{finding} to {check.standardized:z.3f} with each column standardized ({columns}).")
    return lines


def _likeness(found: Comparison) -> str:
    heatmap, sides = found.maps[0], found.sides
    cell = found.highest(heatmap)
    pair, score = found.pair(*cell), _score(heatmap, *cell)
    among = (
        f"the {len(sides.models)} models" if sides.is_zoo else f"the layers of {' and '.join(sides.models)}"
    )
    if not _is_clear(heatmap, *cell):
        if found.is_one_pair:
            return f"{pair} show no clear relation: {score}."
        return f"There is no clear relation between {among}. {pair} score highest, {score}."
    if found.is_one_pair:
        return f"{pair} are {_degree(heatmap, *cell)}: {score}."
    if not found.within:
        last = len(sides.xs) - 1, len(sides.ys) - 1
        ending = f"{' and '.join(sides.models)} are {_degree(heatmap, *last)} at their last layers"
        if cell == last:
            return f"{ending}, which are their closest: {score}."
        return f"{ending}: {_score(heatmap, *last)}. Closest are {pair}: {score}."
    means = (heatmap.values.sum(dim=1) - heatmap.values.diagonal()) / (len(sides.xs) - 1)
    sentence = f"{pair} are the most alike of {among}: {score}."
    if means.max() - means.min() > 1e-3:
        odd = sides.xs[int(means.argmin())].name
        sentence += f" {odd} is least like the others, at {means.min():z.3f} on average."
    return sentence


def _partial(found: Comparison, partial: SimilarityMap) -> str:
    """A description of what is left, and no test."""
    assert partial.settings.given
    cell = found.highest(partial)
    pair, score, left = found.pair(*cell), _score(partial, *cell), partial.cell(*cell)
    removed = f"With {partial.settings.given.title} removed"
    if left.sign <= 0:
        return f"{removed}, no clear likeness is left: {pair} keep {score}."
    most = ", the most of any pair" * (not found.is_one_pair)
    return f"{removed}, {pair} are {_degree(partial, *cell)}: {score}{most}."


def _changes(found: Comparison) -> str:
    def described(change: BlockChange) -> str:
        cosine = f", cosine {change.cosine.value:.3f}" if change.cosine else ""
        return f"{found.maps[0].label} {value_of(change.similarity):.3f}{cosine}"

    most, *_, least = sorted(found.changes, key=lambda change: value_of(change.similarity))
    return (
        f"{least.layer} changes its input least ({described(least)}), "
        f"and {most.layer} most ({described(most)})."
    )


def _is_clear(heatmap: SimilarityMap, row: int, column: int) -> bool:
    if heatmap.p_values is not None and heatmap.settings.permutations >= 20:
        return bool(heatmap.p_values[row, column] <= 0.05)
    chance, low = heatmap.shuffled[row, column], heatmap.values if heatmap.low is None else heatmap.low
    return bool(low[row, column] > chance and chance <= SATURATED)


def _degree(heatmap: SimilarityMap, row: int, column: int) -> str:
    if not _is_clear(heatmap, row, column):
        return "not clearly related"
    value, chance = heatmap.values[row, column], heatmap.shuffled[row, column]
    return next(words for least, words in _DEGREES if value - chance >= least * (1 - chance))


def _score(heatmap: SimilarityMap, row: int, column: int) -> str:
    cell, chance = heatmap.cell(row, column), heatmap.shuffled[row, column]
    score = f"{heatmap.label} {cell if isinstance(cell, Measurement) else format(cell, 'z.3f')}"
    return score if heatmap.settings.measure.chance == "zero" else f"{score} ({chance:z.3f} when shuffled)"
