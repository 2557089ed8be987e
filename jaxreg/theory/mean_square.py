"""Where mini-batch descent is stable in mean square, and how high it settles.

Let M = E[e e'] be the error's second moments in the Hessian's eigenbasis. Gradient noise of
covariance N holds them at M = N / (damping / rate + coupling), entry by entry. The noise is itself
share * Noise(M) plus a constant, so the run is stable exactly while

    damping / rate + coupling - share * Noise

is positive definite. That makes 1 / limit the top eigenvalue of one symmetric operator.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxreg.theory.epochs import Batches, Dynamics
from jaxreg.theory.noise import Noise, pack, pairs, unpack
from jaxreg.theory.stability import Quadratic

MOST_MODES = 2_000
_NEGLIGIBLE = 1e-13  # a mode with this share of the top curvature adds no noise to speak of
_APPLICATIONS = 40  # that an eigenvalue typically takes
_EIGENVALUES = 12  # that the search for a limit with a short batch typically takes
_MANY_STEPS = 200
_QUICK = 2e10  # multiplications


class MeanSquare:
    """Mini-batch descent whose batches are drawn independently of each other."""

    def __init__(
        self, curvatures: np.ndarray, noise: Noise, batches: Batches, momentum: float
    ) -> None:
        self._curvatures, self._noise, self._batches = curvatures, noise, batches
        self._dynamics = Dynamics(curvatures, noise, batches, momentum)
        first, second = (curvatures[index] for index in np.triu_indices(len(curvatures)))
        self._damping = (1 - momentum) * (first + second)
        self._coupling = momentum * (first - second) ** 2 - (1 - momentum) ** 2 * first * second
        self._coupling /= 1 - momentum**2

    @property
    def work(self) -> float:
        """About how many multiplications `limit` takes."""
        search = self._search_work if self._short_batch_counts else 0
        return self._noise.work(_APPLICATIONS) + search

    @property
    def floor_work(self) -> float:
        return self._dynamics.work(_APPLICATIONS) if self._batches.rest else self.work

    @functools.cached_property
    def limit(self) -> float:
        """The rate below which the expected loss stays bounded."""
        from scipy.optimize import brentq

        if not self._short_batch_counts:
            return self._highest
        if self._growth(self._highest) <= 0:
            return self._highest
        if self._growth(self._lowest) >= 0:
            return self._lowest
        return float(brentq(self._growth, self._lowest, self._highest, xtol=1e-7 * self._lowest))

    def is_stable(self, rate: float) -> bool:
        """The same as `rate < limit`, but bounds often spare it the search."""
        if rate >= self._highest or not self._short_batch_counts:
            return rate < self._highest
        return rate < self._lowest or rate < self.limit

    def floor(self, rate: float, residuals: np.ndarray) -> float:
        """The expected gap to the optimum after many epochs, at a stable rate."""
        from scipy.sparse.linalg import cg

        if self._batches.rest:
            return self._periodic_floor(rate, residuals)
        share = self._batches.share(self._batches.size)
        gradients = self._noise.rows * residuals[:, None]
        mean = gradients.sum(axis=0)
        constant = share * (len(gradients) * gradients.T @ gradients - np.outer(mean, mean))
        scale = (self._damping / rate + self._coupling) ** -0.5
        system = _operator(lambda v: v - share * scale * self._packed_noise(scale * v), len(scale))
        moments = scale * cg(system, scale * pack(constant), rtol=1e-12)[0]
        return float(self._curvatures @ np.diagonal(unpack(moments)) / 2)

    def _periodic_floor(self, rate: float, residuals: np.ndarray) -> float:
        """A short batch makes the moments cycle, so solve for those at the end of an epoch."""
        from scipy.sparse.linalg import gmres

        noise = Noise(np.c_[self._noise.rows, residuals])
        dynamics = Dynamics(self._curvatures, noise, self._batches, self._dynamics.momentum, True)
        epoch, size = dynamics.epoch_map(rate, _APPLICATIONS), len(self._curvatures)
        constant = np.arange(dynamics.width) == size
        free = pack(np.outer(*2 * [np.arange(dynamics.width) % noise.size < size])) > 0
        added = free * epoch(pack(np.outer(constant, constant).astype(float)))
        # Dividing by what the mean step alone would take away evens out slow and fast modes.
        padded = np.resize(np.r_[self._curvatures, 1], dynamics.width)
        sums = np.add.outer(padded, padded)[np.triu_indices(dynamics.width)]
        decay = np.minimum(1, rate * sums * self._batches.whole / (1 - dynamics.momentum))
        system = _operator(lambda v: (v - free * epoch(free * v)) / decay, len(free))
        moments = gmres(system, added / decay, rtol=1e-10, restart=200, maxiter=5)[0]
        return float(self._curvatures @ np.diagonal(unpack(moments))[:size] / 2)

    @functools.cached_property
    def _highest(self) -> float:
        return self._limit_for(self._batches.size)

    @functools.cached_property
    def _lowest(self) -> float:
        return self._limit_for(self._batches.rest)

    @property
    def _search_work(self) -> float:
        return _EIGENVALUES * self._dynamics.work(_APPLICATIONS)

    @property
    def _short_batch_counts(self) -> bool:
        """One short batch among hundreds moves the limit little, and is allowed for if quick."""
        is_worth_it = self._batches.whole < _MANY_STEPS or self._search_work < _QUICK
        return bool(self._batches.rest) and is_worth_it

    def _limit_for(self, size: int) -> float:
        """The limit if every batch had `size` rows."""
        from scipy.sparse.linalg import eigsh

        share, scale = self._batches.share(size), self._damping**-0.5
        self._noise.expect(_APPLICATIONS)

        def apply(v: np.ndarray) -> np.ndarray:
            return scale * (share * self._packed_noise(scale * v) - self._coupling * scale * v)

        start = pack(np.diag(self._curvatures / self._curvatures[0])) + 1e-3
        if len(scale) == 1:
            return float(start[0] / apply(start)[0])
        # ARPACK's tolerance is absolute near 0, so work in units of the top curvature.
        unit = self._curvatures[0]
        operator = _operator(lambda v: apply(v) / unit, len(scale))
        top = eigsh(operator, 1, which="LA", v0=start, tol=1e-10, return_eigenvectors=False)
        return float(1 / (unit * top[0]))

    def _growth(self, rate: float) -> float:
        """Positive if an epoch, short batch included, enlarges the moments."""
        from scipy.sparse.linalg import ArpackNoConvergence, eigs

        epoch, width = self._dynamics.epoch_map(rate, _APPLICATIONS), self._dynamics.width
        if pairs(width) <= _APPLICATIONS:
            radius = abs(np.linalg.eigvals(epoch(np.eye(pairs(width))))).max()
        else:
            # The top eigenvalue is real and positive. Adding 1 sets it apart from complex ones.
            shifted = _operator(lambda v: epoch(v) + v, pairs(width))
            try:
                top = eigs(shifted, 1, v0=pack(np.eye(width)), tol=1e-8, maxiter=20)[0]
                radius = abs(top[0]) - 1
            except ArpackNoConvergence:
                radius = 1  # nothing stands out from the slow modes, which crowd just below 1
        return math.log(max(radius, 1e-3)) - 1e-8

    def _packed_noise(self, packed: np.ndarray) -> np.ndarray:
        return pack(self._noise(unpack(packed)))


def significant(curvatures: np.ndarray) -> np.ndarray:
    return curvatures > _NEGLIGIBLE * curvatures.max(initial=0)


def diagonalized(quadratic: Quadratic) -> tuple[np.ndarray, Noise]:
    """The curvatures, largest first, and the noise along them, of a quadratic of samples."""
    rows, ridge = quadratic
    if rows.shape[1] > len(rows) and not ridge.any():
        rows, ridge = np.linalg.qr(rows.T, mode="r").T, ridge[: len(rows)]
    curvatures, directions = np.linalg.eigh(rows.T @ rows + np.diag(ridge))
    kept = np.flatnonzero(significant(curvatures))[::-1]
    return curvatures[kept], Noise(rows @ directions[:, kept])


def _operator(apply: Callable[[np.ndarray], np.ndarray], size: int) -> Any:
    from scipy.sparse.linalg import LinearOperator

    return LinearOperator((size, size), apply, dtype=float)
