"""The `robustness` job's verdict, tables and summary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dcorlab.analysis.transfer import Attack, AttackHits
from dcorlab.analysis.uncertain import Uncertain
from dcorlab.data.samples import LabelColumn
from dcorlab.jobs.kinds.robustness._pictures import correlation_heatmap, feature_spaces
from dcorlab.results import (
    Bars,
    Cell,
    Curves,
    Outcome,
    Result,
    Series,
    Table,
    Text,
)
from dcorlab.specs.robustness import RobustnessSpec
from dcorlab.stats import estimate_similarity

_TRANSFER_ONLY = "This measures transfer only: an attacker who has a model itself gets its direct accuracy."


@dataclass(frozen=True)
class Findings:
    """Held-out measurements by model name. `controls` is empty for existing models."""

    members: list[str]
    controls: list[str]
    labels: LabelColumn
    features: dict[str, Tensor]
    clean: dict[str, Tensor]
    attacked: dict[Attack, AttackHits]

    @property
    def arms(self) -> dict[str, list[str]]:
        return {"with DC": self.members, "control": self.controls} if self.controls else {"": self.members}

    def conditions(self) -> dict[str, dict[str, Tensor]]:
        """Hits by model on clean images, then under each transferred attack."""
        return {
            "clean": self.clean,
            **{str(attack): hits.transferred for attack, hits in self.attacked.items()},
        }


def report(spec: RobustnessSpec, found: Findings) -> Outcome:
    method = _attack_method(spec, found)
    dependence, mean_dcor_sq = _dependence(found)
    results: dict[str, Result] = {"verdict": _verdict(spec, found, mean_dcor_sq)}
    results["transfer"] = _transfer(found, method)
    if found.controls:
        results["gain"] = _gain(found, method)
    results["accuracy_by_epsilon"] = _by_epsilon(spec, found, method)
    results["dependence"] = dependence
    for key, (arm, names) in zip(("correlation", "baseline_correlation"), found.arms.items(), strict=False):
        results[key] = correlation_heatmap(found.features, arm, names[0], names[1])
    results["feature_spaces"] = feature_spaces(found.features, found.labels, spec.seed)

    summary: dict[str, Any] = {"dcor_sq": None, "baseline_dcor_sq": None, "epsilon_units": spec.epsilon_units}
    for prefix, (arm, names) in zip(("", "baseline_"), found.arms.items(), strict=False):
        summary |= {
            f"{prefix}dcor_sq": mean_dcor_sq[arm],
            f"{prefix}clean_accuracy": _mean(found.clean, names[1:]),
            f"{prefix}transferred_accuracy": {
                str(attack): _mean(hits.transferred, names[1:]) for attack, hits in found.attacked.items()
            },
            f"{prefix}direct_accuracy": {
                str(attack): _mean(hits.direct, names[1:]) for attack, hits in found.attacked.items()
            },
        }
    return Outcome(results=results, summary=summary)


def _mean(hits: Mapping[str, Tensor], names: Sequence[str]) -> float:
    return torch.stack([hits[name] for name in names]).double().mean().item()


def _attack_method(spec: RobustnessSpec, found: Findings) -> dict[str, Cell]:
    attack, hits = next(iter(found.attacked.items()))
    pixels = ", ".join(f"{scale:.3g}" for scale in attack.scale)
    return {
        "epsilon units": f"normalized (times {pixels} in pixels)"
        if len(attack.scale) > 1
        else "pixel (0 to 1)",
        "norm": "L∞",
        "PGD steps": spec.pgd_steps,
        "PGD step": spec.pgd_step_size or f"2.5 ε / {spec.pgd_steps}",
        "clipped": spec.clip,
        "n attacked": len(hits.direct[found.members[0]]),
        "n clean": len(found.labels.codes),
    }


def _verdict(spec: RobustnessSpec, found: Findings, dcor_sq: Mapping[str, float]) -> Text:
    first, second = found.members[:2]
    # The attack that comes nearest to halving the reference's accuracy leaves room for a change either way.
    reference = (found.controls or found.members)[1]
    half = _mean(found.clean, [reference]) / 2
    attack, hits = min(
        ((attack, hits) for attack, hits in found.attacked.items() if attack.method == "PGD"),
        key=lambda item: abs(_mean(item[1].transferred, [reference]) - half),
    )
    transferred, direct = _mean(hits.transferred, [second]), _mean(hits.direct, [second])
    lines = [
        f"Under {attack} ({spec.epsilon_units} units), {second} keeps {transferred:.1%} accuracy when the "
        f"attack is crafted on {first}, and {direct:.1%} when it is attacked directly."
    ]
    if found.controls:
        gain = Uncertain.paired_shares(hits.transferred[second], hits.transferred[reference])
        points, low, high = (f"{100 * value:+.1f}" for value in gain.cells)
        clean = _mean(found.clean, [second]) - 2 * half
        signs = [
            Uncertain.paired_shares(each.transferred[second], each.transferred[reference]).sign
            for each in found.attacked.values()
        ]
        finding = {1: "raised", -1: "lowered", 0: "made no clear difference to"}[gain.sign]
        lines += [
            f"The DC term {finding} that transferred accuracy: {points} points (95% interval {low} to "
            f"{high}). Clean accuracy moved by {100 * clean:+.1f} points.",
            f"Of all {len(signs)} attacks, it clearly raised transferred accuracy under {signs.count(1)} and "
            f"clearly lowered it under {signs.count(-1)}.",
            f"Held-out R² between the models is {dcor_sq['with DC']:.3f}, against {dcor_sq['control']:.3f} "
            "in the control. This is one training run: repeat it with other seeds.",
        ]
    return Text(title="Verdict", text="\n".join(lines), caption=_TRANSFER_ONLY)


def _transfer(found: Findings, method: dict[str, Cell]) -> Table:
    rows: list[list[Cell]] = [
        ["clean", name, *Uncertain.share(hits).cells, None, None, None] for name, hits in found.clean.items()
    ]
    for attack, hits in found.attacked.items():
        for name in found.clean:
            rows.append(
                [
                    str(attack),
                    name,
                    *Uncertain.share(hits.transferred[name]).cells,
                    *Uncertain.share(hits.direct[name]).cells,
                ]
            )
    return Table(
        title="Accuracy under transferred and direct attacks",
        caption=f"`accuracy` is on images crafted on the first model, with 95% intervals. {_TRANSFER_ONLY}",
        columns=["attack", "model", "accuracy", "low", "high", "direct", "direct low", "direct high"],
        rows=rows,
        bars=Bars(label="attack", value="accuracy", low="low", high="high", group="model"),
        method={**method, "interval": "Wilson"},
    )


def _gain(found: Findings, method: dict[str, Cell]) -> Table:
    rows: list[list[Cell]] = [
        [
            attack,
            name,
            _mean(hits, [name]),
            _mean(hits, [twin]),
            *Uncertain.paired_shares(hits[name], hits[twin]).cells,
        ]
        for attack, hits in found.conditions().items()
        for name, twin in zip(found.members[1:], found.controls[1:], strict=True)
    ]
    return Table(
        title="What the DC term bought",
        caption="Transferred accuracy with the term minus without, on the same images. Intervals cover the "
        "choice of images, not the training seed.",
        columns=["attack", "model", "with DC", "control", "gain", "low", "high"],
        rows=rows,
        bars=Bars(label="attack", value="gain", low="low", high="high", group="model"),
        method={**method, "interval": "Agresti-Min, paired"},
    )


def _by_epsilon(spec: RobustnessSpec, found: Findings, method: dict[str, Cell]) -> Curves:
    series = []
    for panel in ("FGM", "PGD"):
        attacks = {attack.epsilon: hits for attack, hits in found.attacked.items() if attack.method == panel}
        for name, clean in found.clean.items():
            points = [
                Uncertain.share(clean).cells,
                *(Uncertain.share(hits.transferred[name]).cells for hits in attacks.values()),
            ]
            y, low, high = (list(values) for values in zip(*points, strict=True))
            series.append(Series(name=name, x=[0, *attacks], y=y, low=low, high=high, panel=panel))
    return Curves(
        title="Transferred accuracy by ε",
        caption="The attacks are crafted on the first model, so its own line is a direct attack.",
        series=series,
        x_title=f"ε ({spec.epsilon_units} units)",
        y_title="accuracy",
        method=method,
    )


def _dependence(found: Findings) -> tuple[Table, dict[str, float]]:
    """Every pair's R², and each arm's mean over its pairs of pooled features."""
    names, rows, means = list(found.features), [], {}
    pooled = list(found.features.values())
    for form, features in (("pooled", pooled), ("unit length", [F.normalize(each) for each in pooled])):
        matrix = estimate_similarity(features)
        pairs = {
            arm: {f"{a} and {b}": matrix[names.index(a), names.index(b)] for a, b in combinations(models, 2)}
            for arm, models in found.arms.items()
        }
        rows += [
            [pair, form, *Uncertain.of(value).cells] for arm in pairs.values() for pair, value in arm.items()
        ]
        if found.controls:
            for (pair, value), control in zip(
                pairs["with DC"].items(), pairs["control"].values(), strict=True
            ):
                rows.append([f"{pair}, minus control", form, *Uncertain.of(value - control).cells])
        if form == "pooled":
            means = {arm: float(np.mean([r.value.item() for r in pairs[arm].values()])) for arm in pairs}
    table = Table(
        title="Dependence between the models' features",
        caption="The summary reports pooled features; the loss sees them at unit length. Good classifiers "
        "share the class, so they are never independent, however low R² is.",
        columns=["pair", "features", "dcor_sq", "low", "high"],
        rows=rows,
        bars=Bars(label="pair", value="dcor_sq", low="low", high="high", group="features"),
        method={"estimator": "unbiased R²", "n": len(pooled[0])},
        section="Features",
    )
    return table, means
