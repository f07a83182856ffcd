"""The user's options and limits for one reading, and an account of what it used and left out."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data._wording import some_of
from dcorlab.data.files import as_text
from dcorlab.data.limits import current_limits
from dcorlab.specs.reading import NONE, ReadOptions

_NAMING_NOTHING = ("header", "numbers")


class Notes:
    def __init__(self, name: str, options: ReadOptions, keep: Iterable[str | None] = ()) -> None:
        self.name = name
        self.options = options
        self.limits = current_limits()
        self.kept = {plain(column) for column in keep if column}  # columns that a job needs as they are
        self.warnings: list[str] = []
        self.facts: dict[str, str] = {}
        self._left_out: dict[str, dict[str, None]] = defaultdict(dict)
        self.declared_classes: dict[str, Sequence[str]] = {}  # of the columns whose file lists them
        naming = [option for option, _ in options if option not in _NAMING_NOTHING]
        self._unmet = {(option, given): set[str]() for option in naming for given in self._given(option)}

    def named(self, option: str, names: Iterable[str]) -> list[str]:
        """Those of `names` that the reading option means, in its order. A folder means all that it holds."""
        names, found = list(names), []
        for given in self._given(option):
            pattern = "*/{}/*".format(plain(given).strip("/").replace("[", "[[]").replace("?", "[?]"))
            if matches := [name for name in names if fnmatchcase(f"/{plain(name)}/", pattern)]:
                self._unmet.pop((option, given), None)
            self._unmet.get((option, given), set()).update(names[:1000])
            found += matches
        return list(dict.fromkeys(found))

    def label_titles(self, titles: Collection[str]) -> list[str]:
        """Those that an option makes labels, the default first."""
        return list(dict.fromkeys(self.named("labels", titles) + self.named("quantities", titles)))

    def note(self, topic: str, fact: str) -> None:
        self.facts[topic] = f"{self.facts[topic]}; {fact}" if topic in self.facts else fact

    def without_ignored(self, names: Sequence[str]) -> list[str]:
        ignored = dict.fromkeys(self.named("ignore", names))
        self.leave_out(list(ignored), "as the option 'ignore' says")
        return [name for name in names if name not in ignored]

    def leave_out(self, names: Iterable[str], reason: str) -> None:
        for name in names:
            self._left_out[reason][as_text(name)] = None

    def require(self, *options: str) -> None:
        """Refuse these options if they have named nothing so far."""
        for (option, given), seen in self._unmet.items():
            if option in options:
                hint = did_you_mean(given, sorted(filter(None, seen)))
                raise InputError(f"{self.name} has no {given!r} for the reading option {option!r}.{hint}")

    def finish(self) -> dict[str, str]:
        """The facts. An option that named nothing is refused, but what is to be ignored may be gone."""
        self.require(*(option for option, _ in self.options if option != "ignore"))
        if unmet := [given for _, given in self._unmet]:
            self.note("not there to ignore", some_of(unmet))
        left_out = "; ".join(
            f"{some_of(list(names), 10)} ({reason})" for reason, names in self._left_out.items()
        )
        return self.facts | ({"left out": left_out} if left_out else {})

    def _given(self, option: str) -> list[str]:
        given = getattr(self.options, option)
        return given if isinstance(given, list) else [] if given in (None, NONE) else [given]


def plain(name: str) -> str:
    """The one spelling by which a column or file is known."""
    return " ".join(as_text(name).lower().split())
