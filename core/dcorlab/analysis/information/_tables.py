"""The tables of an information report."""

from dcorlab.analysis.information._findings import Findings
from dcorlab.analysis.information.estimates import PROJECTED_DIMENSIONS
from dcorlab.analysis.uncertain import INTERVAL_COLUMNS, Uncertain
from dcorlab.results import Bars, Cell, Matrix, Table
from dcorlab.stats._ridge import FOLDS

_ALL = "All models"


def probes(findings: Findings) -> Table:
    contest, metric = findings.contest, findings.probes.metric
    rows: list[list[Cell]] = [
        [f"{name} alone", *findings.measured[name].score.cells] for name in contest.gains
    ]
    rows.append(["both together", *contest.both.cells])
    rows += [[f"{name} adds to {contest.other(name)}", *gain.score] for name, gain in contest.gains.items()]
    return Table(
        title=f"Held-out {metric} of probes",
        caption="What a model adds is the score of both together minus the best that the other allows, which "
        "includes rebuilding the first from it. So an invertible copy adds nothing.",
        method=_probe_method(findings, list(contest.gains)),
        columns=["quantity", *INTERVAL_COLUMNS],
        rows=rows,
        bars=_bars("quantity"),
    )


def headline(findings: Findings) -> Table:
    contest, noun = findings.contest, findings.question.noun
    x, y, figures = contest.x, contest.y, findings.figures(contest)
    quantities = {
        "x": x,
        "y": y,
        "x_given_y": f"{x} given {y}",
        "y_given_x": f"{y} given {x}",
        "difference": f"{x} − {y}",
        "partial_difference": "difference of the partial values",
    }
    return Table(
        title=f"R² with the {noun}",
        caption=f"How closely each model's distances follow the {noun}: geometry, which rescaling changes. "
        "Differences are paired. A partial value is no test, and one above 0 proves no extra knowledge.",
        method=findings.question.method([x, y]),
        columns=["quantity", *INTERVAL_COLUMNS],
        rows=[[label, *figures[name].cells] for name, label in quantities.items()],
        bars=_bars("quantity"),
    )


def controls(findings: Findings) -> Table:
    found = findings.information
    kinds = {"shuffled labels": found.shuffled, "given its own projection": found.given_itself}
    projection = f"Gaussian, to at most {PROJECTED_DIMENSIONS} dimensions"
    return Table(
        title="Controls",
        caption="With shuffled labels the interval should cover 0. A model's random projection is only "
        f"a blurred copy of it, so that row is the partial value which blur alone gives.{_scope(findings)}",
        method={**findings.question.method(findings.names), "projection": projection},
        columns=["model", "control", *INTERVAL_COLUMNS],
        rows=[
            [name, control, *Uncertain.of(estimate[at]).cells]
            for at, name in enumerate(findings.names)
            for control, estimate in kinds.items()
        ],
        bars=_bars("model", group="control"),
    )


def ranking(findings: Findings) -> Table:
    metric = findings.probes.metric
    return Table(
        title="Ranking",
        caption=f"Each model's R² with the {findings.question.noun}, and its probe's held-out {metric}. "
        "Whether two differ is told by their paired difference.",
        method=findings.question.method(findings.ranking),
        section=_ALL,
        columns=["rank", "model", *INTERVAL_COLUMNS, metric, f"{metric} low", f"{metric} high"],
        rows=[
            [rank, name, *Uncertain.of(findings.alone(name)).cells, *findings.measured[name].score.cells]
            for rank, name in enumerate(findings.ranking, start=1)
        ],
        bars=_bars("model"),
    )


def partners(findings: Findings) -> Table:
    best = [(name, findings.partners[name]) for name in findings.ranking]
    return Table(
        title="Each model's most useful partner",
        caption=f"The gain in held-out {findings.probes.metric} from blending the partner's predictions with "
        "the model's own. The intervals allow for the choice of partner. A better-conditioned copy can help "
        "too: for a claim about knowledge, measure the two alone.",
        method=_probe_method(findings, findings.ranking),
        section=_ALL,
        columns=["model", "partner", "gain", "low", "high", "clear"],
        rows=[[name, partner.name, *partner.gain.cells, partner.gain.sign == 1] for name, partner in best],
    )


def pairs(findings: Findings) -> Matrix:
    given = findings.information.given
    low, high = given.interval()
    return Matrix(
        title="Each model given each other",
        caption=f"R² of the row's model and the {findings.question.noun}, with the column's model "
        f"removed.{_scope(findings)}",
        method=findings.question.method(findings.names),
        section=_ALL,
        rows=findings.names,
        columns=findings.names,
        values=given.value.tolist(),
        low=low.tolist(),
        high=high.tolist(),
        row_title="Model",
        column_title="Given",
        value_title="partial R²",
    )


def differences(findings: Findings) -> Table:
    gaps = {(x, y): findings.gap(findings.alone(x), findings.alone(y)) for x, y in findings.ranked_pairs}
    intervals = "95% simultaneous (Bonferroni) jackknife"
    return Table(
        title="Paired differences",
        caption=f"X's R² minus Y's. The intervals hold for all pairs together.{_scope(findings)}",
        method={**findings.question.method(findings.names), "intervals": intervals},
        section=_ALL,
        columns=["X", "Y", *INTERVAL_COLUMNS, "clear"],
        rows=[[*pair, *gap.cells, gap.sign != 0] for pair, gap in gaps.items()],
    )


def failed(findings: Findings) -> Table:
    rows: list[list[Cell]] = [[name, why] for name, why in findings.failed.items()]
    return Table(title="Models that failed", section=_ALL, columns=["model", "error"], rows=rows)


def sensitivity(findings: Findings) -> Table:
    leader, runner_up = findings.ranking[:2]
    table = Table(
        title="Does the ranking survive other choices?",
        caption=f"Each model's R², and the lead of {leader} over {runner_up}. The first row is the report's "
        f"own setting. A last block is read before the model's final norm.{_scope(findings)}",
        method={"estimator": "unbiased R², whole sample", "n": len(findings.question.check_rows)},
        section="Other poolings and targets",
        columns=["pooling", "targets", *(f"R² {name}" for name in findings.names), "lead", "low", "high"],
        rows=[[check.pooling, check.targets, *check.values, *check.lead.cells] for check in findings.checks],
    )
    table.columns += ["ranking", "overtakes"] if len(findings.names) > 2 else ["ranking"]
    for row, check in zip(table.rows, findings.checks, strict=True):
        overtakes = "; ".join(f"{second} over {first}" for first, second in check.reversed)
        row += [check.outcome, overtakes or None] if len(findings.names) > 2 else [check.outcome]
    return table


def _bars(label: str, group: str | None = None) -> Bars:
    return Bars(label=label, value="value", low="low", high="high", group=group)


def _scope(findings: Findings) -> str:
    shown, total = len(findings.names), len(findings.ranking)
    return (
        "" if shown == total else f" These {shown} of the {total} models are the first two and the leaders."
    )


def _probe_method(findings: Findings, models: list[str]) -> dict[str, Cell]:
    method = findings.question.method(models)
    return {name: value for name, value in method.items() if name not in ("partial", "targets")} | {
        "estimator": f"held-out {findings.probes.metric}, {FOLDS}-fold ridge probes",
        "probes": "linear or Gaussian kernel, on standardized columns; chosen within the training folds",
        "n": len(findings.probes.rows),
        "intervals": "95%, paired over held-out samples",
    }
