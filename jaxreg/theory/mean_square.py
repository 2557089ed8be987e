"""Where mini-batch descent is stable in mean square, and how high it settles.

Let M = E[e e'] be the error's second moments in the Hessian's eigenbasis. Gradient noise of
covariance N holds them at M = N / (damping / rate + coupling), entry by entry. The noise is itself
share * Noise(M) plus a constant, so the run is stable exactly while

    damping / rate + coupling - share * Noise

is positive definite. That makes 1 / limit the top eigenvalue of one symmetric operator.
"""

import functools

import numpy as np

from jaxreg.data.summary import triangle
from jaxreg.theory import periodic
from jaxreg.theory.epochs import Batches, Dynamics
from jaxreg.theory.noise import Noise, pack, unpack
from jaxreg.theory.stability import Quadratic, operator, top_eigenvalue

MOST_MODES = 2_000
_NEGLIGIBLE = 1e-13  # a mode with this share of the top curvature adds no noise to speak of
_APPLICATIONS = 40  # that an eigenvalue typically takes
_EIGENVALUES = 12  # that the search for a limit with a short batch typically takes
_MOST_SEARCH_WORK = 1e11  # multiplications; past it, a short batch's effect is estimated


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
    def floor_work(self) -> float:
        """About how many multiplications `floor` takes."""
        if self._batches.rest:
            return self._dynamics.work(periodic.APPLICATIONS)
        return self._noise.work(_APPLICATIONS)

    @property
    def is_exact(self) -> bool:
        return self._batches.replace and (self._can_search or not self._batches.rest)

    @functools.cached_property
    def limit(self) -> float:
        """The rate below which the expected loss stays bounded."""
        from scipy.optimize import brentq

        if not self._batches.rest:
            return self._highest
        if not self._can_search:
            return periodic.estimated_limit(self._dynamics, self._highest)
        growth = functools.cache(functools.partial(periodic.growth, self._dynamics))
        if growth(self._highest) <= 0:
            return self._highest
        if growth(self._lowest) >= 0:
            return self._lowest
        return float(brentq(growth, self._lowest, self._highest, xtol=1e-7 * self._lowest))

    def is_stable(self, rate: float) -> bool:
        """The same as `rate < limit`, but bounds often spare it the search."""
        if rate >= self._highest:
            return False
        if self._batches.rest and self._can_search and rate < self._lowest:
            return True
        return rate < self.limit

    def floor(self, rate: float, residuals: np.ndarray) -> float:
        """The expected gap to the optimum after many epochs, at a stable rate."""
        from scipy.sparse.linalg import cg

        if self._batches.rest:
            return periodic.floor(self._dynamics, rate, residuals)
        share = self._batches.share(self._batches.size)
        gradients = self._noise.rows * residuals[:, None]
        mean = gradients.sum(axis=0)
        constant = share * (len(gradients) * gradients.T @ gradients - np.outer(mean, mean))
        scale = (self._damping / rate + self._coupling) ** -0.5
        system = operator(lambda v: v - share * scale * self._packed_noise(scale * v), len(scale))
        moments = scale * cg(system, scale * pack(constant), rtol=1e-12)[0]
        return float(self._curvatures @ np.diagonal(unpack(moments)) / 2)

    @functools.cached_property
    def _highest(self) -> float:
        return self._limit_for(self._batches.size)

    @functools.cached_property
    def _lowest(self) -> float:
        return self._limit_for(self._batches.rest)

    @property
    def _can_search(self) -> bool:
        return _EIGENVALUES * self._dynamics.work(periodic.APPLICATIONS) < _MOST_SEARCH_WORK

    def _limit_for(self, size: int) -> float:
        """The limit if every batch had `size` rows."""
        unit = self._curvatures[0]
        share, scale = self._batches.share(size), (unit * self._damping) ** -0.5
        self._noise.expect(_APPLICATIONS)

        def apply(v: np.ndarray) -> np.ndarray:
            return scale * (share * self._packed_noise(scale * v) - self._coupling * scale * v)

        return float(1 / (unit * top_eigenvalue(apply, len(scale))))

    def _packed_noise(self, packed: np.ndarray) -> np.ndarray:
        return pack(self._noise(unpack(packed)))


def significant(curvatures: np.ndarray) -> np.ndarray:
    return curvatures > _NEGLIGIBLE * curvatures.max(initial=0)


def diagonalized(quadratic: Quadratic) -> tuple[np.ndarray, Noise]:
    """The curvatures, largest first, and the noise along them, of a quadratic of samples."""
    rows, ridge = quadratic
    if rows.shape[1] > len(rows) and not ridge.any():
        rows, ridge = triangle(rows.T).T, ridge[: len(rows)]
    curvatures, directions = np.linalg.eigh(rows.T @ rows + np.diag(ridge))
    kept = np.flatnonzero(significant(curvatures))[::-1]
    return curvatures[kept], Noise(rows @ directions[:, kept])
