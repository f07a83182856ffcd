"""All the numbers of an information analysis, before they become words and tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import comb, isclose
from typing import NamedTuple

from dcorlab.analysis.information.estimates import Information
from dcorlab.analysis.information.partners import Partner
from dcorlab.analysis.information.targets import Target
from dcorlab.analysis.paired import Paired
from dcorlab.results import Measurement
from dcorlab.stats import Estimate
from dcorlab.stats.probes import Gain

DETAILED_MODELS = 16  # the most that are measured against one another
HOLDS, REVERSES, UNCLEAR = "holds", "reverses", "no clear difference"


@dataclass(frozen=True)
class InformationSettings:
    """`measure_information`'s keywords, once the samples are chosen."""

    label: str | None
    pooling: str
    other_poolings: Sequence[str]
    semi: bool
    batch_size: int | None
    check_samples: int
    probe_samples: int
    exact: bool
    seed: int


class ModelFigures(NamedTuple):
    """One model on its own."""

    dcor_sq: Measurement
    checks: Mapping[tuple[str, str], Estimate]  # dCor² on the check rows, by pooling and targets
    score: Measurement  # its probe's


@dataclass(frozen=True)
class ProbeComparison:
    """The probes of two models."""

    x: str
    y: str
    alone: Mapping[str, Measurement]  # of the best probe that reads only that model
    both: Measurement
    lead: Measurement  # x's score minus y's
    gains: Mapping[str, Gain]  # what each adds: `both` minus the other's `alone`

    def other(self, name: str) -> str:
        return self.y if name == self.x else self.x


@dataclass(frozen=True)
class RankingCheck:
    """The ranking under one pooling and one kind of targets."""

    pooling: str
    targets: str
    values: list[float]  # of the detailed models
    lead: Measurement  # of the leader over the runner-up
    reversed: list[tuple[str, str]]  # pairs whose second, ranked lower, is clearly ahead here

    @property
    def outcome(self) -> str:
        return REVERSES if self.reversed else HOLDS if self.lead.sign == 1 else UNCLEAR


@dataclass(frozen=True)
class Findings:
    paired: Paired
    settings: InformationSettings
    target: Target
    block: int | None  # rows in each shuffled block, if blocks were used
    metric: str  # of the probes
    measured: Mapping[str, ModelFigures]
    ranking: list[str]  # all models, by dCor²
    names: list[str]  # the models that `information` covers, in the order given
    information: Information
    compared_pairs: list[ProbeComparison]  # the first two models', and the leading two's if they are others
    partners: Mapping[str, Partner]
    failed: Mapping[str, str]
    unchecked: Sequence[str]  # why a check of the ranking could not be made

    @property
    def probed(self) -> int:
        return min(len(self.paired), self.settings.probe_samples)

    @property
    def compared(self) -> ProbeComparison:
        """The pair that the verdict and its tables are about."""
        return self.compared_pairs[-1]

    def alone(self, name: str) -> Estimate:
        return self.information.alone[self.names.index(name)]

    @property
    def ranked_pairs(self) -> list[tuple[str, str]]:
        return list(combinations([name for name in self.ranking if name in self.names], 2))

    def gap(self, first: Estimate, second: Estimate) -> Measurement:
        """At Bonferroni's level, so that the intervals of all pairs hold together."""
        return Measurement.of(first - second, 1 - 0.05 / comb(len(self.ranking), 2))

    def figures(self, compared: ProbeComparison) -> dict[str, Measurement]:
        estimates = self.information.of_pair(self.names.index(compared.x), self.names.index(compared.y))
        return {name: Measurement.of(estimate) for name, estimate in estimates.items()}

    @cached_property
    def checks(self) -> list[RankingCheck]:
        """Each setting that all models have, unless it is an earlier pooling under another name."""
        of_models = {name: self.measured[name].checks for name in self.names}
        checks: list[RankingCheck] = []
        for setting in of_models[self.names[0]]:
            if not all(setting in found for found in of_models.values()):
                continue
            values = [found[setting].value.item() for found in of_models.values()]
            if any(
                earlier.targets == setting[1]
                and all(isclose(a, b, abs_tol=1e-6) for a, b in zip(values, earlier.values, strict=True))
                for earlier in checks
            ):
                continue
            gaps = {
                (a, b): self.gap(of_models[a][setting], of_models[b][setting]) for a, b in self.ranked_pairs
            }
            reversals = [pair for pair, gap in gaps.items() if gap.sign == -1]
            checks.append(RankingCheck(*setting, values, gaps[self.ranked_pairs[0]], reversals))
        return checks
