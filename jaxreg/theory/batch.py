"""Descent on all rows, where each of the Hessian's modes moves on its own."""

import math
from typing import Any

import numpy as np


def transitions(curvatures: np.ndarray, rate: float, momentum: float) -> np.ndarray:
    """For each mode, the 2 x 2 matrix that advances its error and its last move by one step."""
    pulls, kept = rate * curvatures, np.full_like(curvatures, momentum)
    return np.array([[1 - pulls, kept], [-pulls, kept]]).transpose(2, 0, 1)


def gap_curve(
    curvatures: np.ndarray, errors: np.ndarray, rate: float, momentum: float, epochs: int
) -> np.ndarray:
    """The loss above the optimum after each epoch. As a sum of squares it never cancels."""
    moving = errors != 0  # a mode that starts at rest stays there, even past its limit
    step = transitions(curvatures[moving], rate, momentum)
    state = np.outer(errors[moving] * np.sqrt(curvatures[moving] / 2), [1, 0])

    # Tabulating one block of powers leaves Python about 2 sqrt(epochs) turns of a loop.
    power, table = np.broadcast_to(np.eye(2), step.shape), []
    for _ in range(block := min(math.isqrt(epochs) + 1, 1024)):
        table.append(power[:, 0])
        power = step @ power
    from_error, from_move = np.array(table).transpose(2, 0, 1)
    gaps = []
    for _ in range(epochs // block + 1):
        gaps.append(np.sum((from_error * state[:, 0] + from_move * state[:, 1]) ** 2, axis=1))
        state = np.einsum("mij,mj->mi", power, state)
    return np.concatenate(gaps)[: epochs + 1]


def contraction(curvatures: Any, rate: float, momentum: float) -> float:
    """The largest modulus of a root of z^2 - (1 + momentum - rate * curvature) z + momentum."""
    half_sum = abs(1 + momentum - rate * np.asarray(curvatures)).max() / 2
    root = math.sqrt(momentum)
    return float(
        half_sum + math.sqrt((half_sum - root) * (half_sum + root)) if half_sum > root else root
    )
