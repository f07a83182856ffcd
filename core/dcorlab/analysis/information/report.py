"""From findings to results in reading order, and the summary."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dcorlab.analysis.failures import report_failures
from dcorlab.analysis.information import tables
from dcorlab.analysis.information.drivers import driver_results
from dcorlab.analysis.information.findings import HOLDS, Findings
from dcorlab.analysis.information.verdict import verdict_lines
from dcorlab.results import Measurement, Report, Result, Text
from dcorlab.results.wording import in_blocks


def information_report(findings: Findings) -> Report:
    verdict = verdict_lines(findings)
    results: dict[str, Result] = {
        "verdict": Text(title="Verdict", text="\n".join(verdict)),
        "probes": tables.probes(findings),
        "information": tables.headline(findings),
    }
    if len(findings.ranking) > 2:
        results["ranking"] = tables.ranking(findings)
        results["partners"] = tables.partners(findings)
        results["pairs"] = tables.pairs(findings)
        results["differences"] = tables.differences(findings)
    results |= {"controls": tables.controls(findings), "sensitivity": tables.sensitivity(findings)}
    drivers, files = driver_results(findings)
    report = Report(results=results | drivers, summary=_summary(findings, " ".join(verdict)), files=files)
    if findings.failed:
        report_failures(report, findings.failed)
    report.warn(*findings.unchecked, *_warnings(findings))
    findings.paired.describe(report).describe("targets", _target_facts(findings))
    return report


def _target_facts(findings: Findings) -> dict[str, str]:
    target, n = findings.target, len(findings.paired)
    width = target.vectors.shape[1]
    quantity = "a quantity" if width == 1 else f"{width:,} quantities"
    facts = {"read as": quantity if target.classes is None else f"{target.classes.max() + 1:,} classes"}
    facts["vectors"] = target.name
    if findings.block:
        facts["dCor²"] = in_blocks(findings.block)
    if findings.probed < n:
        facts["probes"] = f"on {findings.probed:,} of the {n:,} samples, evenly from any classes"
    return facts


def _warnings(findings: Findings) -> Iterator[str]:
    for name, measured in findings.measured.items():
        if measured.dcor_sq.value == 0:
            yield f"dCor² is exactly 0 for {name}: its features do not vary between the samples."
    classes, groups = findings.target.classes, findings.paired.samples.groups
    if classes is not None and groups is not None:
        spread = np.unique(np.c_[classes, groups], axis=0)[:, 0]
        if lonely := int((np.bincount(spread) == 1).sum()):
            yield f"{lonely:,} classes lie within one group each, so no held-out probe can learn them."


def _summary(findings: Findings, verdict: str) -> dict[str, Any]:
    """Its `x` and `y` are the first two models."""
    compared = findings.compared_pairs[0]
    figures = findings.figures(compared)
    scores = {
        "x": compared.alone[compared.x],
        "y": compared.alone[compared.y],
        "both": compared.both,
        "x_adds_to_y": Measurement(*compared.gains[compared.x].score),
        "y_adds_to_x": Measurement(*compared.gains[compared.y].score),
    }
    outcomes = [check.outcome for check in findings.checks[1:]]
    summary: dict[str, Any] = {name: figure.value for name, figure in figures.items()}
    summary |= {
        "intervals": {name: [figure.low, figure.high] for name, figure in figures.items()},
        "probes": {name: {"value": s.value, "interval": [s.low, s.high]} for name, s in scores.items()},
        "probe_metric": findings.metric,
        "adds_information": [name for name, gain in compared.gains.items() if gain.clear],
        "ranking": findings.ranking,
        "ranking_holds": all(outcome == HOLDS for outcome in outcomes) if outcomes else None,
        "verdict": verdict,
        "n": len(findings.paired),
        "exact": not (findings.block or findings.settings.batch_size),
    }
    if findings.partners:
        summary["partners"] = {name: findings.partners[name].name for name in findings.ranking}
    return summary
