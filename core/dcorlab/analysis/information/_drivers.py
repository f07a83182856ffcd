"""The classes and samples behind the difference between two models."""

import numpy as np

from dcorlab.analysis.information._findings import Findings
from dcorlab.data.samples import UNLABELLED
from dcorlab.models.class_names import distinct_words
from dcorlab.results import Bars, Cell, Gallery, GalleryRow, Result, Table

_SHOWN, _LISTED = 8, 25
_SECTION = "Classes and samples"


def results_of(findings: Findings) -> tuple[dict[str, Result], dict[str, bytes]]:
    """The results, and the gallery's files."""
    question, x, y = findings.question, findings.contest.x, findings.contest.y
    pair = [findings.names.index(x), findings.names.index(y)]
    method = {name: value for name, value in question.method([x, y]).items() if name != "intervals"}
    about = f"X is {x} and Y is {y}: positive values favour the first, and negative ones the second."
    results: dict[str, Result] = {}
    classes: list[str | None] = [None] * len(question.ids)
    if column := question.column:
        words = dict(enumerate(distinct_words(column.classes))) | {UNLABELLED: "unlabelled"}
        classes = [words[code] for code in column.codes.tolist()]
        results["classes"] = Table(
            title="Classes that drive the difference",
            caption=f"Each class's part of each model's R², and of their difference; every column adds up to "
            f"the whole. {about} The parts have no intervals: read small classes as hints.",
            method=method,
            section=_SECTION,
            columns=["class", "samples", "on X", "on Y", "on the difference"],
            rows=_class_rows(findings.information.shares[:, pair].numpy(), column.codes, words),
            bars=Bars(label="class", value="on the difference"),
        )

    own = findings.information.influence[:, pair].numpy()
    lead = own[:, 0] - own[:, 1]
    order = np.argsort(-lead, kind="stable")
    if question.groups is not None:  # a group's rows share one influence
        order = order[np.sort(np.unique(question.groups[order], return_index=True)[1])]
    unit = "the sample" if question.groups is None else "the sample's group"
    method = {**method, "influence": f"the value minus the value without {unit}"}
    listed = order if len(order) <= 2 * _LISTED else np.r_[order[:_LISTED], order[-_LISTED:]]
    results["samples"] = Table(
        title="Samples that drive the difference",
        caption=f"How much R² falls without {unit}, for the most telling each way. {about}",
        method=method,
        section=_SECTION,
        columns=["id", "class", "on X", "on Y", "on the difference"],
        rows=[[question.ids[row], classes[row], *own[row], lead[row]] for row in listed],
    )

    files: dict[str, bytes] = {}
    if question.exhibit:
        shown, rows = min(_SHOWN, len(order) // 2), []
        for name, chosen in ((x, order[:shown]), (y, order[::-1][:shown])):
            rows.append(GalleryRow(label=f"Favours {name}", pictures=[]))
            for row in chosen.tolist():
                picture, its_files = question.exhibit(
                    row, f"{classes[row] or question.ids[row]}: {lead[row]:+.4f}"
                )
                rows[-1].pictures.append(picture)
                files |= its_files
        results["images"] = Gallery(
            title="The samples that favour each model most",
            caption=f"The numbers are their influence on the R² of {x} minus that of {y}.",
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
