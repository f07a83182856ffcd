"""The verdict, tables and heatmap on an embedding's redundancy."""

from collections.abc import Mapping
from typing import Any

from dcorlab.analysis.predictability import MIN_ROWS
from dcorlab.analysis.redundancy.findings import LiveDimensions, Redundancy
from dcorlab.analysis.redundancy.pairs import CHANCE, COPY, DEPENDENT, NEAR_COPY, Pair
from dcorlab.results import Cell, Matrix, Measurement, Report, Result, Table, Text
from dcorlab.results.measurement import value_of
from dcorlab.results.wording import in_blocks
from dcorlab.stats.moments import SAMPLES_TO_CALL_DEAD

_NAMED = 4  # dimensions of each kind in a verdict
_DCOR = "unbiased squared distance correlation"
_PAIRS, _DIMENSIONS = "Pairs", "Each dimension"


def redundancy_report(found: Redundancy, how: Mapping[str, str]) -> Report:
    """`how` says which layer was read, and how it was pooled."""
    embedding, dependence = found.embedding, found.dependence
    names, n = embedding.dimensions, len(embedding.values)
    method: dict[str, Cell] = {"model": embedding.name, "n": n, **how}
    method |= {} if embedding.groups is None else {"groups": embedding.units}
    of_all = {**method, "estimator": _DCOR, "interval": "95%, jackknife"}
    of_all |= {"block": found.block} if found.block else {}
    figures, verdict = _figures(found), _verdict(found)

    results: dict[str, Result] = {"verdict": Text(title="Verdict", text="\n".join(verdict))}
    results["redundancy"] = Table(
        title="Redundancy",
        caption="Read each figure beside what independent dimensions would give on as many samples. The "
        "errors are those of predicting a dimension from the rest. Lower dCor² and Pearson, and higher "
        "rank and errors, mean less redundancy. Pearson, rank and the linear error miss curved "
        "dependence. None of them says whether the embedding is useful.",
        method=of_all,
        columns=["model", "measure", "value", "if independent"],
        rows=[[embedding.name, *row] for row in figures.values()],
    )
    if culprits := _culprits(found):
        results["culprits"] = Table(
            title=f"{_dead(found).capitalize()} and copied dimensions",
            caption="A copy may be shifted, scaled or negated; a near copy has Pearson's r beyond ±0.99.",
            method={**method, "estimator": "Pearson's r and standard deviations"},
            section=_DIMENSIONS,
            columns=["dimension", "finding"],
            rows=culprits,
        )
    on_sample = {**method, "n": dependence.sampled if dependence else n}
    results["pairs"] = Table(
        title="Most dependent pairs of dimensions",
        caption="Strongest first. dCor² also sees curved relations. The highest of many pairs look stronger "
        "than they are: the last column allows for that choice, and the intervals do not.",
        method={**on_sample, "estimator": _DCOR, "interval": "95%, jackknife"},
        section=_PAIRS,
        columns=["first", "second", "dCor²", "Pearson", "relation"],
        rows=[
            [str(names[p.first]), str(names[p.second]), p.dcor_sq, p.pearson, p.relation]
            for p in _pairs(found)
        ],
    )
    summary: dict[str, Any] = {"n": n, "dimensions": len(names), "exact": found.block is None}
    summary |= {key: value_of(value) for key, (_, value, _) in figures.items()}
    summary |= {
        "collapsed": found.scales.is_collapsed,
        "effective_rank_capped": found.is_rank_capped,
        "constant_columns": [str(names[place]) for place in found.dead],
        "copied_columns": {str(names[p.second]): str(names[p.first]) for p in _pairs(found, COPY)},
        "verdict": " ".join(verdict),
    }
    report = Report(results=results, summary=summary)
    if dependence:
        report.results["pearson"] = _heatmap(found, dependence, on_sample)
        report.results["dimensions"] = _dimension_table(found, dependence, of_all)
        if shortcuts := _shortcuts(found, dependence):
            report.describe(embedding.name, shortcuts)
    return report


def combine_reports(reports: Mapping[str, Report]) -> Report:
    """Several models' reports as one: a shared verdict and overview, and a section for each model."""
    first, *others = reports.values()
    if not others:
        return first
    verdict = "\n".join(report.summary["verdict"] for report in reports.values())
    models = {
        name: {key: value for key, value in report.summary.items() if key not in ("n", "verdict")}
        for name, report in reports.items()
    }
    exact = all(summary["exact"] for summary in models.values())
    overview = first.results["redundancy"].model_copy(deep=True)
    assert isinstance(overview, Table)
    overview.rows, overview.method["model"] = [], ", ".join(reports)
    combined = Report(
        results={"verdict": Text(title="Verdict", text=verdict), "redundancy": overview},
        summary={"n": first.summary["n"], "exact": exact, "models": models, "verdict": verdict},
    )
    for number, (name, report) in enumerate(reports.items(), start=1):
        for key, result in report.results.items():
            if key == "redundancy" and isinstance(result, Table):
                overview.rows += result.rows
            elif key == "inputs" and isinstance(result, Table):
                for owner, fact, value in result.rows:
                    combined.describe(str(owner), {str(fact): str(value)})
            elif key not in ("verdict", "warnings"):
                combined.results[key + f"_{number}" * (number > 1)] = result.model_copy(
                    update={"section": name}
                )
        combined.warn(*report.warnings)
    return combined


def _figures(found: Redundancy) -> dict[str, tuple[str, Measurement | float, float | None]]:
    """By summary key: its label, its value, and what independent dimensions would give."""
    width, dependence = len(found.embedding.dimensions), found.dependence
    figures: dict[str, tuple[str, Measurement | float, float | None]] = {
        "spread": ("Spread around the mean", found.scales.spread, None),
        "norm": ("Norm", found.scales.norm, None),
        "dead_dimensions": (f"{_dead(found).capitalize()} dimensions, of {width:,}", len(found.dead), None),
    }
    if dependence is None:
        return figures | {"effective_rank": ("Effective rank", float(width - len(found.dead)), None)}
    linear, cap = dependence.linear, f" (capped by {found.embedding.units:,} samples)" * found.is_rank_capped
    figures |= {
        "copied_dimensions": (f"Copied dimensions, of {width:,}", len(dependence.copies), None),
        "mean_dcor_sq": ("Mean dCor² of a dimension with the rest", dependence.mean, 0.0),
        "mean_abs_pearson": (
            "Mean absolute Pearson correlation",
            linear.mean_abs_pearson,
            linear.shuffled_pearson,
        ),
        "effective_rank": (f"Effective rank{cap}", linear.effective_rank, linear.shuffled_rank),
    }
    if errors := dependence.errors:
        figures["linear_error"] = ("Held-out error, linear", Measurement.of(errors.linear), 1.0)
        figures["two_layer_error"] = ("Held-out error, two layers", Measurement.of(errors.two_layer), 1.0)
    return figures


def _verdict(found: Redundancy) -> list[str]:
    embedding, scales, dependence = found.embedding, found.scales, found.dependence
    model, width = embedding.name, len(embedding.dimensions)
    sizes = f"its samples have a spread of {scales.spread:.3g} beside a norm of {scales.norm:.3g}"
    if dependence is None:
        return [f"{model} has collapsed: fewer than two of its {width:,} dimensions vary, and {sizes}."]
    if scales.is_collapsed:
        return [
            f"{model} has collapsed to a point: {sizes}.",
            "The other figures describe only that tiny spread.",
        ]

    def named(place: int) -> str:
        name = str(embedding.dimensions[place])
        return f"#{name}" if name.isdigit() else name

    def listed(items: list[str], one: str, many: str) -> str:
        more = f" and {len(items) - _NAMED:,} more" if len(items) > _NAMED else ""
        return f"{len(items):,} {one if len(items) == 1 else many} ({', '.join(items[:_NAMED])}{more})"

    copied = [f"{named(pair.second)} copies {named(pair.first)}" for pair in dependence.copies]
    near = [f"{named(pair.second)} nearly copies {named(pair.first)}" for pair in _pairs(found, NEAR_COPY)]
    dead = _dead(found)
    kinds = [
        (copied, "copied dimension", "copied dimensions"),
        (near, "near copy", "near copies"),
        ([named(place) for place in found.dead], f"{dead} dimension", f"{dead} dimensions"),
    ]
    culprits = " and ".join(listed(*kind) for kind in kinds if kind[0])
    lines = [_answer(found, dependence), f"It has {culprits or 'no copied or constant dimension'}."]
    if found.dead and dead == "constant":
        lines[1] += f" What is constant on {embedding.units:,} samples may vary on others."

    other = "other " if copied or near else ""
    if dependent := _pairs(found, DEPENDENT):
        both = f"{named(dependent[0].first)} and {named(dependent[0].second)}"
        lines.append(f"The most dependent {other}pair is {both}, with dCor² {dependent[0].dcor_sq}.")
    elif _pairs(found, CHANCE):
        lines.append(f"No {other}pair is more dependent than chance allows.")
    linear = dependence.linear
    lines.append(
        f"Its effective rank is {linear.effective_rank.value:.1f} of {width:,}, where independent dimensions "
        f"would give {linear.shuffled_rank:.1f}."
    )
    if found.is_rank_capped:
        lines[-1] += (
            f" The {embedding.units:,} samples cap it at {embedding.units - 1:,}, so more may raise it."
        )
    return lines


def _answer(found: Redundancy, dependence: LiveDimensions) -> str:
    model, mean = found.embedding.name, dependence.mean
    if dependence.errors:
        error = Measurement.of(dependence.errors.two_layer)
        predicted = Measurement(1 - error.value, 1 - error.high, min(1 - error.low, 1.0))
        if predicted.sign == 1:
            return (
                f"{model} is {'highly' if predicted.low > 0.5 else 'partly'} redundant: on held-out samples, "
                f"the other dimensions predict {predicted.percent} of a dimension's variance, on average."
            )
    is_redundant = mean.sign == 1 or found.dead or _pairs(found, COPY, NEAR_COPY, DEPENDENT)
    finding = "some redundancy" if is_redundant else "no clear redundancy"
    return f"{model} shows {finding}: the mean dCor² of a dimension with the rest is {mean}."


def _dead(found: Redundancy) -> str:
    return "dead" if found.embedding.units >= SAMPLES_TO_CALL_DEAD else "constant"


def _pairs(found: Redundancy, *relations: str) -> list[Pair]:
    pairs = [*found.dependence.copies, *found.dependence.pairs] if found.dependence else []
    return [pair for pair in pairs if pair.relation in relations or not relations]


def _culprits(found: Redundancy) -> list[list[Cell]]:
    names, means, deviations = found.embedding.dimensions, found.scales.means, found.scales.deviations
    rows: list[list[Cell]] = [
        [str(names[pair.second]), f"{pair.relation} of {names[pair.first]}"]
        for pair in _pairs(found, COPY, NEAR_COPY)
    ]
    return rows + [
        [
            str(names[place]),
            f"{_dead(found)}: {'about' if deviations[place] else 'always'} {means[place]:.4g}",
        ]
        for place in found.dead
    ]


def _shortcuts(found: Redundancy, dependence: LiveDimensions) -> dict[str, str]:
    facts, errors = {}, dependence.errors
    if found.block:
        facts["dCor² of each dimension"] = in_blocks(found.block)
        facts["pairs, heatmap and held-out errors"] = f"from a random {dependence.sampled:,} of the rows"
    if errors is None:
        facts["held-out errors"] = f"left out, since they need {MIN_ROWS} independent samples"
    elif errors.dimensions < len(dependence.each):
        facts["held-out errors"] = (
            f"of {errors.dimensions} random dimensions, each predicted from all the others"
        )
    return facts


def _heatmap(found: Redundancy, dependence: LiveDimensions, method: Mapping[str, Cell]) -> Matrix:
    heatmap, dimensions = dependence.heatmap, found.embedding.dimensions
    names = [str(dimensions[place]) for place in heatmap.dimensions]
    dead = [str(dimensions[place]) for place in heatmap.dimensions if place not in dependence.each]
    values, low, high = (
        part.round(decimals=7).tolist() for part in (heatmap.correlations, *heatmap.interval)
    )
    part = f" These are the {len(names)} of {len(dimensions):,} that vary most."
    part *= len(names) < len(dimensions)
    return Matrix(
        title="Pearson correlation between dimensions",
        caption=f"Straight-line relations between pairs only: a blank map does not show independence.{part}",
        method={**method, "estimator": "Pearson's r", "interval": "95%, delta method"},
        section=_PAIRS,
        rows=names,
        columns=names,
        values=values,
        low=low,
        high=high,
        row_title="Dimension",
        column_title="Dimension",
        value_title="r",
        value_range=(-1, 1),
        diverging=True,
        constant_rows=dead,
        constant_columns=dead,
    )


def _dimension_table(found: Redundancy, dependence: LiveDimensions, method: dict[str, Cell]) -> Table:
    each, nothing = dependence.each, Measurement(0.0, 0.0, 0.0)
    dimensions = zip(found.embedding.dimensions, found.scales.deviations.tolist(), strict=True)
    return Table(
        title="Each dimension against the rest",
        caption="dCor² is 0 for a dimension that is independent of all the others. In a wide embedding it "
        "stays far below 1 even for a copy of another, which the pairs show instead.",
        method=method,
        section=_DIMENSIONS,
        columns=["dimension", "dCor²", "standard deviation", "constant"],
        rows=[
            [name, each.get(place, nothing), deviation, place not in each]
            for place, (name, deviation) in enumerate(dimensions)
        ],
    )
