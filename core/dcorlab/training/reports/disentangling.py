"""The report of `disentangle`: whether edits work, and what the residual holds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.edits import AttributeFindings, EditOutcomes, measure_attributes, read_edits
from dcorlab.nn.disentangler import AttributeClassifier, Disentangler
from dcorlab.results import Bars, Cell, Gallery, GalleryRow, Measurement, Report, Result, Table, Text
from dcorlab.results.wording import listed
from dcorlab.specs.disentangle import DisentangleSpec
from dcorlab.training.batches import Batches
from dcorlab.training.recipes.disentangling import attribute_labels
from dcorlab.training.reports.common import CONTROL, TRAINED, UNTRAINED, embedding_warnings, picture
from dcorlab.training.reports.wording import ONE_SEED, effect_on

_SHOWN_VALUES, _SHOWN_IMAGES = 12, 6


def disentangle_report(
    models: Mapping[str, Disentangler],
    classifier: AttributeClassifier,
    batches: Batches,
    spec: DisentangleSpec,
) -> tuple[Report, dict[str, Tensor]]:
    """Of `models`: the trained one, the control, and the untrained one. With the first two's residuals."""
    held_out, readings = batches.images, dict[str, EditOutcomes]()
    for arm, model in models.items():
        pairs = ((batch.images, attribute_labels(batch, held_out.labels)) for batch in batches.in_order())
        readings[arm] = read_edits(model.eval(), classifier, pairs, spec.seed)
    attributes = measure_attributes(held_out, readings, spec.seed)

    summary: dict[str, Any] = {"classifier_accuracy": {each.name: each.real.value for each in attributes}}
    for prefix, arm in (("", TRAINED), ("baseline_", CONTROL), ("untrained_", UNTRAINED)):
        edits = {each.name: each.edits.get(arm) for each in attributes}
        summary |= {
            f"{prefix}residual_dcor_sq": max(each.residuals[arm].with_labels.value for each in attributes),
            f"{prefix}residual_probe": {each.name: each.residuals[arm].probe.value for each in attributes},
            f"{prefix}edit_accuracy": {name: each and each.seen.value for name, each in edits.items()},
            f"{prefix}edit_success": {name: each and each.succeeded.value for name, each in edits.items()},
            f"{prefix}reconstruction_l1": readings[arm].error.mean().item(),
        }
    method: dict[str, Cell] = {"n": len(held_out), "held out": len(held_out)}
    results: dict[str, Result] = {
        "verdict": verdict(spec, summary, attributes),
        "edit_accuracy": _edits(attributes, method | {"interval": "Wilson"}),
        "residual_dependence": _dependence(attributes, method | {"estimator": "unbiased dCor²"}),
        "classifier_accuracy": _accuracies(attributes, method | {"interval": "Wilson"}),
    }
    trained = {arm: models[arm] for arm in (TRAINED, CONTROL)}
    shown = np.random.default_rng(spec.seed).permutation(len(held_out))[:_SHOWN_IMAGES]
    images, files = torch.cat([batch.images for batch in batches.in_order(shown)]), dict[str, bytes]()
    results |= _edit_grids(trained, images, [held_out.ids[row] for row in shown], files)
    found = Report(results=results, summary=summary, files=files)
    found.warn(*embedding_warnings("the residual", readings[TRAINED].residual))
    return found, {arm: readings[arm].residual for arm in trained}


def verdict(
    spec: DisentangleSpec, summary: Mapping[str, Any], attributes: Sequence[AttributeFindings]
) -> Text:
    method, caption, lines = "The dependence penalty", ONE_SEED, []
    if spec.edit_weight and spec.dcor_weight:
        method = "The edit loss, with the dependence penalty,"
        caption += " The control has neither of the two. For the edit loss alone, set 'dcor_weight: 0'."
    elif spec.edit_weight:
        method = "The edit loss"
    if scored := [each for each in attributes if each.edits]:
        gains = {each.name: _gain(each) for each in scored}
        rates = "; ".join(
            f"{each.name} {each.edits[TRAINED].succeeded.percent}, against "
            f"{each.edits[CONTROL].succeeded.value:.1%} in the control"
            for each in scored
        )
        lines += [
            f"{method} {effect_on('the success of edits', gains)}.",
            "An edit succeeds if a separately trained classifier sees the new value, and the other "
            f"attributes as they were: {rates}.",
        ]
    if unread := [each for each in attributes if not each.edits]:
        figures = "; ".join(f"{each.name} {_against_guessing(each.real, each)}" for each in unread)
        lines.append(
            f"Edits of {listed([each.name for each in unread])} cannot be scored, nor checked for being "
            f"kept: a separately trained classifier reads real images too poorly ({figures}). Raise "
            "'judge_epochs', or add labelled images."
        )
    still_read = "; ".join(
        f"{each.name} at {_against_guessing(probe, each)}"
        for each in attributes
        if (probe := each.residuals[TRAINED].probe).low > each.largest_class
    )
    probed = f"still reads {still_read}" if still_read else "reads no attribute clearly better than guessing"
    lines += [
        f"Redrawn images have a pixel error of {summary['reconstruction_l1']:.3f}, against "
        f"{summary['baseline_reconstruction_l1']:.3f} in the control.",
        f"The residual's largest dCor² with an attribute is {summary['residual_dcor_sq']:z.3f}, against "
        f"{summary['baseline_residual_dcor_sq']:z.3f} in the control. From it, a nonlinear probe {probed}.",
    ]
    return Text(title="Verdict", text="\n".join(lines), caption=caption)


def _gain(attribute: AttributeFindings) -> Measurement:
    return attribute.success_difference(TRAINED, CONTROL)


def _against_guessing(accuracy: Measurement, attribute: AttributeFindings) -> str:
    return f"{accuracy.value:.0%}, where guessing gives {attribute.largest_class:.0%}"


def _edits(attributes: Sequence[AttributeFindings], method: dict[str, Cell]) -> Table:
    rows: list[list[Cell]] = []
    for each in attributes:
        for arm in each.residuals:
            figures: list[Cell] = [None] * 4
            if edits := each.edits.get(arm):
                gain = _gain(each) if arm == TRAINED else None
                figures = [edits.succeeded, gain, edits.seen, edits.others_kept]
            rows.append([each.name, arm, *figures, each.chance])
    return Table(
        title="Edits that succeed",
        caption="An attribute is set to another value at random. A separately trained classifier must see "
        "that value, and read the other attributes as in the original. It learned on real images, so look at "
        "the edits too. Attributes that it cannot read have no figures.",
        columns=[
            *("attribute", "model", "succeeded", "gain over the control"),
            *("new value seen", "others kept", "seen by chance"),
        ],
        rows=rows,
        bars=Bars(label="attribute", value="succeeded", group="model"),
        method=method,
    )


def _dependence(attributes: Sequence[AttributeFindings], method: dict[str, Cell]) -> Table:
    return Table(
        title="The residual against each attribute",
        caption="The codes are those that the model's own classifier gives. Other variation in the residual "
        "dilutes dCor², so an attribute is gone only if the nonlinear probe is no more accurate than "
        "guessing the largest class.",
        columns=[
            *("attribute", "model", "dCor² with the labels", "dCor² with the codes"),
            *("labelled images", "probe's accuracy", "largest class"),
        ],
        rows=[
            [each.name, arm, held.with_labels, held.with_codes, each.labelled, held.probe, each.largest_class]
            for each in attributes
            for arm, held in each.residuals.items()
        ],
        bars=Bars(label="attribute", value="dCor² with the labels", group="model"),
        method=method,
        section="Residual",
    )


def _accuracies(attributes: Sequence[AttributeFindings], method: dict[str, Cell]) -> Table:
    rows: list[list[Cell]] = []
    for each in attributes:
        rows.append([each.name, "separate classifier, real images", each.real])
        for arm in each.residuals:
            rows.append([each.name, f"separate classifier, redrawn images ({arm})", each.redrawn[arm]])
            rows.append([each.name, f"the model's own classifier ({arm})", each.own_classifier[arm]])
    return Table(
        title="How well the attributes are read",
        caption="An edit can hardly score above the separately trained classifier on redrawn images.",
        columns=["attribute", "reader", "accuracy"],
        rows=rows,
        method=method,
        section="Classifiers",
    )


def _edit_grids(
    models: Mapping[str, Disentangler], images: Tensor, ids: Sequence[str], files: dict[str, bytes]
) -> dict[str, Gallery]:
    """For each attribute, the images at each of its values, with everything else held."""
    originals = [picture(files, f"edits/original_{row}.png", image) for row, image in enumerate(images)]
    grids = {}
    for number, (name, values) in enumerate(models[TRAINED].classifier.attributes.items()):
        shown, rows = values[:_SHOWN_VALUES], []
        for arm, model in models.items():
            columns = [model.edit(images, changes) for changes in ({}, *({name: value} for value in shown))]
            for row, sample in enumerate(ids):
                stem = f"edits/{arm}/{number}_{row}"
                pictures = [picture(files, f"{stem}_{i}.png", each[row]) for i, each in enumerate(columns)]
                rows.append(
                    GalleryRow(label=f"{sample}, {arm}", pictures=[originals[row], *pictures], category=arm)
                )
        grids[f"edits_{number + 1}"] = Gallery(
            title=f"Changing {name}",
            caption="Held-out images drawn at random. Only this attribute's code changes along a row."
            + (f" The first {len(shown)} of {len(values)} values are shown." if shown != values else ""),
            columns=["original", "redrawn", *shown],
            rows=rows,
            section="Edits",
        )
    return grids
