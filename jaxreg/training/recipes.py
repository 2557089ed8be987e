"""From options to the loop's `Algorithm` and `Numbers`, the automatic step included."""

from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
import optax

from jaxreg.core.losses import Loss, Squared
from jaxreg.core.recipe import Algorithm, Numbers
from jaxreg.core.shuffle import random_theta
from jaxreg.data.basis import Basis
from jaxreg.errors import InputError
from jaxreg.theory.stability import batch_limit
from jaxreg.training.options import Options, factory_parameters, plain

BATCH_BUDGET = 10_000
MINI_BATCH_BUDGET = 1_000


def algorithm_for(options: Options, rows: int) -> Algorithm:
    batch_size = options.batch_size and min(options.batch_size, rows)
    if batch_size == rows and not options.replace:
        batch_size = None
    optimizer = options.optimizer or optax.sgd
    is_robust = not isinstance(options.row_loss, Squared)
    is_round = not is_robust and options.preconditioner == "whiten"
    if not (options.names_step or batch_size or is_round):
        optimizer = _far_reaching_lbfgs
    anchored = batch_size is not None and not options.names_step
    return Algorithm(
        options.row_loss,
        optimizer,
        options.learning_rate if callable(options.learning_rate) else None,
        tuple(sorted(_split_arguments(options)[1].items())),
        batch_size,
        options.shuffle or batch_size is None,
        options.replace,
        options.average,
        options.record,
        window=_window(options, rows, batch_size),
        anchored=anchored,
        relents=anchored and is_robust and options.tol is None and options.epochs is None,
    )


def numbers_for(
    options: Options,
    algorithm: Algorithm,
    basis: Basis,
    dtype: Any,
    automatic_rate: Any = None,
    first_epoch: int = 0,
) -> Numbers:
    def real(value: Any) -> Any:
        return _cast(value, dtype)

    rate = options.learning_rate if options.names_step else automatic_rate
    unpenalised = isinstance(options.l2, int | float) and options.l2 == 0
    tol = tolerance(options, algorithm)
    return Numbers(
        rate=None if rate is None or callable(rate) else real(rate),
        arguments={name: real(value) for name, value in _split_arguments(options)[0].items()},
        penalty=None if unpenalised else real(basis.penalty(options.l2)),
        seed=_cast(options.seed, np.uint32),
        tol=real(-1 if tol is None else tol),
        patience=_cast(0 if options.patience is None else options.patience, np.int32),
        last_epoch=np.int32(first_epoch + budget(options, algorithm)),
    )


def budget(options: Options, algorithm: Algorithm) -> int:
    if options.epochs is not None:
        return options.epochs
    return MINI_BATCH_BUDGET if algorithm.batch_size else BATCH_BUDGET


def tolerance(options: Options, algorithm: Algorithm) -> Any:
    """The given tolerance, or else the automatic one where `epochs` does not fix the length."""
    if options.tol is not None or options.epochs is not None:
        return options.tol
    if algorithm.anchored:
        # Outliers may make up nearly all of a robust loss, and no step changes their share.
        return 1e-10 if isinstance(algorithm.loss, Squared) else 1e-12
    return 1e-4 if algorithm.batch_size else 1e-12


def automatic_rate(algorithm: Algorithm, rows: int, curvature: Any) -> Any:
    """The rate for a loss whose largest curvature is `curvature`."""
    if algorithm.optimizer is _far_reaching_lbfgs:
        return None
    # In whitened coordinates, half the limit is Newton's step. Shared among an epoch's batches it
    # stays stable, since no batch is more curved than all of them together.
    return batch_limit(curvature) / 2 * (algorithm.batch_size or rows) / rows


def curvature_of(loss: Loss) -> float:
    """A built-in loss's largest second derivative. Others are taken to be like squared error."""
    return getattr(loss, "curvature", 2.0)


def ridge_of(options: Options) -> float:
    """The penalty that whitening must allow for, relative to the mean squared error."""
    if options.preconditioner != "whiten":
        return 0.0
    return 2 * options.l2 / curvature_of(options.row_loss)


def initial_theta(options: Options, features: int) -> Any:
    if isinstance(options.init, str):
        if options.init == "random":
            return random_theta(options.seed, features + 1)
        return np.zeros(features + 1)
    try:
        theta = (
            options.init if isinstance(options.init, jax.Array) else np.array(options.init, float)
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"init must be a vector of numbers: {error}") from None
    if theta.shape != (features + 1,):
        raise InputError(
            f"init has shape {theta.shape}. Give {features + 1} values: the intercept (0 if there "
            "is none), then one per feature."
        )
    return theta


def _window(options: Options, rows: int, batch_size: int | None) -> int:
    if batch_size is None:
        return 3  # one flat epoch may be momentum's turning point
    if options.optimizer in (None, optax.sgd) and not options.arguments:
        return 5 if options.names_step else 8
    # Momentum's swings take some hundred steps to die down, however few an epoch holds.
    return max(5, -(-200 * batch_size // rows))


def _cast(value: Any, dtype: Any) -> Any:
    return value.astype(dtype) if isinstance(value, jax.core.Tracer) else np.asarray(value, dtype)


def _split_arguments(options: Options) -> tuple[dict[str, Any], dict[str, Any]]:
    """The factory's arguments that can be traced, and those that may shape its code."""
    traced, fixed = {}, {}
    for name, given in options.arguments.items():
        value = plain(given)
        parameter = factory_parameters(options.optimizer or optax.sgd).get(name)
        takes_float = name == "momentum" or isinstance(getattr(parameter, "default", None), float)
        if isinstance(value, float | jax.Array) or (type(value) is int and takes_float):
            traced[name] = value
        elif isinstance(value, Hashable) and not (takes_float and isinstance(value, str)):
            fixed[name] = value
        else:
            raise InputError(
                f"{name}={value!r} is not usable. Give one number, or use jaxreg.sweep."
            )
    return traced, fixed


def _far_reaching_lbfgs() -> optax.GradientTransformation:
    """A robust loss is linear far from its optimum, so the search must cross many magnitudes."""
    search = optax.scale_by_zoom_linesearch(60, initial_guess_strategy="one", increase_factor=4)
    return optax.lbfgs(memory_size=20, linesearch=search)
