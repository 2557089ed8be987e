"""`LinearRegression`: jaxreg as a scikit-learn estimator."""

import dataclasses
import warnings
from typing import Any, Self

import jax
import numpy as np

from jaxreg.core.losses import Squared
from jaxreg.data.source import Source
from jaxreg.data.summary import Summary, merge
from jaxreg.errors import ConvergenceWarning, DivergenceError, InputError, RankWarning
from jaxreg.result import Fit
from jaxreg.schema import Schema
from jaxreg.training.fit import fit
from jaxreg.training.options import NAMES, Options, parse_options
from jaxreg.training.plan import open_source

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "jaxreg.LinearRegression needs scikit-learn: pip install 'jaxreg[all]'."
    ) from error

# Resuming copies a run's history, so `partial_fit` cuts it at this length.
_MOST_EPOCHS_CARRIED = 4096
_GROWTH = 1e4  # of the loss, over the largest loss of predicting zero
_LEARNT = ("model_", "_summary", "_loss_scale", "_restarts")


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class LinearRegression(RegressorMixin, BaseEstimator):
    """Linear regression by gradient descent. By default it reaches the least-squares answer.

    The parameters are the options of `jaxreg.fit`, but for `weights`, which is `sample_weight`
    here. `optimizer_args` holds arguments of the optimizer's factory other than `momentum`.

    Attributes:
        coef_, intercept_: The model, in the units of the columns.
        loss_curve_: The loss at the start, then after each epoch or each exact `partial_fit`.
        n_iter_: The epochs that the last call ran.
        model_: The `jaxreg.Fit`, which `model_.save` writes to a file.

    >>> LinearRegression().fit([[1], [2], [3]], [3, 5, 7]).predict([[4]]).round(9)
    array([9.])
    """

    learning_rate: Any = None
    optimizer: Any = None
    momentum: float | None = None
    optimizer_args: dict[str, Any] | None = None
    epochs: int | None = None
    tol: float | None = None
    batch_size: int | None = None
    shuffle: bool = True
    replace: bool = False
    seed: int = 0
    init: Any = "zeros"
    loss: Any = "mse"
    l2: float = 0.0
    intercept: bool = True
    precondition: str | None = "auto"
    average: bool = False
    validation: Any = None
    patience: int | None = None
    record: bool = False
    resume: Fit | None = None
    checkpoint: Any = None
    dtype: Any = None
    devices: Any = None
    progress: bool = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit afresh. Weights act as repeat counts."""
        for name in _LEARNT:
            self.__dict__.pop(name, None)
        keywords = self._keywords()
        source = self._source(X, y, sample_weight, parse_options(keywords))
        model = fit(source, **keywords)
        self._summary = source.known_summary
        self._keep(model, model.epochs)
        self.loss_curve_: list[float] = model.losses.tolist()
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from more rows.

        With no step named, the result is that of `fit` on all the rows so far. With a
        `learning_rate` or an `optimizer`, the descent goes on for `epochs` (or 1) on these rows.
        """
        keywords = self._keywords()
        options = parse_options(keywords)
        _require_incremental(options)
        fitted = self.__sklearn_is_fitted__()
        if fitted and np.ndim(sample_weight) and not np.any(sample_weight):
            self._checked(X, y)
            return self
        source = self._source(X, y, sample_weight, options)
        if options.names_step:
            model, ran = self._descend(source, keywords, options)
            losses = model.losses[len(model.losses) - ran - (not fitted) :].tolist()
        else:
            model = self._refit(source, keywords)
            ran, losses = model.epochs, model.losses[[-1] if fitted else [0, -1]].tolist()
        if not fitted:
            self.loss_curve_ = []
        self.loss_curve_ += losses
        self._keep(model, ran)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """One prediction per row."""
        check_is_fitted(self)
        return self.model_.predict(validate_data(self, X, reset=False, ensure_all_finite=False))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _keywords(self) -> dict[str, Any]:
        keywords = {name: getattr(self, name) for name in NAMES if name != "weights"}
        momentum, arguments = self.momentum, self.optimizer_args or {}
        if not isinstance(arguments, dict) or arguments.keys() & {*NAMES, "momentum"}:
            raise InputError(
                "optimizer_args must be a dict of the optimizer's own arguments, as in "
                "{'b1': 0.8}. Give other options, and momentum, as parameters."
            )
        return keywords | arguments | ({} if momentum is None else {"momentum": momentum})

    def _checked(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        # The pass that reads X finds NaN and infinity, so scikit-learn need not look, or copy.
        reset = not self.__sklearn_is_fitted__()
        return validate_data(self, X, y, reset=reset, ensure_all_finite=False, y_numeric=True)

    def _source(self, X: Any, y: Any, weights: Any, options: Options) -> Source:
        X, y = self._checked(X, y)
        if isinstance(weights, int | float):
            weights = np.full(len(y), weights)
        try:
            source = open_source(X, y, dataclasses.replace(options, weights=weights))
        except InputError as error:  # scikit-learn's checks look for the word
            raise InputError(str(error).replace("weight is 0", "weight is zero")) from None
        if hasattr(self, "feature_names_in_"):
            source.schema = Schema.numeric(self.feature_names_in_)
        return source

    def _keep(self, model: Fit, epochs: int) -> None:
        self.model_, self.n_iter_ = model, epochs
        self.coef_, self.intercept_ = model.coef, model.intercept

    def _refit(self, chunk: Source, keywords: dict[str, Any]) -> Fit:
        """Fit the summary of all the rows so far."""
        earlier: Summary | None = getattr(self, "_summary", None)
        if earlier is None and self.__sklearn_is_fitted__():
            raise InputError(
                "The earlier rows were trained on with a named step, and no summary of them was "
                "kept. Name the step again, or start afresh with fit."
            )
        with jax.enable_x64(True):
            summary = merge([earlier, chunk.summary] if earlier else [chunk.summary])
        source = Source(summary)
        source.schema = chunk.schema
        with warnings.catch_warnings():
            if summary.rows <= source.shape[1] + 1:  # too few rows yet to blame any column
                warnings.simplefilter("ignore", RankWarning)
            model = fit(source, **keywords | {"batch_size": None, "replace": False})
        self._summary = summary
        return model

    def _descend(
        self, chunk: Source, keywords: dict[str, Any], options: Options
    ) -> tuple[Fit, int]:
        """Continue the run on these rows. Returns it, and the epochs that were added."""
        earlier, restarts = getattr(self, "model_", options.resume), getattr(self, "_restarts", 0)
        if earlier is not None and earlier.epochs >= _MOST_EPOCHS_CARRIED:
            earlier, restarts = _without_history(earlier), restarts + 1
        keywords = keywords | {
            "resume": earlier,
            "epochs": 1 if options.epochs is None else options.epochs,
            "seed": (options.seed + restarts) % 2**32,  # a restarted count must not repeat shuffles
        }
        # A rate may be too large for one small chunk and still suit the stream, so `fit`'s verdict
        # on these rows counts only if the loss has outgrown every chunk's.
        verdict = None
        try:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model = fit(chunk, **keywords)
        except DivergenceError as error:
            model, verdict = dataclasses.replace(error.fit, status="finished"), error
        y = chunk.load().y.astype(np.float64)
        with jax.enable_x64(True):
            baseline = float(options.row_loss(0 * y, y).mean())
        scale = max(baseline, getattr(self, "_loss_scale", model.losses[0]))
        if not model.loss <= _GROWTH * scale:
            raise verdict or DivergenceError(
                f"Training diverged: the loss grew from {scale:.3g} to {model.loss:.3g} over these "
                "chunks. Lower the learning_rate, or name none and jaxreg will pick the step.",
                dataclasses.replace(model, status="diverged"),
            )
        self._summary, self._loss_scale, self._restarts = None, scale, restarts
        return model, model.epochs - (earlier.epochs if earlier else 0)


def _without_history(model: Fit) -> Fit:
    """The same optimizer state, counted as epoch 0."""
    histories = {name: getattr(model, name) for name in ("losses", "thetas", "validation_losses")}
    last = {name: values[-1:] for name, values in histories.items() if values is not None}
    return dataclasses.replace(model, epochs=0, **last)


def _require_incremental(options: Options) -> None:
    if options.checkpoint is not None:
        raise InputError("A checkpoint belongs to one data set. With partial_fit, pickle instead.")
    if options.names_step and options.preconditioner:
        raise InputError(
            "partial_fit cannot precondition a named step, since each chunk would get its own "
            "scaling. Scale the columns first, or name no learning_rate or optimizer."
        )
    if not (options.names_step or isinstance(options.row_loss, Squared)):
        raise InputError(
            "Only the squared error can be fitted exactly a chunk at a time. For this loss give "
            "partial_fit a learning_rate or an optimizer, or call fit on all the rows."
        )
