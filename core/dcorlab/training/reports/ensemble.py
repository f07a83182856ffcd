"""The report of `robustness`: its verdict, tables and summary."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import torch.nn.functional as F

from dcorlab.results import Bars, Cell, Curves, Measurement, Report, Result, Series, Table, Text
from dcorlab.specs.robustness import RobustnessSpec
from dcorlab.stats import estimate_similarity
from dcorlab.training.reports._ensemble_views import correlation_heatmap, feature_spaces
from dcorlab.training.reports.attacked import CLEAN, PENALIZED, AttackFindings
from dcorlab.training.reports.common import CONTROL, UNTRAINED, embedding_warnings
from dcorlab.training.reports.wording import ONE_SEED

_TRANSFER_ONLY = "This measures transfer only: an attacker who has a model itself gets its direct accuracy."


def robustness_report(spec: RobustnessSpec, found: AttackFindings) -> Report:
    lineup, method = found.lineup, _attack_method(spec, found)
    dependence, dcor_sq = _dependence(found)
    results: dict[str, Result] = {"verdict": _verdict(spec, found, dcor_sq)}
    results["transfer"] = _transfer(found, method)
    if lineup.controls:
        results["gain"] = _gain(found, method)
    results["accuracy_by_epsilon"] = _by_epsilon(spec, found, method)
    results["dependence"] = dependence
    for key, (arm, names) in zip(("correlation", "baseline_correlation"), lineup.arms.items(), strict=False):
        results[key] = correlation_heatmap(found.features, arm, names[0], names[1])
    results["feature_spaces"] = feature_spaces(found.features, found.labels, spec.seed)
    results["examples"] = found.examples

    summary: dict[str, Any] = {"dcor_sq": None, "baseline_dcor_sq": None, "epsilon_units": spec.epsilon_units}
    summary |= dict(zip(("dcor_sq", "baseline_dcor_sq"), dcor_sq.values(), strict=False))
    later = {
        "": lineup.members[1:],
        "baseline_": lineup.controls[1:],
        "adversarial_": lineup.adversarial[1:],
        "untrained_": [UNTRAINED] if lineup.controls else [],
    }
    for prefix, names in later.items():
        if names:
            summary[f"{prefix}clean_accuracy"] = found.mean(None, names)
            for key, direct in ((f"{prefix}transferred_accuracy", False), (f"{prefix}direct_accuracy", True)):
                summary[key] = {str(attack): found.mean(attack, names, direct) for attack in found.attacked}
    outcome = Report(results=results, summary=summary, files=found.files)
    for name in lineup.members[1:] if lineup.controls else ():
        outcome.warn(*embedding_warnings(name, F.normalize(found.features[name]), found.labels.codes))
    outcome.warn(*leak_warnings(found))
    return outcome


def leak_warnings(found: AttackFindings) -> list[str]:
    """An attack is crafted from the true label, and a model can learn to read it (Kurakin et al. 2017)."""
    leaking = [
        name
        for name in found.clean
        if any(found.attack_effect(attack, name).sign > 0 for attack in found.attacked)
    ]
    return [
        f"{name.capitalize()} is clearly more accurate under attack than on the same images clean. It reads "
        "the label from the perturbation, so count its clean accuracy as the most that it withstands."
        for name in leaking
    ]


def _attack_method(spec: RobustnessSpec, found: AttackFindings) -> dict[str, Cell]:
    scale = next(iter(found.attacked)).scale
    pixels = ", ".join(f"{each:.3g}" for each in scale)
    return {
        "epsilon units": f"normalized (times {pixels} in pixels)" if len(scale) > 1 else "pixel (0 to 1)",
        "norm": "L∞",
        "PGD steps": spec.pgd_steps,
        "PGD step": spec.pgd_step_size or f"2.5 ε / {spec.pgd_steps}",
        "clipped": spec.clip,
        "images attacked": len(found.attacked_rows),
        "clean images": len(found.labels.codes),
    }


def _verdict(spec: RobustnessSpec, found: AttackFindings, dcor_sq: Mapping[str, float]) -> Text:
    lineup = found.lineup
    first, second = lineup.members[:2]
    # The attack that comes nearest to halving the reference's accuracy leaves room for a change either way.
    reference = (lineup.controls or lineup.members)[1]
    attack = min(
        (attack for attack in found.attacked if attack.method == "PGD"),
        key=lambda attack: abs(found.mean(attack, [reference]) - found.mean(None, [reference]) / 2),
    )
    direct = found.mean(attack, [second], direct=True)
    lines = [
        f"Under {attack} ({spec.epsilon_units} units) crafted on {first}, {second} keeps "
        f"{found.accuracy(attack, second).percent} accuracy, "
        f"against {found.mean(None, [second]):.1%} on clean images."
    ]
    if lineup.controls:
        gain, paid = found.gain(attack, second, reference), found.gain(None, second, reference)
        effect = {1: "weakens", 0: "does not clearly weaken", -1: "strengthens"}[gain.sign]
        signs = [found.gain(each, second, reference).sign for each in found.attacked]
        lines = [
            f"The dependence penalty on the {spec.dcor_on} {effect} transferred attacks: against the "
            f"control, accuracy under {attack} {gain.as_change}. "
            f"Clean accuracy {paid.as_change}.",
            *lines,
            f"Of the {len(signs)} attacks, {signs.count(1) or 'none'} clearly weakened, and "
            f"{signs.count(-1) or 'none'} clearly grew stronger. The features' dCor² is "
            f"{dcor_sq[PENALIZED]:z.3f}, against {dcor_sq[CONTROL]:z.3f} in the control.",
        ]
    if lineup.adversarial:
        rival = lineup.adversarial[1]
        lines.append(
            f"Ensemble adversarial training keeps {found.mean(attack, [rival]):.1%}. With the dependence "
            f"penalty in its place, accuracy {found.gain(attack, second, rival).as_change}."
        )
    if direct < found.mean(None, [second]) / 2:
        lines.append(f"A direct attack still succeeds: {second} keeps only {direct:.1%}.")
    else:
        lines.append(f"Under a direct attack of this ε, {second} keeps {direct:.1%}. That is no defence.")
    return Text(
        title="Verdict",
        text="\n".join(lines),
        caption=_TRANSFER_ONLY + f" {ONE_SEED}" * bool(lineup.controls),
    )


def _transfer(found: AttackFindings, method: dict[str, Cell]) -> Table:
    rows: list[list[Cell]] = [
        [
            str(attack or CLEAN),
            name,
            found.accuracy(attack, name),
            found.accuracy(attack, name, direct=True) if attack else None,
        ]
        for attack in (None, *found.attacked)
        for name in found.clean
    ]
    untrained = " The untrained network is read by a linear probe." * (UNTRAINED in found.clean)
    return Table(
        title="Accuracy under transferred and direct attacks",
        caption=f"Accuracy is on images crafted on the first model; direct, on the model itself.{untrained} "
        + _TRANSFER_ONLY,
        columns=["attack", "model", "accuracy", "direct"],
        rows=rows,
        bars=Bars(label="attack", value="accuracy", group="model"),
        method={**method, "interval": "Wilson"},
    )


def _gain(found: AttackFindings, method: dict[str, Cell]) -> Table:
    lineup = found.lineup
    rivals = {UNTRAINED: [UNTRAINED] * len(lineup.members)}
    rivals |= {"adversarial training": lineup.adversarial} if lineup.adversarial else {}
    rows: list[list[Cell]] = [
        [
            *(str(attack or CLEAN), name, found.mean(attack, [name]), found.mean(attack, [twin])),
            found.gain(attack, name, twin),
            *(found.mean(attack, [names[place]]) for names in rivals.values()),
        ]
        for attack in (None, *found.attacked)
        for place, (name, twin) in enumerate(zip(lineup.members, lineup.controls, strict=True))
        if place
    ]
    return Table(
        title="What the dependence penalty gained",
        caption=f"Transferred accuracy with the penalty minus without, on the same images. {ONE_SEED}",
        columns=["attack", "model", PENALIZED, CONTROL, "gain", *rivals],
        rows=rows,
        bars=Bars(label="attack", value="gain", group="model"),
        method={**method, "interval": "Agresti-Min, paired"},
    )


def _by_epsilon(spec: RobustnessSpec, found: AttackFindings, method: dict[str, Cell]) -> Curves:
    series = []
    for panel in ("FGM", "PGD"):
        attacks = [attack for attack in found.attacked if attack.method == panel]
        for name in found.clean:
            points = {attack.epsilon: found.accuracy(attack, name) for attack in attacks}
            series.append(Series.of(name, {0: found.accuracy(None, name), **points}, panel))
    return Curves(
        title="Transferred accuracy by ε",
        caption="The attacks are crafted on the first model, so its own line is a direct attack.",
        series=series,
        x_title=f"ε ({spec.epsilon_units} units)",
        y_title="accuracy",
        method=method,
        section="By strength",
    )


def _dependence(found: AttackFindings) -> tuple[Table, dict[str, float]]:
    """Every pair's dCor², and each arm's mean over its pairs of pooled features."""
    lineup, names, pooled = found.lineup, list(found.features), list(found.features.values())
    pairs = {arm: list(combinations(models, 2)) for arm, models in lineup.arms.items()}
    others = [(names[0], name) for name in names if name not in lineup.members + lineup.controls]
    rows, means = list[list[Cell]](), {}
    for form, features in (("pooled", pooled), ("unit length", [F.normalize(each) for each in pooled])):
        matrix = estimate_similarity(features, groups=found.groups)
        of = {
            (a, b): matrix[names.index(a), names.index(b)]
            for arm in (*pairs.values(), others)
            for a, b in arm
        }
        rows += [[" and ".join(pair), form, Measurement.of(value)] for pair, value in of.items()]
        for pair, twins in zip(*pairs.values(), strict=True) if lineup.controls else ():
            rows.append([f"{' and '.join(pair)}, minus control", form, Measurement.of(of[pair] - of[twins])])
        if form == "pooled":
            means = {arm: float(np.mean([of[pair].value.item() for pair in pairs[arm]])) for arm in pairs}
    table = Table(
        title="Dependence between the models' features",
        caption="The summary reports pooled features; the loss sees them at unit length. Good classifiers "
        "share the class, so they are never independent, however low dCor² is.",
        columns=["pair", "features", "dCor²"],
        rows=rows,
        bars=Bars(label="pair", value="dCor²", group="features"),
        method={"estimator": "unbiased dCor²", "n": len(pooled[0])},
        section="Features",
    )
    return table, means
