"""The rates at which descent on a quadratic is stable."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_LANCZOS_IS_FASTER = 300


class Quadratic(NamedTuple):
    """A loss with the Hessian rows' rows + diag(ridge).

    Where the rows are the n samples, sample i alone has n outer(rows[i]) + diag(ridge).
    """

    rows: np.ndarray
    ridge: np.ndarray


def curvature_bound(quadratic: Quadratic) -> float:
    """An upper bound on `largest_curvature` that takes one pass."""
    rows, ridge = quadratic
    return float(np.einsum("ij,ij", rows, rows) + ridge.max(initial=0))


def largest_curvature(quadratic: Quadratic) -> float:
    """The Hessian's largest eigenvalue. A large Hessian is never built."""
    rows, ridge = quadratic
    size = len(ridge)
    if size < _LANCZOS_IS_FASTER:
        return float(np.linalg.eigvalsh(rows.T @ rows + np.diag(ridge)).max(initial=0))
    unit = curvature_bound(quadratic)
    return unit and unit * top_eigenvalue(lambda v: (rows @ v @ rows + ridge * v) / unit, size)


def top_eigenvalue(apply: Callable[[np.ndarray], np.ndarray], size: int) -> float:
    """Of a symmetric operator, by Lanczos. Scale it near 1: the tolerance is absolute near 0."""
    from scipy.sparse.linalg import eigsh

    if size == 1:
        return float(apply(np.ones(1))[0])
    start = np.random.default_rng(0).normal(size=size)
    return float(eigsh(operator(apply, size), 1, which="LA", v0=start, tol=1e-8)[0][0])


def operator(apply: Callable[[np.ndarray], np.ndarray], size: int) -> Any:
    from scipy.sparse.linalg import LinearOperator

    return LinearOperator((size, size), apply, dtype=float)


def batch_limit(curvature: float, momentum: float = 0.0) -> float:
    """Batch descent is stable exactly below this rate, given the largest curvature."""
    return 2 * (1 + momentum) / curvature if curvature else np.inf


def safe_rate(curvature: float, row_curvature: float, batch_size: int, momentum: float) -> float:
    """A rate well inside the mean-square limit, given the largest curvature of any one row."""
    batch_curvature = curvature + (row_curvature - curvature) / batch_size
    return (1 - momentum) * batch_limit(batch_curvature) / 2
