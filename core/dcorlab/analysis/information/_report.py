"""From findings to results in reading order, and the summary."""

from typing import Any

from dcorlab.analysis.information import _drivers, _tables
from dcorlab.analysis.information._findings import HOLDS, Findings
from dcorlab.analysis.information._verdict import verdict_on
from dcorlab.analysis.uncertain import Uncertain
from dcorlab.results import Report, Result, Text


def report_of(findings: Findings, caution: str) -> Report:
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
    return report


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
