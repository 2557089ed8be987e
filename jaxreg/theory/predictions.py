"""The public functions. Each also takes `fit`'s `loss`, `l2`, `weights` and `intercept`."""

import math
from typing import Any

import numpy as np

from jaxreg.errors import InputError
from jaxreg.theory import batch, mean_square, stability
from jaxreg.theory.epochs import Batches, Dynamics
from jaxreg.theory.mean_square import MeanSquare
from jaxreg.theory.noise import Noise
from jaxreg.theory.problem import Problem, flag, number, pose, pose_features

MOST_EPOCHS = 10**8
MOST_WORK = 2e12  # multiplications: a few minutes of one core


def spectrum(X: Any, **options: Any) -> np.ndarray:
    """The Hessian's eigenvalues, one per parameter, largest first.

    Directions that the data does not determine have exactly 0.
    """
    problem = pose_features(X, **options)
    curvatures = problem.modes().curvatures
    rest = np.full(problem.size - len(curvatures), 2 * problem.l2)
    return np.sort(np.r_[curvatures, rest])[::-1]


def condition_number(X: Any, **options: Any) -> float:
    """The largest eigenvalue over the smallest that is not 0, since descent ignores those."""
    largest, smallest = _extremes(X, options)
    return largest / smallest


def max_learning_rate(
    X: Any,
    batch_size: int | None = None,
    momentum: float = 0.0,
    *,
    replace: bool = False,
    **options: Any,
) -> float:
    """The rate below which descent is stable: for mini-batches, stable in mean square.

    It is exact on all rows and with `replace=True`. Otherwise it takes each batch to be an
    independent subset of the rows, which a shuffled epoch only approximates. On large data, the
    effect of a short last batch is estimated.

    >>> round(max_learning_rate([1, 2, 3, 4, 5]), 10)
    0.0845240526
    """
    momentum, problem = _momentum(momentum), pose_features(X, **options)
    batches = _batches(problem, batch_size, replace)
    if batches is None:
        return stability.batch_limit(stability.largest_curvature(problem.quadratic), momentum)
    run, _ = _mean_square(problem, batches, momentum)
    return math.inf if run is None else run.limit


def best_learning_rate(X: Any, momentum: float = 0.0, **options: Any) -> float:
    """The rate at which batch descent with this momentum converges fastest in the long run.

    >>> round(1 / best_learning_rate([1, 2, 3, 4, 5]), 9)
    12.0
    """
    return 2 * (1 + _momentum(momentum)) / sum(_extremes(X, options))


def best_momentum(X: Any, **options: Any) -> float:
    """The momentum with which batch descent, at its `best_learning_rate`, converges fastest."""
    root = math.sqrt(condition_number(X, **options))
    return ((root - 1) / (root + 1)) ** 2


def convergence_rate(X: Any, learning_rate: float, momentum: float = 0.0, **options: Any) -> float:
    """The factor by which an epoch of batch descent shrinks the error in theta, in the long run.

    The gap in the loss shrinks by its square. Above 1, the run diverges.
    """
    rate, momentum = _rate(learning_rate), _momentum(momentum)
    return batch.contraction(_extremes(X, options), rate, momentum)


def loss_curve(
    X: Any,
    y: Any = None,
    learning_rate: float = 0.01,
    epochs: int = 100,
    momentum: float = 0.0,
    batch_size: int | None = None,
    *,
    replace: bool | None = None,
    init: Any = "zeros",
    gap: bool = False,
    **options: Any,
) -> np.ndarray:
    """`fit(...).losses` without running it; for mini-batches, its expectation with `replace=True`.

    With `gap`, the loss less the optimum, which keeps its digits however small it gets.
    Values that overflow are infinite.

    >>> float(loss_curve([1, 2, 3, 4, 5], [2, 4, 6, 8, 10], 0.001, 248)[-1].round(10))
    0.0410465958
    """
    rate, momentum, gap = _rate(learning_rate), _momentum(momentum), flag("gap", gap)
    wanted = f"a whole number from 0 to {MOST_EPOCHS:,}"
    epochs = number("epochs", epochs, wanted, 0, MOST_EPOCHS + 1, int)
    problem = pose(X, y, **options)
    batches, start = _independent_batches(problem, batch_size, replace), problem.start(init)
    if batches is None:
        _require_time(50.0 * epochs * min(problem.source.shape), "fewer epochs")
    modes = problem.modes(start)
    errors = (start - modes.optimum) @ modes.directions
    with np.errstate(over="ignore", invalid="ignore"):
        if batches is None:
            gaps = batch.gap_curve(modes.curvatures, errors, rate, momentum, epochs)
        else:
            noise = Noise(np.column_stack(problem.samples(modes)))
            dynamics = Dynamics(modes.curvatures, noise, batches, momentum, has_residuals=True)
            _require_time(dynamics.work(epochs), "fewer epochs or columns, or larger batches")
            gaps = dynamics.gap_curve(errors, np.float64(rate), epochs)
    return np.where(np.isfinite(gaps), gaps, np.inf) + (0 if gap else modes.lowest)


def noise_floor(
    X: Any,
    y: Any = None,
    learning_rate: float = 0.01,
    batch_size: int | None = 1,
    momentum: float = 0.0,
    *,
    replace: bool | None = None,
    **options: Any,
) -> float:
    """How far above the optimum the expected loss settles, with `replace=True`.

    It is infinite past `max_learning_rate`.
    """
    rate, momentum, problem = _rate(learning_rate), _momentum(momentum), pose(X, y, **options)
    batches = _independent_batches(problem, batch_size, replace)
    if batches is None:
        limit = stability.batch_limit(stability.largest_curvature(problem.quadratic), momentum)
        return 0.0 if rate < limit else math.inf
    run, residuals = _mean_square(problem, batches, momentum)
    if run is None:
        return 0.0
    _require_time(run.floor_work, "fewer columns, or a batch_size that divides the rows")
    return run.floor(rate, residuals) if run.is_stable(rate) else math.inf


def _mean_square(
    problem: Problem, batches: Batches, momentum: float
) -> tuple[MeanSquare | None, np.ndarray]:
    """None if the loss is flat, and the rows' errors at the optimum."""
    modes = problem.modes()
    rows, residuals = problem.samples(modes)
    if not (kept := mean_square.significant(modes.curvatures)).any():
        return None, residuals
    return MeanSquare(modes.curvatures[kept], Noise(rows[:, kept]), batches, momentum), residuals


def _extremes(X: Any, options: dict[str, Any]) -> tuple[float, float]:
    curvatures = spectrum(X, **options)
    if not curvatures.any():
        raise InputError("Every column of X is 0, so the loss is flat and no rate is better.")
    return float(curvatures[0]), float(curvatures[curvatures > 0][-1])


def _batches(problem: Problem, batch_size: Any, replace: Any) -> Batches | None:
    """None where every step sees all the rows."""
    replace = flag("replace", replace)
    if batch_size is None:
        if replace:
            raise InputError("replace=True draws batches at random. Give a batch_size too.")
        return None
    size = number("batch_size", batch_size, "a whole number of rows from 1, or None", 1, kind=int)
    problem.source.require_repeatable()
    rows = problem.source.shape[0]
    if size >= rows and not replace:
        return None
    modes = min(problem.source.shape)
    if modes > mean_square.MOST_MODES:
        raise InputError(
            f"X has over {mean_square.MOST_MODES:,} rows and columns, too many for mini-batch "
            "theory, which follows every pair of them. Use fewer columns."
        )
    _require_time(80.0 * rows * modes**2, "a random sample of the rows")
    return Batches(rows, min(size, rows), replace)


def _independent_batches(problem: Problem, batch_size: Any, replace: Any) -> Batches | None:
    batches = _batches(problem, batch_size, batch_size is not None if replace is None else replace)
    if batches is not None and not batches.replace:
        raise InputError(
            "A shuffled epoch's batches depend on each other, and theory has no exact loss for "
            "them. Give replace=True, here and to fit."
        )
    return batches


def _rate(value: Any) -> float:
    return number("learning_rate", value, "one positive number", lowest=math.ulp(0))


def _momentum(value: Any) -> float:
    return 0.0 if value is None else number("momentum", value, "0 <= momentum < 1", below=1)


def _require_time(work: float, remedy: str) -> None:
    if work > MOST_WORK:
        raise InputError(
            f"This prediction would take about {work:.0e} multiplications, and the limit is "
            f"{MOST_WORK:.0e}. Use {remedy}."
        )
