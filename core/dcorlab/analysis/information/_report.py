"""From findings to results in reading order, and the summary."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dcorlab.analysis.information import _drivers, _tables
from dcorlab.analysis.information._findings import HOLDS, Findings
from dcorlab.analysis.information._verdict import verdict_on
from dcorlab.analysis.uncertain import Uncertain
from dcorlab.results import Report, Result, Text


def report_of(findings: Findings, trained: Sequence[str]) -> Report:
    caution = " or ".join(trained)
    if trained:
        caution += (
            " was trained on these samples and could not be scored on held-out ones, so the figures may show "
            "only what it memorized."
        )
    question, verdict = findings.question, verdict_on(findings, caution)
    results: dict[str, Result] = {
        "verdict": Text(title="Verdict", text=verdict),
        "probes": _tables.probes(findings),
        "information": _tables.headline(findings),
        "controls": _tables.controls(findings),
    }
    if len(findings.ranking) > 2:
        results["ranking"] = _tables.ranking(findings)
        results["partners"] = _tables.partners(findings)
        results["pairs"] = _tables.pairs(findings)
        results["differences"] = _tables.differences(findings)
    if findings.failed:
        results["failed"] = _tables.failed(findings)
    results["sensitivity"] = _tables.sensitivity(findings)
    drivers, files = _drivers.results_of(findings)
    report = Report(results=results | drivers, summary=_summary(findings, verdict), files=files)

    count, width = len(question.probed_targets.unique()), question.targets.shape[1]
    read = f"{count:,} classes" if question.has_classes else f"quantities in {width:,} columns"
    numbers = question.column and all(name.lstrip("-").isdigit() for name in question.column.classes)
    read += "; whole numbers are classes, not quantities" if question.has_classes and numbers else ""
    report.describe("targets", {"read as": read, "vectors": question.targets_name})
    report.warn(*filter(None, [caution]), *_doubts(findings))
    return report


def _doubts(findings: Findings) -> Iterator[str]:
    question = findings.question
    for name, why in findings.failed.items():
        yield f"{name} failed and is left out. {why}"
    for name in findings.ranking:
        if findings.alone(name).value == 0:
            yield f"R² is exactly 0 for {name}: its features or the targets do not vary between the samples."
    targets = question.probed_targets.cpu()
    if not question.has_classes:
        if targets.shape[1] == 1 and not targets.frac().any() and 3 * len(targets.unique()) <= len(targets):
            yield "The targets are floats, so they are read as quantities. Give classes as integers."
    elif question.groups is not None:
        spread = np.unique(np.c_[targets.numpy(), question.groups], axis=0)[:, 0]
        if lonely := int((np.bincount(spread) == 1).sum()):
            yield f"{lonely:,} classes lie within one group each, so no held-out probe can learn them."


def _summary(findings: Findings, verdict: str) -> dict[str, Any]:
    """X and Y are the first two models."""
    contest = findings.contests[0]
    figures = findings.figures(contest)
    scores = {
        "x": findings.measured[contest.x].score,
        "y": findings.measured[contest.y].score,
        "both": contest.both,
        "x_adds_to_y": Uncertain(*contest.gains[contest.x].score),
        "y_adds_to_x": Uncertain(*contest.gains[contest.y].score),
    }
    outcomes = [check.outcome for check in findings.checks[1:]]
    summary: dict[str, Any] = {name: figure.value for name, figure in figures.items()}
    summary |= {
        "intervals": {name: [figure.low, figure.high] for name, figure in figures.items()},
        "probes": {name: {"value": s.value, "interval": [s.low, s.high]} for name, s in scores.items()},
        "probe_metric": findings.probes.metric,
        "adds_information": [name for name, gain in contest.gains.items() if gain.clear],
        "ranking": findings.ranking,
        "ranking_holds": all(outcome == HOLDS for outcome in outcomes) if outcomes else None,
        "verdict": verdict,
        "n": len(findings.question.ids),
    }
    if findings.partners:
        summary["partners"] = {name: findings.partners[name].name for name in findings.ranking}
    if findings.failed:
        summary["failed"] = dict(findings.failed)
    return summary
