"""What each preset does, how long it takes and what it needs."""

from dcorlab.results import Table, markup
from dcorlab.specs.kinds import KINDS
from dcorlab.specs.presets import Preset


def labels(kind: str) -> dict[str, str]:
    """Each preset's entry in a list. Those that need something come last, and say what."""
    needs = {name: _needs(preset) for name, preset in _of_kind(kind).items()}
    return {
        name: name + f" (needs {needs[name]})" * bool(needs[name])
        for name in sorted(needs, key=needs.__getitem__)
    }


def about(kind: str, name: str) -> str:
    """Empty for a name that is no preset."""
    if (preset := _of_kind(kind).get(name)) is None:
        return ""
    return f"{preset.description} It takes {preset.time}." + f" It needs {_needs(preset)}." * bool(
        _needs(preset)
    )


def overview(kind: str) -> str:
    """HTML: the presets that run as they are, and apart from them the others."""
    html = ""
    for title, needy in (("Ready to run", False), ("For a GPU or your own data", True)):
        rows = [
            [name, preset.description, preset.time, *[_needs(preset)] * needy]
            for name, preset in _of_kind(kind).items()
            if bool(_needs(preset)) == needy
        ]
        table = Table(title=title, columns=["preset", "what it does", "takes", *["needs"] * needy], rows=rows)
        html += (markup.heading(title, 3) + markup.table(table)) * bool(rows)
    return html


def _of_kind(kind: str) -> dict[str, Preset]:
    presets = getattr(KINDS[kind].spec, "presets", {})
    return {name: each for name, each in presets.items() if isinstance(each, Preset)}


def _needs(preset: Preset) -> str:
    return " and ".join(["a GPU"] * preset.needs_gpu + ["your own data"] * preset.needs_own_data)
