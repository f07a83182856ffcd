"""Gallery rows from a neighbour index: a query, then each model's neighbours."""

from dcorlab.results.parts import GalleryRow, NeighborIndex, Picture

ORDERS = ("All", "Mistakes", "Most disagreement")
SHOWN_NEIGHBORS = 7


def queries(index: NeighborIndex, column: str | None, class_name: str | None, order: str) -> list[int]:
    chosen = index.queries
    if column and class_name:
        chosen = [
            query for query in chosen if _class(index, column, index.labels[column][query]) == class_name
        ]
    if order == "Mistakes" and column:
        truth = index.labels[column]
        models = index.models.values()
        return [
            q for q in chosen if truth[q] >= 0 and any(m.predictions[column][q] != truth[q] for m in models)
        ]
    if order == "Most disagreement":
        return sorted(chosen, key=lambda query: _disagreement(index, column, query), reverse=True)
    return chosen


def rows(index: NeighborIndex, column: str | None, query: int) -> list[GalleryRow]:
    """One row per model. A picture's path is its sample's id."""
    truth = index.labels[column][query] if column else -1

    def picture(sample: int, similarity: float | None) -> Picture:
        code = index.labels[column][sample] if column else -1
        score = "query" if similarity is None else f"{similarity:.2f}"
        shown = Picture(path=index.ids[sample], caption=f"{_class(index, column, code)} {score}".strip())
        shown.text = index.texts[sample] if index.texts else None
        if similarity is not None and truth >= 0 and code >= 0:
            shown.mark = "right" if code == truth else "wrong"
        return shown

    gallery = []
    for name, model in index.models.items():
        heading = name
        if column and (vote := model.predictions[column][query]) >= 0:
            verdict = "" if truth < 0 else " ✓" if vote == truth else " ✗"
            heading += f" votes {_class(index, column, vote)}{verdict}"
        nearest = list(zip(model.neighbors[query], model.similarities[query], strict=True))[:SHOWN_NEIGHBORS]
        pictures = [picture(query, None), *(picture(*neighbor) for neighbor in nearest)]
        gallery.append(GalleryRow(label=heading, pictures=pictures))
    return gallery


def _class(index: NeighborIndex, column: str | None, code: int) -> str:
    return index.classes[column][code] if column and code >= 0 else ""


def _disagreement(index: NeighborIndex, column: str | None, query: int) -> tuple[int, int]:
    """How many different votes, then how many different neighbours."""
    votes = {model.predictions[column][query] for model in index.models.values()} if column else set()
    return len(votes), len({sample for model in index.models.values() for sample in model.neighbors[query]})
