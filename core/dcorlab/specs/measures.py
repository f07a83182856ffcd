"""The similarity measures, one record each. Adding one takes a function in `dcorlab.stats` and a row here."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from dcorlab.base.errors import InputError, did_you_mean

Metric: TypeAlias = Literal["euclidean", "cosine", "precomputed"]


@dataclass(frozen=True, kw_only=True)
class SimilarityMeasure:
    name: str
    label: str  # for titles and verdicts
    estimator: str  # completes "computed as the ..."
    meaning: str
    citation: str
    # Functions of a `Cells`, as "module:name" within dcorlab.stats, so that this table needs no torch.
    function: str
    jackknife: str | None = None
    # What unrelated samples score: 0, about k / n, or what `shuffled_similarity` must find by shuffling.
    chance: Literal["zero", "k/n", "shuffled"] = "shuffled"
    # What `block=` does: average over blocks, search for that many rows' neighbours, or draw `sample_rows`.
    shortcut: Literal["blocks", "queries", "sample"] = "sample"
    sample_rows: int = 20_000
    # Measures of distances take `metric="precomputed"`. The metric of directions is always `cosine`.
    reads: Literal["distances", "centred columns", "directions"] = "distances"
    uses_k: bool = False
    is_symmetric: bool = True

    @property
    def has_intervals(self) -> bool:
        return self.jackknife is not None

    @property
    def has_chi_square(self) -> bool:
        return self.shortcut == "blocks"

    def describe_shortcut(self, n: int, block: int | None) -> str | None:
        """What stood in for all pairs of `n` rows under this `block`; None if the value is exact."""
        if block is None or n <= (self.sample_rows if self.shortcut == "sample" else block):
            return None
        return {
            "blocks": f"all pairs of rows within shuffled blocks of about {block:,}",
            "queries": f"the neighbours of {block:,} random rows among all {n:,}",
            "sample": f"a random {self.sample_rows:,} of the {n:,} rows",
        }[self.shortcut]


_ROWS = [
    SimilarityMeasure(
        name="dcor",
        label="dCor²",
        estimator="unbiased squared distance correlation",
        meaning="Distance correlation, squared (dCor²): 0 is unrelated, 1 is the same geometry.",
        citation="Székely and Rizzo 2014",
        function="_kernel_measures:kernel_values",
        jackknife="_kernel_measures:kernel_estimate",
        chance="zero",
        shortcut="blocks",
    ),
    SimilarityMeasure(
        name="cka_linear",
        label="linear CKA",
        estimator="unbiased linear centred kernel alignment (CKA)",
        meaning="Centred kernel alignment of inner products: 0 is uncorrelated, 1 is the same geometry.",
        citation="Kornblith et al. 2019",
        function="_kernel_measures:kernel_values",
        jackknife="_kernel_measures:kernel_estimate",
        chance="zero",
        shortcut="blocks",
    ),
    SimilarityMeasure(
        name="cka_rbf",
        label="RBF CKA",
        estimator="unbiased centred kernel alignment (CKA) with a Gaussian kernel of the median bandwidth",
        meaning="Centred kernel alignment of Gaussian kernels: 0 is unrelated, 1 is the same geometry.",
        citation="Kornblith et al. 2019",
        function="_kernel_measures:kernel_values",
        jackknife="_kernel_measures:kernel_estimate",
        chance="zero",
        shortcut="blocks",
    ),
    SimilarityMeasure(
        name="mutual_knn",
        label="mutual kNN",
        estimator="mutual nearest-neighbour overlap",
        meaning="The share of each sample's k nearest neighbours that both sides agree on.",
        citation="Huh et al. 2024",
        function="_mutual_knn:overlaps",
        jackknife="_mutual_knn:overlap_estimate",
        chance="k/n",
        shortcut="queries",
        uses_k=True,
    ),
    SimilarityMeasure(
        name="cknna",
        label="CKNNA",
        estimator="centred kernel nearest-neighbour alignment (CKNNA) of rows scaled to length 1",
        meaning="Linear CKA over only those pairs of samples that are near neighbours on both sides.",
        citation="Huh et al. 2024",
        function="_cknna:cknna",
        reads="directions",
        uses_k=True,
    ),
    SimilarityMeasure(
        name="procrustes",
        label="Procrustes similarity",
        estimator="orthogonal Procrustes similarity",
        meaning="The cosine of the two sides after the best rotation: 1 is the same geometry.",
        citation="Ding et al. 2021",
        function="_alignment:procrustes",
        reads="centred columns",
    ),
    SimilarityMeasure(
        name="svcca",
        label="SVCCA",
        estimator="mean canonical correlation of the leading principal components (SVCCA)",
        meaning="The mean canonical correlation of the components that hold 99% of each side's variance.",
        citation="Raghu et al. 2017",
        function="_alignment:svcca",
        reads="centred columns",
    ),
    SimilarityMeasure(
        name="pwcca",
        label="PWCCA",
        estimator="projection-weighted mean canonical correlation (PWCCA)",
        meaning="Canonical correlations, weighted by how much of the first side each one carries.",
        citation="Morcos et al. 2018",
        function="_alignment:pwcca",
        is_symmetric=False,
        reads="centred columns",
    ),
    SimilarityMeasure(
        name="rsa",
        label="RSA",
        estimator="Spearman correlation of pairwise distances (representational similarity analysis)",
        meaning="The rank correlation of the two sides' distances: 0 is unrelated, 1 is the same order.",
        citation="Kriegeskorte et al. 2008",
        function="_alignment:rsa",
        chance="zero",
        sample_rows=10_000,
    ),
]
MEASURES = {measure.name: measure for measure in _ROWS}

if TYPE_CHECKING:
    Measure: TypeAlias = str
else:
    Measure = Literal[tuple(MEASURES)]


def measure_named(name: str) -> SimilarityMeasure:
    if not isinstance(name, str) or name not in MEASURES:
        raise InputError(f"Unknown measure {name!r}.{did_you_mean(str(name), MEASURES)}")
    return MEASURES[name]
