"""`solve`: the exact optimum and its standard errors."""

import functools
from typing import Any

import jax
import numpy as np

from jaxreg.core import extended
from jaxreg.data import hosts
from jaxreg.data.arrays import Chunk
from jaxreg.data.basis import Basis, whiten
from jaxreg.data.blocks import fold, on_each_device
from jaxreg.data.source import Source
from jaxreg.errors import InputError
from jaxreg.result import Fit, r_squared
from jaxreg.training.cautions import warn_of_rank
from jaxreg.training.options import parse_options
from jaxreg.training.plan import open_source

_OPTIONS = ("weights", "l2", "intercept", "devices")
# Below this condition number the factor alone gives about 11 digits, and one step gives the rest.
_WELL_CONDITIONED = 300
_MOST_STEPS = 4


def solve(X: Any, y: Any = None, **options: Any) -> Fit:
    """The least-squares optimum, refined in extended precision, with standard errors.

    Args:
        X, y: As for `fit`.
        **options: `weights`, `l2`, `intercept` and `devices`, as for `fit`.

    >>> import jaxreg
    >>> jaxreg.solve([1, 2, 3, 4], [3, 5, 7, 10]).stderr.round(3)
    array([0.474, 0.173])
    """
    with jax.enable_x64(True):
        with hosts.together():
            for name in options.keys() - _OPTIONS:
                raise InputError(
                    f"solve takes no {name!r}, only {', '.join(_OPTIONS)}. To train, use fit."
                )
            parsed = parse_options(options)
            source = open_source(X, y, parsed)
        basis = whiten(source.summary, parsed.intercept, parsed.l2)
        if not parsed.l2:
            warn_of_rank(basis, source, stacklevel=2)
        theta, error = _optimum(source, basis, parsed.l2)

    residual_sd, stderr = _uncertainty(source, basis, parsed.l2, error)
    loss = error + parsed.l2 * np.sum(theta[1:] ** 2) if parsed.l2 else error
    return Fit(
        theta=theta,
        loss=loss,
        losses=np.array([loss]),
        epochs=0,
        status="converged",
        r2=r_squared(error, source.target_variance(basis.intercept), source.target_variance(False)),
        rows=source.shape[0],
        schema=source.schema,
        stderr=stderr,
        residual_sd=residual_sd,
        rank=basis.size,
    )


def _optimum(source: Source, basis: Basis, l2: float) -> tuple[np.ndarray, float]:
    """Theta and its mean squared error, by Newton steps on gradients in extended precision."""
    summary = source.summary
    design, target = basis.summary_rows(summary)
    params, penalty = np.zeros(basis.size), basis.penalty(l2)
    for _ in range(3):  # rounding leaves the columns not quite orthonormal
        params -= (design @ params - target) @ design + penalty * params
    theta = (basis.theta(params), np.zeros(basis.features + 1))
    error = float(np.sum((design @ params - target) ** 2))

    for _ in range(_refinement_steps(source, basis)):
        sums = _gradient_and_error(source, theta) / summary.total_weight
        gradient, error = sums[:-2], sums[-1]
        gradient = basis.gradient(gradient)
        step = -gradient - basis.gradient(l2 * np.append(0, theta[0][1:]))
        change = basis.theta(step)
        theta = extended.add(theta, (change, 0))
        error = max(error + 2 * gradient @ step + np.sum((design @ step) ** 2), 0.0)
        if np.all(abs(change) <= np.spacing(abs(theta[0]))):
            break
    return theta[0], error


def _refinement_steps(source: Source, basis: Basis) -> int:
    """Each step is a pass, which a stream is spared unless its digits are in doubt."""
    in_memory, repeatable = np.all(
        hosts.exchange(np.array([source.whole is not None, source.repeatable])), axis=0
    )
    if basis.condition < _WELL_CONDITIONED:
        return int(in_memory)
    return _MOST_STEPS if repeatable else 0


def _gradient_and_error(source: Source, theta: extended.Pair) -> np.ndarray:
    high, low = np.append(theta[0], -1), np.append(theta[1], 0)

    def on_piece(piece: Chunk) -> extended.Pair:
        kernel, no_shift = extended.gradient_and_error, np.zeros_like(high)
        return fold(kernel, extended.add, piece, no_shift, high, low, by_columns=True)

    with hosts.together():
        sums = (
            s for chunk in source.chunks() for s in on_each_device(on_piece, chunk, source.devices)
        )
        local = np.array(functools.reduce(extended.add, sums))
    return functools.reduce(extended.add, map(tuple, hosts.exchange(local)))[0]


def _uncertainty(source: Source, basis: Basis, l2: float, error: float) -> tuple[float, np.ndarray]:
    """The noise's standard deviation and theta's standard errors. Weights count as repeats."""
    total = source.summary.total_weight
    shrinkage = 1 - basis.penalty(l2)  # the data's share of each parameter's curvature
    freedom = total - shrinkage.sum()
    residual_sd = float(np.sqrt(error * total / freedom)) if freedom > 1e-9 * total else np.nan

    slopes = basis.matrix * np.sqrt(shrinkage[int(basis.intercept) :].clip(0))
    intercept = np.hypot.reduce(np.append(float(basis.intercept), basis.center @ slopes))
    stderr = (
        np.append(intercept, np.hypot.reduce(slopes, axis=1, initial=0))
        * residual_sd
        / np.sqrt(total)
    )
    if not l2:
        stderr[1 + np.append(basis.constant, basis.dependent)] = np.nan
    return residual_sd, stderr
