"""The classes and samples behind the difference between two models."""

import numpy as np

from dcorlab.analysis.information.findings import Findings
from dcorlab.analysis.information.tables import method_of
from dcorlab.analysis.information.targets import label_classes
from dcorlab.analysis.previews import preview
from dcorlab.data.samples import UNLABELLED
from dcorlab.models.class_names import distinct_words
from dcorlab.results import Bars, Cell, Gallery, GalleryRow, Result, Table

_SHOWN, _LISTED = 8, 25
_SECTION = "Classes and samples"


def driver_results(findings: Findings) -> tuple[dict[str, Result], dict[str, bytes]]:
    """The results, and the gallery's files."""
    samples, x, y = findings.paired.samples, findings.compared.x, findings.compared.y
    pair = [findings.names.index(x), findings.names.index(y)]
    method = {name: value for name, value in method_of(findings, [x, y]).items() if name != "intervals"}
    about = f"A positive difference favours {x}, and a negative one {y}."
    parts = [f"on {x}", f"on {y}", "on the difference"]
    results: dict[str, Result] = {}
    words = {UNLABELLED: "unlabelled"}
    if column := label_classes(samples, findings.settings.label):
        words |= enumerate(distinct_words(column.classes))
        results["classes"] = Table(
            title="Classes that drive the difference",
            caption="Each class's part of each model's dCor², and of their difference; every column adds up "
            f"to the whole. {about} The parts have no intervals: read small classes as hints.",
            method=method,
            section=_SECTION,
            columns=["class", "samples", *parts],
            rows=_class_rows(findings.information.shares[:, pair].numpy(), column.codes, words),
            bars=Bars(label="class", value="on the difference"),
        )

    def class_of(row: int) -> str | None:
        return words[column.codes[row]] if column else None

    own = findings.information.influence[:, pair].numpy()
    lead = own[:, 0] - own[:, 1]
    order = np.argsort(-lead, kind="stable")
    if samples.groups is not None:  # a group's rows share one influence
        order = order[np.sort(np.unique(samples.groups[order], return_index=True)[1])]
    unit = "the sample" if samples.groups is None else "the sample's group"
    method = {**method, "influence": f"the value minus the value without {unit}"}
    listed = order if len(order) <= 2 * _LISTED else np.r_[order[:_LISTED], order[-_LISTED:]]
    results["samples"] = Table(
        title="Samples that drive the difference",
        caption=f"How much dCor² falls without {unit}, for the most telling each way. {about}",
        method=method,
        section=_SECTION,
        columns=["id", "class", *parts],
        rows=[[samples.ids[row], class_of(row), *own[row], lead[row]] for row in listed],
    )

    files: dict[str, bytes] = {}
    if samples.modalities:
        shown, rows = min(_SHOWN, len(order) // 2), []
        for name, chosen in ((x, order[:shown]), (y, order[::-1][:shown])):
            rows.append(GalleryRow(label=f"Favours {name}", pictures=[]))
            for row in chosen.tolist():
                picture, its_files = preview(
                    samples, row, f"{class_of(row) or samples.ids[row]}: {lead[row]:+.4f}"
                )
                rows[-1].pictures.append(picture)
                files |= its_files
        results["images"] = Gallery(
            title="The samples that favour each model most",
            caption=f"The numbers are their influence on the dCor² of {x} minus that of {y}.",
            method=method,
            section=_SECTION,
            rows=rows,
        )
    return results, files


def _class_rows(shares: np.ndarray, codes: np.ndarray, words: dict[int, str]) -> list[list[Cell]]:
    """The classes that do most for the model which is ahead come first."""
    present, members, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    on_x, on_y = (np.bincount(members, of_model) for of_model in shares.T)
    gaps = on_x - on_y
    order = np.argsort(-gaps if gaps.sum() >= 0 else gaps, kind="stable")
    return [[words[present[at]], int(sizes[at]), on_x[at], on_y[at], gaps[at]] for at in order]
