"""The coordinates that the loop works in: the user's own, standardized, or whitened."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from jaxreg.data.summary import Summary, smallest_singular_value, triangle
from jaxreg.data.threads import without_waking_blas

_EPS = np.finfo(np.float64).eps
_SAFE_GRAM_RATIO = 1e-4  # of its extreme eigenvalues, for an error near 1e-12
_NO_COLUMNS = np.zeros(0, int)


@dataclasses.dataclass(frozen=True)
class Basis:
    """The loop sees the columns [1, (X - center) @ matrix], without the 1 if no intercept."""

    intercept: bool
    features: int
    center: Any = None  # (d,); None keeps the user's own columns
    matrix: Any = None  # (d, r), or (d,) for a diagonal
    constant: np.ndarray = dataclasses.field(default_factory=_NO_COLUMNS.copy)
    dependent: np.ndarray = dataclasses.field(default_factory=_NO_COLUMNS.copy)
    condition: float = 1.0  # about how much whitening amplifies rounding
    triangular: bool = False  # the matrix is upper triangular

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.intercept + (self.features if self.matrix is None else self.matrix.shape[-1])

    def scale(self, centred: Any) -> Any:
        if self.matrix is None:
            return centred
        is_large = isinstance(centred, np.ndarray) and len(centred) > self.features > 256
        if self.triangular and is_large:  # half the work
            return scipy.linalg.blas.dtrmm(1, self.matrix.T, centred.T, lower=True).T
        return centred * self.matrix if self.matrix.ndim == 1 else centred @ self.matrix

    def design(self, X: Any) -> Any:
        """The loop's columns, on a device."""
        with jax.default_matmul_precision("highest"):
            X = X if self.center is None else self.scale(X - self.center)
        return jnp.pad(X, ((0, 0), (int(self.intercept), 0)), constant_values=1)

    def gradient(self, slope: np.ndarray) -> np.ndarray:
        """A gradient with respect to theta, as one with respect to the parameters."""
        return np.append(
            slope[: int(self.intercept)], self.scale(slope[1:] - slope[0] * self.center)
        )

    def theta(self, params: Any) -> Any:
        """The user's theta from parameters, along the last axis."""
        xp = params.__array_namespace__()
        coef = params[..., int(self.intercept) :]
        intercept = (
            params[..., :1] if self.intercept else xp.zeros((*coef.shape[:-1], 1), coef.dtype)
        )
        if self.matrix is not None:
            coef = coef * self.matrix if self.matrix.ndim == 1 else coef @ self.matrix.T
            intercept = intercept - (coef @ self.center)[..., None]
        return xp.concatenate([intercept, coef], axis=-1)

    def penalty(self, l2: Any) -> Any:
        """The p for which sum(p * params**2) is l2 * sum(theta[1:]**2)."""
        if self.matrix is None:
            return l2 * np.r_[[0.0] * self.intercept, np.ones(self.features)]
        xp = self.matrix.__array_namespace__()
        squares = xp.atleast_2d(l2 * self.matrix * self.matrix)  # in this order, no overflow
        return xp.pad(squares.sum(axis=0), (int(self.intercept), 0))

    def summary_rows(self, summary: Summary) -> tuple[np.ndarray, np.ndarray]:
        """The design and the target whose sum of squared errors is the data's mean."""
        center = np.zeros(self.features) if self.center is None else self.center
        table = summary.shifted(np.r_[0, center, 0])
        table /= table[0, 0]
        with without_waking_blas(self.features):
            table[:, : self.size + (not self.intercept)][:, 1:] = self.scale(table[:, 1:-1])
        first = int(not self.intercept)
        return table[:, first : first + self.size], table[:, -1]

    def params(self, theta: np.ndarray, summary: Summary | None, ridge: float) -> np.ndarray:
        """Parameters that predict as `theta` does."""
        coef = theta[1:]
        if self.matrix is None or summary is None:
            return theta[int(not self.intercept) :]
        if not coef.any():
            slopes = np.zeros(self.matrix.shape[-1])
        elif self.matrix.ndim == 1:
            slopes = np.divide(coef, self.matrix, np.zeros_like(coef), where=self.matrix != 0)
        else:  # matrix' H matrix = I, so matrix' H undoes the matrix
            columns = _columns(summary, self.intercept)
            slopes = (columns @ coef @ columns + ridge * coef) @ self.matrix
        return np.r_[[theta[0] + self.center @ coef] * self.intercept, slopes]


def standardize(summary: Summary, intercept: bool) -> Basis:
    """Columns with mean 0 and variance 1. Without an intercept they are only scaled."""
    center, _, spread, noise = _describe(summary, intercept)
    live = spread > noise
    scales = np.divide(1, spread, np.zeros_like(spread), where=live)
    return Basis(intercept, len(center), center, scales, np.flatnonzero(~live))


def whiten(summary: Summary, intercept: bool, ridge: float = 0.0) -> Basis:
    """Coordinates in which mse + ridge * |coef|^2 has the Hessian 2 I.

    They span only what the data determines, so the optimum in them is the minimum-norm one.
    """
    center, columns, spread, noise = _describe(summary, intercept)
    live = np.flatnonzero(spread > noise)
    constant = np.flatnonzero(spread <= noise)
    if len(constant):
        columns = columns[:, live]
    if len(constant) or not intercept:
        columns = triangle(columns)
    inverse, dependent = _invert(columns[: len(live)], noise[live])

    matrix = inverse
    if len(constant):
        matrix = np.zeros((len(center), inverse.shape[1]))
        matrix[live] = inverse
    magnitude = np.hypot(spread, center)[live, None]
    condition = float(np.sqrt(np.sum((inverse * magnitude) ** 2) / max(len(live), 1)))
    triangular = not (ridge or len(constant)) and dependent is None
    dependent = _NO_COLUMNS if dependent is None else live[dependent]
    if ridge and matrix.size:
        with without_waking_blas(len(matrix)):
            matrix = _with_ridge(matrix, ridge)
    return Basis(intercept, len(center), center, matrix, constant, dependent, condition, triangular)


def _columns(summary: Summary, intercept: bool) -> np.ndarray:
    """Rows whose Gram matrix is the covariance of X or, with no intercept, its second moment."""
    factor = summary.factor[1:] if intercept else summary.shifted(0)
    return factor[:, 1:-1] / summary.factor[0, 0]


def _describe(summary: Summary, intercept: bool) -> tuple[np.ndarray, ...]:
    """The centre, the centred columns, their lengths, and how much of each may be rounding."""
    columns = _columns(summary, intercept)
    features = columns.shape[1]
    center = summary.means[:-1] if intercept else np.zeros(features)
    spread = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    tiny = spread < 1e-140  # their squares underflow
    spread[tiny] = np.hypot.reduce(columns[:, tiny], axis=0, initial=0)
    # Storing a value rounds it relative to its offset; factoring, relative to its spread.
    stored = (1 + (features / summary.rows) ** 0.5) * abs(center)
    return center, columns, spread, _EPS * (stored + 64 * features**0.5 * spread)


def _invert(upper: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The minimum-norm matrix that makes `upper` orthonormal, and its dependent columns.

    Rank is decided with each column measured in units of its own noise. Where it is plainly full,
    the matrix is the triangular inverse, and the dependent columns are None.
    """
    rows, features = upper.shape
    if not upper.size:
        return np.zeros((features, 0)), np.arange(features)
    if rows == features and smallest_singular_value(upper, noise) > 100:
        with without_waking_blas(features):
            return scipy.linalg.lapack.dtrtri(upper.T, lower=True)[0].T, None

    if rows < features:
        gram = upper @ upper.T
        lowest, highest = np.linalg.eigvalsh(gram)[[0, -1]]
        if lowest > max(_SAFE_GRAM_RATIO * highest, (100 * noise.max()) ** 2, 1e-250):
            inverse = upper.T @ np.linalg.inv(gram)  # the rows are plainly independent
            return inverse, np.flatnonzero(np.einsum("ij,ji->j", upper, inverse) < 1 - 1e-9)

    right, singular, _ = np.linalg.svd((upper / noise).T, full_matrices=False)
    rank = int(np.sum(singular > 1))
    kept, singular = right[:, :rank], singular[:rank]
    if rows < features:  # the null space is too large to build, so work in the row space
        order = np.argsort(-noise)  # QR keeps the digits of small rows if they come last
        q, r = np.linalg.qr((kept * noise[:, None])[order])
        inverse = scipy.linalg.solve_triangular(r, q.T).T[np.argsort(order)] / singular
        return inverse, np.flatnonzero(np.sum(kept**2, axis=1) < 1 - 1e-9)

    null = right[:, rank:]
    # Noise gives every column a trace of the null space, which unequal units would magnify.
    involved = np.linalg.norm(null, axis=1) > np.linalg.norm(kept / singular, axis=1)
    null = null * involved[:, None] / noise[:, None]
    inverse = kept / singular / noise[:, None]
    return inverse - null @ np.linalg.lstsq(null, inverse, rcond=0)[0], np.flatnonzero(involved)


def _with_ridge(matrix: np.ndarray, ridge: float) -> np.ndarray:
    """Whiten again with the penalty added."""
    upper = triangle(np.vstack([ridge**0.5 * matrix, np.eye(matrix.shape[1])]))
    return diagonalize(scipy.linalg.solve_triangular(upper, matrix.T, trans="T").T)


def diagonalize(matrix: np.ndarray) -> np.ndarray:
    """Rotate a whitening matrix so that |coef|^2 has no cross terms in the parameters."""
    return matrix @ np.linalg.eigh(matrix.T @ matrix)[1]
