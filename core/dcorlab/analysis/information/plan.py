"""How long each step of an information analysis should take, for its progress bar."""

from dcorlab.analysis.information.findings import DETAILED_MODELS, Settings
from dcorlab.analysis.paired import Paired
from dcorlab.base.progress import Progress, steps
from dcorlab.features.sources import ModelFeatures
from dcorlab.stats.probes import probing_cost

_USUAL_WIDTH = 768
_SECONDS_PER_SAMPLE = 0.03  # through a network


class Plan:
    """Gives each step its share of the progress that is left, by rough seconds on a laptop."""

    def __init__(
        self, progress: Progress, paired: Paired, settings: Settings, block: int | None, targets: int
    ) -> None:
        self.width = _USUAL_WIDTH  # until two models have been read
        self._progress, self._count, self._unmeasured = progress, len(paired.models), len(paired.models)
        n = len(paired)
        self._pairs = n * min(n, block or settings.batch_size or n)
        self._probed = min(n, settings.probe_samples), min(targets, 1000)
        self._unread = {
            model.name: 0 if model.source.is_file else n * _SECONDS_PER_SAMPLE for model in paired.models
        }
        streams = settings.batch_size and settings.pooling.startswith("flatten")
        self._streaming = sum(self._unread.values()) if streams else 0

    def reading(self, model: ModelFeatures) -> Progress:
        return self._take(self._unread.pop(model.name))

    def measuring(self) -> list[Progress]:
        self._unmeasured -= 1
        return steps(self._take(sum(self._each())), self._each())

    def comparing(self) -> Progress:
        now, self._progress = steps(self._progress, [self._together(), self._contests()])
        return now

    def rest(self) -> Progress:
        return self._progress

    def _take(self, seconds: float) -> Progress:
        later = (
            sum(self._unread.values())
            + self._unmeasured * sum(self._each())
            + self._together()
            + self._contests()
        )
        now, self._progress = steps(self._progress, [seconds, later])
        return now

    def _sweep(self) -> float:
        """For one model's distances, with their interval."""
        return self._pairs * (self.width + 300) / 6e10

    def _each(self) -> list[float]:
        return [
            probing_cost(*self._probed, self.width),
            1.5 * self._sweep() * (self._count > DETAILED_MODELS),
        ]

    def _together(self) -> float:
        return self._streaming + 3.5 * min(self._count, DETAILED_MODELS) * self._sweep()

    def _contests(self) -> float:
        return 2.5 * probing_cost(*self._probed, 2 * self.width) + probing_cost(*self._probed, self.width)
