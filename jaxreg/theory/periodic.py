"""Stability and the noise floor when a short last batch makes the steps of an epoch unequal.

The epoch's own eigenvalues crowd below 1, one for each slow mode, where no iteration can tell them
apart. So split it into its mean part and the noise that it adds, and let the mean part run its
course in closed form. What is left, the feedback from noise to noise, has one clear top
eigenvalue, and that is below 1 exactly when the run is stable.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from jaxreg.theory.batch import transitions
from jaxreg.theory.epochs import Dynamics
from jaxreg.theory.noise import Noise, pack, pairs, unpack
from jaxreg.theory.stability import operator

APPLICATIONS = 25  # that an eigenvalue or a solution typically takes
_LEAK = 1e-15  # keeps a mode that is too slow to register from being singular
_MOST_FREQUENCIES = 10_000  # with more steps, one short batch hardly matters

Map = Callable[[np.ndarray], np.ndarray]


def growth(dynamics: Dynamics, rate: float) -> float:
    """Positive if the moments grow. The rate must be one at which batch descent is stable."""
    from scipy.sparse.linalg import eigs

    feedback, size = _feedback(dynamics, rate)[0], pairs(dynamics.width)
    if size <= APPLICATIONS:
        radius = abs(np.linalg.eigvals([feedback(unit) for unit in np.eye(size)])).max()
    else:
        # The top eigenvalue is real and positive. Adding 1 sets it apart from complex ones.
        shifted = operator(lambda v: feedback(v) + v, size)
        start = pack(
            np.diag(np.resize(dynamics.curvatures / dynamics.curvatures[0], dynamics.width))
        )
        radius = abs(eigs(shifted, 1, v0=start, tol=1e-9)[0][0]) - 1
    return math.log(max(radius, 1e-6))


def estimated_limit(dynamics: Dynamics, highest: float) -> float:
    """The limit at a cost independent of the rows, given the `highest` that whole batches have.

    It models the noise as the Hessian times the loss, at the strength that gives that limit. The
    loss then obeys a scalar convolution, which a Fourier transform over one epoch diagonalises.
    """
    from scipy.optimize import brentq

    batches, momentum = dynamics.batches, dynamics.momentum
    z = np.exp(2j * np.pi * np.fft.fftfreq(min(batches.whole + 1, _MOST_FREQUENCIES)))

    def response(rate: float) -> np.ndarray:
        """The transform of the loss that follows one step's noise."""
        common, total = (1 - z) * (1 - momentum**2 * z), np.zeros_like(z)
        for pull in rate * dynamics.curvatures:
            total += pull**2 / (common + z * pull * (2 + 2 * momentum - pull))
        return total * z * (1 + momentum * z) / (1 - momentum * z)

    strength = 1 / response(highest)[0].real
    extra = batches.share(batches.rest) / batches.share(batches.size) - 1

    def excess(rate: float) -> float:
        gain = strength * response(rate)
        return extra * np.mean(gain / (1 - gain)).real - 1

    top = highest * (1 - 1e-9)
    return top if excess(top) <= 0 else float(brentq(excess, 1e-12 * top, top, xtol=1e-9 * top))


def floor(dynamics: Dynamics, rate: float, residuals: np.ndarray) -> float:
    """The expected gap to the optimum at the end of a late epoch."""
    from scipy.sparse.linalg import gmres

    modes, scale = dynamics.noise.size, np.linalg.norm(residuals) or 1
    noise = Noise(np.c_[dynamics.noise.rows, residuals / scale])
    driven = dataclasses.replace(dynamics, noise=noise, has_residuals=True)
    at_optimum = np.diag(np.arange(driven.width) == modes).astype(float)
    moving = np.arange(driven.width) % noise.size < modes
    added = unpack(driven.epoch_map(rate, 1)(pack(at_optimum)))[np.ix_(moving, moving)]

    feedback, settle = _feedback(dynamics, rate)
    system = operator(lambda v: v - feedback(v), pairs(dynamics.width))
    settled = gmres(system, settle(added), rtol=1e-11, restart=100, maxiter=3)[0]
    return float(scale**2 * np.trace(unpack(settled)[:modes, :modes]) / 2)


def _feedback(dynamics: Dynamics, rate: float) -> tuple[Map, Map]:
    """The feedback, and the moments that build up if every epoch adds a given matrix.

    Both give packed moments in units of the loss, in which the slow modes' rounding is harmless.
    """
    modes, batches = dynamics.noise.size, dynamics.batches
    copies = dynamics.width // modes
    step = transitions(dynamics.curvatures, rate, dynamics.momentum)[:, :copies, :copies]
    mean = np.linalg.matrix_power(step, batches.whole + bool(batches.rest))
    kept = np.einsum("iac,jbd->ijabcd", mean, mean).reshape(modes, modes, copies**2, copies**2)
    total = np.linalg.inv(np.eye(copies**2) * (1 + _LEAK) - kept)
    roots = np.tile(dynamics.curvatures**0.5, copies)
    units, epoch = np.outer(roots, roots), dynamics.epoch_map(rate, APPLICATIONS)

    def by_pairs(blocks: np.ndarray, moments: np.ndarray) -> np.ndarray:
        grouped = moments.reshape(copies, modes, copies, modes).transpose(1, 3, 0, 2)
        result = np.einsum("ijkl,ijl->ijk", blocks, grouped.reshape(modes, modes, -1))
        return result.reshape(grouped.shape).transpose(2, 0, 3, 1).reshape(moments.shape)

    def settle(added: np.ndarray) -> np.ndarray:
        return pack(units * by_pairs(total, added))

    def feedback(packed: np.ndarray) -> np.ndarray:
        moments = unpack(packed) / units
        return settle(unpack(epoch(pack(moments))) - by_pairs(kept, moments))

    return feedback, settle
