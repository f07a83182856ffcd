"""The tables of an information report."""

from collections.abc import Sequence

from dcorlab.analysis.information.estimates import PROJECTED_DIMENSIONS
from dcorlab.analysis.information.findings import Findings
from dcorlab.results import Bars, Cell, Matrix, Measurement, Table
from dcorlab.stats.ridge import FOLDS

_ALL, _DETAIL = "All models", "Checks"


def method_of(findings: Findings, models: Sequence[str]) -> dict[str, Cell]:
    samples, settings = findings.paired.samples, findings.settings
    batches = f", as the mean over batches of {settings.batch_size}" if settings.batch_size else ""
    poolings = [model.facts.get("pooling") for model in findings.paired.models if model.name in models]
    method: dict[str, Cell] = {
        "models": " and ".join(models) if len(models) == 2 else f"{len(models)} models",
        "estimator": f"unbiased squared distance correlation{batches}",
        "partial": "semi-partial" if settings.semi else "full",
        "n": len(samples),
        "block": findings.block,
        "groups": None if samples.groups is None else samples.units,
        "pooling": poolings[0] if len(set(poolings)) == 1 and not batches else settings.pooling,
        "targets": findings.target.name,
        "label": settings.label,
        "intervals": "95% jackknife",
    }
    return {name: value for name, value in method.items() if value is not None}


def probes(findings: Findings) -> Table:
    compared = findings.compared
    rows: list[list[Cell]] = [[f"{name} alone", score] for name, score in compared.alone.items()]
    rows.append(["both together", compared.both])
    rows += [
        [f"{name} adds to {compared.other(name)}", Measurement(*gain.score)]
        for name, gain in compared.gains.items()
    ]
    plain = {name: findings.measured[name].score for name in compared.alone}
    helped = [name for name in plain if plain[name] != compared.alone[name]]
    rows += [[f"{name} alone, without rebuilding {compared.other(name)}", plain[name]] for name in helped]
    rebuilding = (
        " A model's own probe may first rebuild the other's features from it, so a copy adds nothing."
    )
    return Table(
        title=f"Held-out {findings.metric} of probes",
        caption="What a model adds is the score of both together minus that of the other alone."
        + rebuilding * bool(helped),
        method=_probe_method(findings, list(compared.gains)),
        columns=["quantity", "value"],
        rows=rows,
        bars=Bars(label="quantity", value="value"),
    )


def headline(findings: Findings) -> Table:
    compared, noun = findings.compared, findings.target.noun
    x, y, figures = compared.x, compared.y, findings.figures(compared)
    quantities = {
        "x": x,
        "y": y,
        "x_given_y": f"{x}, with {y} removed",
        "y_given_x": f"{y}, with {x} removed",
        "difference": f"{x} minus {y}",
        "partial_difference": "the same difference, each with the other removed",
    }
    return Table(
        title=f"dCor² with the {noun}",
        caption=f"How closely each model's distances follow the {noun}. That is geometry, which rescaling "
        "changes. With the other model removed it is a partial dCor², which is no test of extra knowledge.",
        method=method_of(findings, [x, y]),
        columns=["quantity", "value"],
        rows=[[label, figures[name]] for name, label in quantities.items()],
        bars=Bars(label="quantity", value="value"),
    )


def controls(findings: Findings) -> Table:
    found, noun = findings.information, findings.target.noun
    kinds = {f"shuffled {noun}": found.shuffled, "with a blurred copy of itself removed": found.given_itself}
    projection = f"Gaussian, to at most {PROJECTED_DIMENSIONS} dimensions"
    return Table(
        title="What dCor² gives when there is nothing to find",
        caption=f"With shuffled {noun} the interval should cover 0. The blurred copy is a random projection, "
        f"which knows nothing more: that row is the partial dCor² that blur alone gives.{_scope(findings)}",
        method={**method_of(findings, findings.names), "projection": projection},
        section=_DETAIL,
        columns=["model", "check", "value"],
        rows=[
            [name, check, Measurement.of(estimate[at])]
            for at, name in enumerate(findings.names)
            for check, estimate in kinds.items()
        ],
        bars=Bars(label="model", value="value", group="check"),
    )


def ranking(findings: Findings) -> Table:
    metric = findings.metric
    return Table(
        title="Ranking",
        caption=f"Each model's dCor² with the {findings.target.noun}, and its probe's held-out {metric}. "
        "Whether two differ is told by their paired difference.",
        method=method_of(findings, findings.ranking),
        section=_ALL,
        columns=["rank", "model", "value", metric],
        rows=[
            [rank, name, findings.measured[name].dcor_sq, findings.measured[name].score]
            for rank, name in enumerate(findings.ranking, start=1)
        ],
        bars=Bars(label="model", value="value"),
    )


def partners(findings: Findings) -> Table:
    best = [(name, findings.partners[name]) for name in findings.ranking]
    return Table(
        title="Each model's most useful partner",
        caption=f"The gain in held-out {findings.metric} from blending the partner's predictions with "
        "the model's own. The intervals allow for the choice of partner. A rescaled copy can help "
        "too: for a claim about knowledge, measure the two alone.",
        method=_probe_method(findings, findings.ranking),
        section=_ALL,
        columns=["model", "partner", "gain", "clear"],
        rows=[[name, partner.name, partner.gain, partner.gain.sign == 1] for name, partner in best],
    )


def pairs(findings: Findings) -> Matrix:
    given = findings.information.given
    low, high = given.interval()
    return Matrix(
        title="Each model, with each other removed",
        caption=f"dCor² of the row's model and the {findings.target.noun}, with the column's model "
        f"removed.{_scope(findings)}",
        method=method_of(findings, findings.names),
        section=_ALL,
        rows=findings.names,
        columns=findings.names,
        values=given.value.tolist(),
        low=low.tolist(),
        high=high.tolist(),
        row_title="Model",
        column_title="Removed",
        value_title="partial dCor²",
    )


def differences(findings: Findings) -> Table:
    gaps = {(x, y): findings.gap(findings.alone(x), findings.alone(y)) for x, y in findings.ranked_pairs}
    intervals = "95% simultaneous (Bonferroni) jackknife"
    return Table(
        title="Paired differences",
        caption="The first model's dCor² minus the second's. The intervals hold for all pairs together."
        + _scope(findings),
        method={**method_of(findings, findings.names), "intervals": intervals},
        section=_ALL,
        columns=["first", "second", "value", "clear"],
        rows=[[*pair, gap, gap.sign != 0] for pair, gap in gaps.items()],
    )


def sensitivity(findings: Findings) -> Table:
    leader, runner_up = findings.ranking[:2]
    checked = min(len(findings.paired), findings.settings.check_samples)
    table = Table(
        title="Does the ranking survive other choices?",
        caption=f"Each model's dCor², and the lead of {leader} over {runner_up}. The first row is the "
        f"report's own setting. A last block is read before the model's final norm.{_scope(findings)}",
        method={"estimator": "unbiased squared distance correlation", "n": checked},
        section=_DETAIL,
        columns=["pooling", "targets", *(f"dCor² {name}" for name in findings.names), "lead"],
        rows=[[check.pooling, check.targets, *check.values, check.lead] for check in findings.checks],
    )
    table.columns += ["ranking", "overtakes"] if len(findings.names) > 2 else ["ranking"]
    for row, check in zip(table.rows, findings.checks, strict=True):
        overtakes = "; ".join(f"{second} over {first}" for first, second in check.reversed)
        row += [check.outcome, overtakes or None] if len(findings.names) > 2 else [check.outcome]
    return table


def _scope(findings: Findings) -> str:
    shown, total = len(findings.names), len(findings.ranking)
    return (
        "" if shown == total else f" These {shown} of the {total} models are the first two and the leaders."
    )


def _probe_method(findings: Findings, models: list[str]) -> dict[str, Cell]:
    method = method_of(findings, models)
    return {name: value for name, value in method.items() if name not in ("partial", "targets", "block")} | {
        "estimator": f"held-out {findings.metric} of {FOLDS}-fold ridge probes",
        "probes": "linear or Gaussian kernel, on standardized columns; chosen within the training folds",
        "n": findings.probed,
        "intervals": "95%, paired over held-out samples",
    }
