"""The verdict, the gallery and the tables of dependence maps."""

from io import BytesIO
from typing import Any

import numpy as np

from dcorlab.analysis.dependence_maps.maps import CLASS_LOGIT, PARTIAL, PLAIN, DependenceMaps
from dcorlab.analysis.dependence_maps.painter import MapPainter
from dcorlab.models.class_names import distinct_words
from dcorlab.results import Cell, Gallery, GalleryRow, Report, Result, Table, Text

_MUCH_ALIKE = 0.9  # the correlation of two maps that look the same


def maps_report(found: DependenceMaps, min_stability: float) -> Report:
    painter, headings = MapPainter(min_stability), _headings(found)
    scored = [key for key in found.maps if found.stabilities(key)]
    method: dict[str, Cell] = {
        "models": ", ".join(found.names),
        "estimator": f"Grad-CAM of the unbiased distance {found.scoring.objective} with the labels",
        "n": sum(found.references),
        "weighting": found.scoring.weighting,
        "targets": found.scoring.targets.name,
        "references": "{} and {} images".format(*found.references),
        **{f"layer of {name}": layer for name, layer in zip(found.names, found.layers, strict=False)},
    }
    gallery = _gallery(found, painter, method)
    summary: dict[str, Any] = {
        "images": len(found.images),
        "layers": found.layers,
        "stability": {key: float(np.median(found.stabilities(key))) for key in scored},
        "unstable": sum(painter.is_unstable(each) for key in scored for each in found.maps[key]),
        "all_zero": sum(bool(each.empty_because) for maps in found.maps.values() for each in maps),
        "verdict": _verdict(found, min_stability),
    }
    if PARTIAL in found.maps:
        summary["partial_plain_correlation"] = found.partial_plain_correlation
    results: dict[str, Result] = {
        "maps": gallery,
        "verdict": Text(title="Verdict", text=summary["verdict"]),
        "stability": painter.reliability(method, "Stability"),
        "images": Table(
            title="Stability of each image's maps",
            caption="The correlation between the maps from the two references.",
            method=method,
            section="Stability",
            columns=["id", "class", *(headings[key] for key in scored)],
            rows=[
                [sample, row.category, *(found.maps[key][index].stability for key in scored)]
                for index, (sample, row) in enumerate(zip(found.images.ids, gallery.rows, strict=True))
            ],
        ),
    }
    arrays: dict[str, Any] = {key: [each.values.numpy() for each in maps] for key, maps in found.maps.items()}
    np.savez(file := BytesIO(), ids=list(found.images.ids), **arrays)

    report = Report(results=results, summary=summary, files={**painter.files, "maps.npz": file.getvalue()})
    report.warn(*painter.warnings)
    if found.without_classmates:
        report.warn(
            f"{found.without_classmates} of the {len(found.images)} images have fewer than two others of "
            "their class, so their maps show what sets them apart, and not what the class has in common."
        )
    if seen := int((~found.images.is_unseen).sum()):
        report.warn(
            f"A model was trained on {seen:,} of these images, so their maps may show what it has memorized."
        )
    return report


def _headings(found: DependenceMaps) -> dict[str, str]:
    return {
        **dict(zip(PLAIN, found.names, strict=False)),
        **{key: f"{name}, class logit" for key, name in zip(CLASS_LOGIT, found.names, strict=False)},
        PARTIAL: f"{found.names[0]}, with {found.names[-1]} removed",
    }


def _gallery(found: DependenceMaps, painter: MapPainter, method: dict[str, Cell]) -> Gallery:
    headings = _headings(found)
    columns = [("image", list(map(painter.plain, found.pixels["x"], found.images.ids)))]
    caption = "Yellow marks what raises the dependence on the labels most, on each model's own crop."
    for key, maps in found.maps.items():
        pixels = found.pixels[key.partition("_")[0]]
        drawn = zip(pixels, maps, found.logits.get(key, [""] * len(maps)), strict=True)
        columns.append((headings[key], [painter.heat(headings[key], *each) for each in drawn]))
        if key == PARTIAL:
            changes = list(map(painter.difference, pixels, maps, found.maps["x"]))
            columns.append((f"change when {found.names[1]} is removed", changes))
            caption += " In the change, red gains and blue loses."
    if found.logits:
        caption += " A class logit's map is ordinary Grad-CAM, for comparison."
    labels = found.images.column()
    words = distinct_words(labels.classes)
    rows = [
        GalleryRow(label=words[code], category=words[code], pictures=[each[row] for _, each in columns])
        for row, code in enumerate(labels.codes)
    ]
    return Gallery(
        title="Maps", caption=caption, method=method, columns=[name for name, _ in columns], rows=rows
    )


def _verdict(found: DependenceMaps, min_stability: float) -> str:
    def stable(key: str) -> str:
        values = np.array(found.stabilities(key))
        count = int((values >= min_stability).sum())
        return f"{count} of {len(values)} maps are stable (median stability {np.median(values):.2f})"

    lines = [
        f"The maps show where {name} finds what ties a picture to its label: {stable(key)}."
        if np.median(found.stabilities(key)) >= min_stability
        else f"The maps of {name} are too unstable to interpret: {stable(key)}. More references may help."
        for key, name in zip(PLAIN[: len(found.layers)], found.names, strict=False)
    ]
    if PARTIAL in found.maps:
        alike = found.partial_plain_correlation
        if np.median(found.stabilities(PARTIAL)) < min_stability:
            effect = "are too unstable to say what is left"
        else:
            effect = "hardly change" if alike >= _MUCH_ALIKE else "change"
        lines.append(
            f"With {found.names[1]} removed, the maps of {found.names[0]} {effect}: their median "
            f"correlation with the plain ones is {alike:.2f}, and {stable(PARTIAL)}."
        )
    return "\n".join(lines)
