"""What `fit` and `solve` return."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxreg.data.arrays import as_features, column_names, require_finite
from jaxreg.errors import InputError
from jaxreg.schema import Schema

_COEFFICIENTS_SHOWN = 12


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model, in NumPy values and in the units of the user's own columns.

    Attributes:
        theta: The intercept (0 if there is none), then one coefficient per feature.
        loss: The training objective at `theta`, penalty included.
        losses: `losses[k]` is the objective after k epochs.
        epochs: The number of epochs run.
        status: "converged", "finished" for a spent budget, or "diverged".
        r2: R squared on the training rows; uncentred if there is no intercept.
        rows: The number of training rows.
        schema: The named columns that the features come from, if they had names.
        thetas: With `record=True`, theta after each epoch.
        validation_losses: With `validation=`, the held-out loss after each epoch, without penalty.
        best_epoch: With `validation=`, the epoch at which that loss was lowest.
        stderr: From `solve`, the standard errors, ordered like `theta`.
        residual_sd: From `solve`, the estimated standard deviation of the noise.
        rank: From `solve`, the number of independent columns, the intercept included.
        continuation: What `resume=` needs. It is not saved with the model.
    """

    theta: np.ndarray
    loss: float
    losses: np.ndarray
    epochs: int
    status: str
    r2: float
    rows: int
    schema: Schema | None = None
    thetas: np.ndarray | None = None
    validation_losses: np.ndarray | None = None
    best_epoch: int | None = None
    stderr: np.ndarray | None = None
    residual_sd: float | None = None
    rank: int | None = None
    continuation: Any = None

    @property
    def intercept(self) -> float:
        return self.theta[0]

    @property
    def coef(self) -> np.ndarray:
        return self.theta[1:]

    @property
    def feature_names(self) -> list[str]:
        """The columns' own names, or x1, x2, ... so that xj goes with theta[j]."""
        if self.schema is not None:
            return list(self.schema.feature_names)
        return [f"x{j}" for j in range(1, len(self.theta))]

    @property
    def options(self) -> dict[str, Any]:
        """The training options that the run was given."""
        return dict(self.continuation.keywords) if self.continuation else {}

    def predict(self, X: Any) -> np.ndarray:
        """One prediction per row. A data frame's columns are matched by name."""
        X = features_for(self.schema, X, len(self.coef))
        with np.errstate(all="ignore"):
            predictions = _product(X, self.coef)
            predictions += self.intercept
            if not np.isfinite(predictions.sum()):
                require_finite("X", X, self.feature_names if self.schema else None)
        return predictions

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as versioned JSON, atomically. `jaxreg.load` reads it back exactly."""
        from jaxreg.files.models import save

        save(self, path)

    def __repr__(self) -> str:
        names = ["intercept", *self.feature_names[:_COEFFICIENTS_SHOWN]]
        names = [name if name.isprintable() else repr(name) for name in names]
        width = max(map(len, names))
        how = f"after {self.epochs:,} epochs" if self.stderr is None else "exactly"
        lines = [f"Fit: {self.status} {how}, loss {self.loss:.6g}, R^2 {self.r2:.6g}"]
        for j, name in enumerate(names):
            error = "" if self.stderr is None else f" +- {self.stderr[j]:.3g}"
            lines.append(f"  {name:<{width}}  {self.theta[j]:>13.7g}{error}")
        if len(self.theta) > len(names):
            lines.append(f"  ... and {len(self.theta) - len(names):,} more")
        return "\n".join(lines)


def features_for(schema: Schema | None, X: Any, features: int) -> Any:
    """New rows in the columns that a model was trained on."""
    if schema is not None and (isinstance(X, Mapping) or hasattr(X, "columns")):
        X = schema.encode(_as_frame(X))
    X = as_features(X)
    if X.shape[1] != features:
        raise InputError(
            f"X has {len(X)} rows of {X.shape[1]}, but the model has {features} features. "
            f"Give shape (n, {features}); a single row is (1, {features})."
        )
    return X


def _as_frame(X: Any) -> Any:
    """A pandas frame of any table with named columns, such as a dict, Arrow's or polars'."""
    import pandas as pd

    if isinstance(X, pd.DataFrame):
        return X
    names = X if isinstance(X, Mapping) else column_names(X) or ()
    return pd.DataFrame({name: np.atleast_1d(X[name]) for name in names})


def r_squared(error: float, variance: float, mean_square: float) -> float:
    """As in scikit-learn, a constant target scores 1 if it is matched and 0 if not."""
    return 1 - error / variance if variance > 0 else float(error <= 1e-24 * mean_square)


def _product(X: Any, coef: np.ndarray) -> np.ndarray:
    if isinstance(X, np.ndarray):
        return np.asarray(X) @ coef
    import jax

    with jax.enable_x64(True):
        return np.array(jax.numpy.matmul(X, coef, precision="highest"))
