"""Finds points at which a function has no gradient."""

from typing import NamedTuple

import numpy as np

from jaxreg.gradcheck.diagnosis import TOLERANCE
from jaxreg.gradcheck.program import Opaque

WIDER = 16
DIRECTIONS = 2


class Surroundings(NamedTuple):
    """What the outputs of a program do right next to the point, one flag for each."""

    jumps: np.ndarray  # the two sides differ, or grow without bound
    isolated: np.ndarray  # the value at the point is not the limit of those around it
    undefined: np.ndarray  # not finite on some side
    noise: np.ndarray  # just beside the point


def survey(function: Opaque, floor: float) -> Surroundings:
    """Look on both sides at two distances: a smooth change shrinks with distance, a jump stays."""
    point = function.point
    rng = np.random.default_rng(0)
    shares = rng.choice([-1, 1], (DIRECTIONS, point.size)) * rng.uniform(0.5, 1, point.size)
    shares[0] = abs(shares[0])  # all components cross at once, as a kink of min(theta) needs
    steps = function.unit**0.75 * point.scale * shares
    # Taken aside, because on a kink the jump itself would pass for noise.
    noise = function.noise(point.flat + WIDER * steps[-1], floor)
    tolerance = TOLERANCE * noise
    centre = function(point.flat)
    ahead, behind, far_ahead, far_behind = (
        np.array([function(point.flat + distance * step) for step in steps])
        for distance in (1, -1, WIDER, -WIDER)
    )

    def persists(near: np.ndarray, far: np.ndarray) -> np.ndarray:
        return (abs(near) > tolerance + abs(far) / 2).any(axis=0)

    steepens = (abs(ahead) > tolerance + 1.01 * abs(far_ahead)).any(axis=0)
    return Surroundings(
        jumps=persists(ahead - behind, far_ahead - far_behind) | (steepens & ~np.isfinite(centre)),
        isolated=persists(ahead - centre, far_ahead - centre),
        undefined=~np.isfinite(ahead + behind).all(axis=0),
        noise=noise,
    )
