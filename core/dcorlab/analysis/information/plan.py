"""How long each step of an information analysis should take, for its progress bar."""

from dcorlab.analysis.costs import USUAL_WIDTH, copies_cost, reading_cost
from dcorlab.analysis.information.findings import DETAILED_MODELS, InformationSettings
from dcorlab.analysis.paired import Paired
from dcorlab.base.progress import Progress, steps
from dcorlab.features.sources import ModelFeatures
from dcorlab.stats.probes import probing_cost


class ProgressPlan:
    """Gives each step its share of the progress that is left, by rough seconds on a laptop."""

    def __init__(
        self,
        progress: Progress,
        paired: Paired,
        settings: InformationSettings,
        block: int | None,
        targets: int,
    ) -> None:
        self._width = USUAL_WIDTH  # until two models have been read
        self.progress, self._count, self._unmeasured = progress, len(paired.models), len(paired.models)
        n = len(paired)
        self._pairs = n * min(n, block or settings.batch_size or n)
        self._probed = min(n, settings.probe_samples), min(targets, 1000)
        self._unread = {model.name: reading_cost(model) for model in paired.models}
        streams = settings.batch_size and settings.pooling.startswith("flatten")
        self._streaming = sum(self._unread.values()) if streams else 0

    def reading(self, model: ModelFeatures) -> Progress:
        return self._take(self._unread.pop(model.name))

    def searching(self, paired: Paired, widths: list[int]) -> Progress:
        """For copies, in the first models, whose widths now stand for all."""
        self._width = sum(widths) // len(widths)
        return self._take(copies_cost(paired, self._width))

    def measuring(self) -> list[Progress]:
        self._unmeasured -= 1
        return steps(self._take(sum(self._each())), self._each())

    def comparing(self) -> Progress:
        now, self.progress = steps(self.progress, [self._together(), self._pair_probes()])
        return now

    def _take(self, seconds: float) -> Progress:
        each_model = sum(self._unread.values()) + self._unmeasured * sum(self._each())
        later = each_model + self._together() + self._pair_probes()
        now, self.progress = steps(self.progress, [seconds, later])
        return now

    def _sweep(self) -> float:
        """For one model's distances, with their interval."""
        return self._pairs * (self._width + 300) / 6e10

    def _each(self) -> list[float]:
        is_screened = self._count > DETAILED_MODELS
        return [probing_cost(*self._probed, self._width), 1.5 * self._sweep() * is_screened]

    def _together(self) -> float:
        return self._streaming + 3.5 * min(self._count, DETAILED_MODELS) * self._sweep()

    def _pair_probes(self) -> float:
        return 2.5 * probing_cost(*self._probed, 2 * self._width) + probing_cost(*self._probed, self._width)
