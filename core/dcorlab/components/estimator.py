"""`IndependentComponents`: the scikit-learn transformer."""

import json
import numbers
import warnings
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from dcorlab.analysis.paired import Paired
from dcorlab.base.atomic import replacing
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress, progress_bar
from dcorlab.components.fitting import COMPONENTS, ComponentSettings, Monitors, draw_at_random, fit_components
from dcorlab.components.network import ComponentMap, in_blocks
from dcorlab.components.report import components_report
from dcorlab.features.sources import Array, Rows
from dcorlab.models.modules import EMBEDDING
from dcorlab.results import Report
from dcorlab.training import distributed
from dcorlab.training.loop import Monitor
from dcorlab.training.objective import Clock

MOST_ROWS = 100_000  # a longer run would not see more
_FEWEST_ROWS = 10
_FORMAT, _FORMAT_KEY = "1", "dcorlab_components_format"


class IndependentComponents(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Components of an embedding that depend on one another as little as possible, nonlinearly too.

    An autoencoder starts as PCA, and trains against networks that predict each component from the others.
    As with PCA, the components are centred, come in order of the variance that they explain, and have
    that variance. Standardize columns of unlike units first.

    Args:
        n_components: How many components to find.
        linear: Make the map and its inverse linear. It then keeps at most the variance that PCA keeps.
        hidden: Hidden units of the encoder, and of the decoder.
        adversarial_weight: The weight of the adversarial loss, beside the share of the variance that is
            lost. Lower it to keep more, at the price of more dependence.
        max_epochs: Training stops sooner if validation rows stop improving. An epoch is at most 100 steps.
        device: Where to train. By default a GPU if there is one.
        random_state: Seeds the weights, the batches and the validation rows.

    Attributes:
        report_: A `Report`, with the curves and a held-out table beside PCA, FastICA and the same
            autoencoder without the adversarial loss.
        converged_: Whether training stopped because the validation rows no longer improved.
        n_iter_: The epochs that were run.
        explained_variance_: For each component, the rise in squared error if it is held at its mean.
        explained_variance_ratio_: The same, as a share of the total variance.

    Examples:
        >>> components = IndependentComponents(16, random_state=0).fit(embeddings, labels)
        >>> print(components.report_)
    """

    def __init__(
        self,
        n_components: int,
        *,
        linear: bool = False,
        hidden: int = 128,
        adversarial_weight: float = 0.5,
        max_epochs: int = 40,
        device: str | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.linear = linear
        self.hidden = hidden
        self.adversarial_weight = adversarial_weight
        self.max_epochs = max_epochs
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Draw at most 100,000 rows. Of those, 20% are held out for the report, and 8% say when to stop.

        Args:
            X: [n, d] features: an array, a memory map, a tensor or a data frame.
            y: [n] classes, which only add kNN accuracy to the report. Any other target is ignored.
            groups: [n] values, equal for rows that belong together. By default copies are found and grouped.
        """
        array = self._validated(X, reset=True)
        labels = y if y is not None and _holds_classes(y) else None
        paired = Paired.of(
            [X if isinstance(X, pd.DataFrame) else array], "the input", labels=labels, groups=groups
        )
        with progress_bar("Finding components") as progress:
            values = paired.models[0].read_lazily([EMBEDDING])[EMBEDDING]
            self.fit_paired(paired, values, lambda name, steps, span: _Advancing(progress, *span))
        if not self.converged_:
            warnings.warn(
                f"Training was still improving after {self.max_epochs} epochs. Raise 'max_epochs'.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def fit_paired(self, paired: Paired, values: Array, monitors: Monitors) -> Self:
        """`fit` for a job, which brings its own samples, checkpoints and live curves."""
        (name,) = paired.names
        settings = self._settings()
        if settings.n_components > values.shape[1]:
            raise InputError(f"n_components={self.n_components} is more than n_features={values.shape[1]}.")
        drawn = draw_at_random(paired, MOST_ROWS, settings.seed)
        if len(drawn) < len(paired):
            rows = np.searchsorted(paired.rows, drawn.rows)
            values = values[rows] if isinstance(values, Tensor) else values.select(rows)
        samples = drawn.grouping_copies(values).samples
        # The split must not depend on the labels, or the components would too.
        if samples.has_seeded_split:
            samples = replace(replace(samples, labels={}).split_again(), labels=samples.labels)

        device = torch.device(self.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        with distributed.alone(), torch.random.fork_rng(), torch.inference_mode(False), torch.enable_grad():
            found = fit_components(name, values, samples, settings, device, monitors)
        history = found.histories[COMPONENTS]
        self.map_, self.converged_, self.n_features_in_ = found.map, found.converged, values.shape[1]
        self.n_iter_ = history.points[-1][0] // history.steps_per_epoch
        self.explained_variance_ = found.map.explained_variance.numpy()
        self.explained_variance_ratio_ = self.explained_variance_ / found.total_variance
        self.report_ = drawn.with_samples(samples).describe(components_report(name, found), split=True)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """[n, n_components]. A memory map is read a block at a time."""
        check_is_fitted(self)
        array = self._validated(X, reset=False)
        return self.components_of(Rows("X", array, np.arange(len(array)))).numpy()

    def components_of(self, values: Array) -> Tensor:
        """`transform` of features that have been checked."""
        return in_blocks(lambda rows: self.map_(rows).to(rows.dtype), values)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The features as they are rebuilt from the components `X`."""
        check_is_fitted(self)
        components = torch.tensor(check_array(_as_numpy(X), dtype=[np.float64, np.float32], order="C"))
        if components.shape[1] != self._n_features_out:
            raise InputError(
                f"X has {components.shape[1]} columns, but there are {self._n_features_out} components."
            )
        return in_blocks(lambda rows: self.map_.inverse(rows).to(rows.dtype), components).numpy()

    @property
    def components_(self) -> np.ndarray:
        """With `linear`: [n_components, n_features], each component's weights on the features."""
        if not self.linear:
            raise AttributeError("Only with linear=True is a component a vector of weights.")
        encoder, principal = self.map_.autoencoder.encoder.linear, self.map_.principal
        weights = (self.map_.gain[:, None] * encoder.weight / principal.scales) @ principal.axes
        return weights[self.map_.order].numpy()

    def save(self, path: str | PathLike[str]) -> Path:
        """Write one safetensors file, with the settings and the report in its metadata."""
        check_is_fitted(self)
        seed = int(self.random_state) if isinstance(self.random_state, numbers.Integral) else None
        fitted = {
            name: np.asarray(value).tolist()
            for name, value in vars(self).items()
            if name.endswith("_") and name not in ("map_", "report_")
        }
        metadata = {
            _FORMAT_KEY: _FORMAT,
            "settings": json.dumps(
                self.get_params() | {"device": None, "random_state": seed}, default=np.generic.item
            ),
            "fitted": json.dumps(fitted),
            "report": self.report_.model_dump_json(),
        }
        with replacing(file := Path(path).expanduser()) as partial:
            partial.write_bytes(save(self.map_.state_dict(), metadata))
        return file

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """What `save`, or a `components` job, wrote."""
        try:
            with safe_open(Path(path).expanduser(), "pt") as file:
                metadata, state = file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise InputError(f"{path} is damaged, or is no safetensors file.") from error
        if metadata.get(_FORMAT_KEY) != _FORMAT:
            raise InputError(f"{path} holds no components that this version of dcorlab can read.")
        loaded = cls(**json.loads(metadata["settings"]))
        for name, value in json.loads(metadata["fitted"]).items():
            dtype = object if name == "feature_names_in_" else None
            setattr(loaded, name, np.array(value, dtype) if isinstance(value, list) else value)
        with torch.random.fork_rng():
            loaded.map_ = ComponentMap.from_state(state)
        loaded.report_ = Report.model_validate_json(metadata["report"])
        return loaded

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.explained_variance_)

    def _validated(self, X: Any, reset: bool) -> np.ndarray:
        """No copy is made, and rows are checked for NaN as they are read."""
        fewest = _FEWEST_ROWS if reset else 1
        return validate_data(
            self, _as_numpy(X), reset=reset, ensure_all_finite=False, ensure_min_samples=fewest
        )

    def _settings(self) -> ComponentSettings:
        for name in ("n_components", "hidden", "max_epochs"):
            if not isinstance(value := getattr(self, name), numbers.Integral) or value < 1:
                raise InputError(f"{name!r} must be a whole number of at least 1, not {value!r}.")
        if not 0 < self.adversarial_weight < np.inf:
            raise InputError(f"'adversarial_weight' must be above 0, not {self.adversarial_weight!r}.")
        seed = int(check_random_state(self.random_state).randint(2**31))
        hidden = 0 if self.linear else int(self.hidden)
        return ComponentSettings(
            int(self.n_components), hidden, self.adversarial_weight, int(self.max_epochs), seed
        )


@dataclass
class _Advancing(Monitor):
    advance: Progress
    first: float
    last: float

    def progress(self, clock: Clock) -> None:
        self.advance(self.first + (self.last - self.first) * clock.progress)


def _as_numpy(X: Any) -> Any:
    if not isinstance(X, Tensor):
        return X
    return X.detach().to("cpu", torch.float32 if X.dtype == torch.bfloat16 else None).numpy()


def _holds_classes(y: Any) -> bool:
    """In a pipeline, `y` may be the target of a regression: then few samples share a value."""
    values = np.asarray(_as_numpy(y), dtype=object)
    return values.ndim == 1 and 2 * len(pd.unique(values)) <= len(values)
