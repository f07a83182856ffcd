"""All the numbers of an information analysis, before they become words and tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import comb, isclose

from dcorlab.analysis.information._partners import Partner
from dcorlab.analysis.information.estimates import Information
from dcorlab.analysis.information.question import Question
from dcorlab.analysis.uncertain import Uncertain
from dcorlab.stats import Estimate
from dcorlab.stats._probes import Gain, Probes

HOLDS, REVERSES, UNCLEAR = "holds", "reverses", "no clear difference"


@dataclass(frozen=True)
class Measured:
    """One model on its own."""

    alone: Estimate
    checks: Mapping[tuple[str, str], Estimate]  # R² on the check rows, by pooling and targets
    score: Uncertain  # its probe's


@dataclass(frozen=True)
class Contest:
    """The probes of two models."""

    x: str
    y: str
    both: Uncertain
    lead: Uncertain  # x's score minus y's
    gains: Mapping[str, Gain]  # what each adds to the other

    def other(self, name: str) -> str:
        return self.y if name == self.x else self.x


@dataclass(frozen=True)
class Check:
    """The ranking under one pooling and one kind of targets."""

    pooling: str
    targets: str
    values: list[float]  # of the detailed models
    lead: Uncertain  # of the leader over the runner-up
    reversed: list[tuple[str, str]]  # pairs whose second, ranked lower, is clearly ahead here

    @property
    def outcome(self) -> str:
        return REVERSES if self.reversed else HOLDS if self.lead.sign == 1 else UNCLEAR


@dataclass(frozen=True)
class Findings:
    question: Question
    probes: Probes
    measured: Mapping[str, Measured]
    ranking: list[str]  # all models, by R²
    names: list[str]  # the models that `information` covers, in the order given
    information: Information
    contests: list[Contest]  # the first two models', and the leading two's if they are others
    partners: Mapping[str, Partner]
    failed: Mapping[str, str]

    @property
    def contest(self) -> Contest:
        """The pair that the verdict and its tables are about."""
        return self.contests[-1]

    def alone(self, name: str) -> Estimate:
        return (
            self.information.alone[self.names.index(name)]
            if name in self.names
            else self.measured[name].alone
        )

    @property
    def ranked_pairs(self) -> list[tuple[str, str]]:
        return list(combinations([name for name in self.ranking if name in self.names], 2))

    def gap(self, first: Estimate, second: Estimate) -> Uncertain:
        """At Bonferroni's level, so that the intervals of all pairs hold together."""
        return Uncertain.of(first - second, 1 - 0.05 / comb(len(self.ranking), 2))

    def figures(self, contest: Contest) -> dict[str, Uncertain]:
        found, x, y = self.information, self.names.index(contest.x), self.names.index(contest.y)
        estimates = {
            "x": found.alone[x],
            "y": found.alone[y],
            "x_given_y": found.given[x, y],
            "y_given_x": found.given[y, x],
            "difference": found.alone[x] - found.alone[y],
            "partial_difference": found.given[x, y] - found.given[y, x],
            "x_shuffled": found.shuffled[x],
            "y_shuffled": found.shuffled[y],
            "x_given_itself": found.given_itself[x],
            "y_given_itself": found.given_itself[y],
        }
        return {name: Uncertain.of(estimate) for name, estimate in estimates.items()}

    @cached_property
    def checks(self) -> list[Check]:
        """Each setting that all models have, unless it is an earlier pooling under another name."""
        of_models = {name: self.measured[name].checks for name in self.names}
        checks: list[Check] = []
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
            checks.append(Check(*setting, values, gaps[self.ranked_pairs[0]], reversals))
        return checks
