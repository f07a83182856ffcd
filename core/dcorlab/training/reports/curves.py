"""The curves of a job's runs as one result."""

from collections.abc import Mapping

from dcorlab.results import Curves, Series
from dcorlab.training.loop import History


def training_curves(
    histories: Mapping[str, History], *, caption: str, title: str = "Training", section: str = "Training"
) -> Curves:
    """The named runs' curves by epoch, with a panel for each quantity."""
    series = []
    for run, history in histories.items():
        for name in history.names:
            line, _, panel = name.rpartition("/")
            epochs, values = history.curve(name)
            label = " ".join(filter(None, (run, line))) or panel
            series.append(Series(name=label, x=epochs, y=list(values), panel=panel))
    return Curves(title=title, caption=caption, section=section, series=series, x_title="epoch")
