"""The training options, defined once for `fit`, `descend`, `sweep`, the estimator and the CLI."""

import dataclasses
import difflib
import functools
import inspect
import math
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxreg.core.losses import NAMED_LOSSES, Huber, Loss, PerRow, Squared
from jaxreg.errors import InputError

MOST_EPOCHS = 10**8
PRECONDITIONERS = ("auto", None, "standardize", "whiten")


@dataclasses.dataclass(frozen=True, eq=False)
class Options:
    """See docs/training.md for the meanings."""

    learning_rate: Any = None
    optimizer: Any = None
    epochs: Any = None
    tol: Any = None
    batch_size: Any = None
    shuffle: Any = True
    replace: Any = False
    seed: Any = 0
    init: Any = "zeros"
    loss: Any = "mse"
    l2: Any = 0.0
    weights: Any = None
    intercept: Any = True
    precondition: Any = "auto"
    average: Any = False
    validation: Any = None
    patience: Any = None
    record: Any = False
    resume: Any = None
    checkpoint: Any = None
    dtype: Any = None
    devices: Any = None
    progress: Any = False
    # Any other keyword, such as `momentum`, is an argument of the optimizer's factory.
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def names_step(self) -> bool:
        return self.learning_rate is not None or self.optimizer is not None

    @property
    def preconditioner(self) -> str | None:
        if self.precondition == "auto":
            return None if self.names_step else "whiten"
        return self.precondition

    def description(self) -> dict[str, Any]:
        """The options as JSON values. Of anything but a number or a text, only its type."""
        values = {name: getattr(self, name) for name in NAMES} | dict(self.arguments)
        return {
            name: value if isinstance(value, str | int | float | None) else type(value).__name__
            for name, value in values.items()
            if name not in ("weights", "progress")
        }

    @property
    def row_loss(self) -> Loss:
        if isinstance(self.loss, str):
            return NAMED_LOSSES[self.loss]
        return self.loss if isinstance(self.loss, Squared | Huber) else PerRow(self.loss)


NAMES = tuple(field.name for field in dataclasses.fields(Options) if field.name != "arguments")


def parse_options(given: Mapping[str, Any], traced: bool = False) -> Options:
    """Check keywords. With `traced`, a number may be a JAX value, which is taken on trust."""
    known = {name: value for name, value in given.items() if name in NAMES}
    arguments = {name: value for name, value in given.items() if name not in NAMES}
    for name, value in known.items():
        if name in _RULES and not (traced and name in _TRACEABLE and _is_jax_scalar(value)):
            accepts, wanted = _RULES[name]
            known[name] = value = plain(value)
            if not accepts(value):
                raise InputError(f"{name}={_shown(value)} is not usable. Give {wanted}.")
    options = Options(**known, arguments=arguments)
    _check_optimizer(options)
    _check_combinations(options)
    return options


def plain(value: Any) -> Any:
    """A NumPy or JAX scalar as a Python one; anything else as it is."""
    is_array = isinstance(value, np.generic | np.ndarray | jax.Array)
    concrete = is_array and not isinstance(value, jax.core.Tracer)
    return value.item() if concrete and value.ndim == 0 else value


@functools.lru_cache(maxsize=64)
def factory_parameters(factory: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(factory).parameters)


def unknown_name(name: str, known: list[str], what: str = "option") -> InputError:
    close = _OTHER_LIBRARIES.get(name) or next(iter(difflib.get_close_matches(name, known)), None)
    advice = f"Did you mean {close!r}?" if close else f"Choose from {', '.join(known)}."
    return InputError(f"There is no {what} {name!r}. {advice}")


def _is_jax_scalar(value: Any) -> bool:
    return isinstance(value, jax.Array) and value.ndim == 0


def _number(lowest: float, highest: float = math.inf) -> Callable[[Any], bool]:
    return lambda v: (
        isinstance(v, float | int) and not isinstance(v, bool) and lowest <= v < highest
    )


def _whole(lowest: int, highest: float = math.inf) -> Callable[[Any], bool]:
    return lambda v: isinstance(v, numbers.Integral) and _number(lowest, highest)(v)


def _optional(accepts: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda v: v is None or accepts(v)


def _is_transformation(value: Any) -> bool:
    return isinstance(value, optax.GradientTransformation)


def _is_loss(value: Any) -> bool:
    if isinstance(value, str | Squared | Huber):
        return not isinstance(value, str) or value in NAMED_LOSSES
    try:
        return callable(value) and jax.eval_shape(value, 1.0, 1.0).shape == ()
    except Exception as error:
        raise InputError(
            "loss must be a JAX function of (prediction, target) that gives one number per row, "
            f"such as jaxreg.huber(1.0). Tracing it gave: {str(error).splitlines()[0]}"
        ) from error


def _is_schedule(value: Any) -> bool:
    try:
        return (
            callable(value) and jax.eval_shape(lambda step: jnp.asarray(value(step)), 0).shape == ()
        )
    except jax.errors.JAXTypeError as error:
        raise InputError(
            "A learning_rate schedule must be a JAX function of the step count. Use jnp.where in "
            "place of `if`, or one of optax's schedules."
        ) from error


def _is_dtype(value: Any) -> bool:
    try:
        return np.dtype(value) in (np.float32, np.float64)
    except TypeError:
        return False


def _shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) < 60 else f"<{type(value).__name__}>"


_FLAG = (lambda v: isinstance(v, bool), "True or False")
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "learning_rate": (
        _optional(lambda v: _is_schedule(v) or (_number(0)(v) and v > 0)),
        "a positive number or an optax schedule; to try several rates, use jaxreg.sweep",
    ),
    "optimizer": (
        _optional(lambda v: callable(v) or _is_transformation(v)),
        "an optax transformation such as optax.adam(1e-2), or a factory such as optax.adam",
    ),
    "epochs": (_optional(_whole(0, MOST_EPOCHS + 1)), f"a whole number from 0 to {MOST_EPOCHS:,}"),
    "tol": (_optional(_number(0, 1)), "a relative tolerance, at least 0 and below 1"),
    "batch_size": (_optional(_whole(1)), "a whole number of rows from 1, or None for all"),
    "seed": (_whole(0, 2**32), "a whole number from 0 to 2**32 - 1"),
    "init": (
        lambda v: v in ("zeros", "random") if isinstance(v, str) else hasattr(v, "__len__"),
        '"zeros", "random" or a vector like theta',
    ),
    "loss": (_is_loss, '"mse", "half_mse", jaxreg.huber(delta) or a function'),
    "l2": (_number(0), "a finite number, at least 0"),
    "precondition": (
        lambda v: isinstance(v, str | None) and v in PRECONDITIONERS,
        'None, "standardize" or "whiten"',
    ),
    "validation": (
        _optional(lambda v: isinstance(v, tuple | list) and len(v) in (2, 3)),
        "held-out rows as (X, y) or (X, y, weights)",
    ),
    "patience": (_optional(_whole(1, MOST_EPOCHS)), "a whole number of epochs from 1"),
    "resume": (_optional(lambda v: hasattr(v, "continuation")), "the Fit of an earlier call"),
    "checkpoint": (_optional(lambda v: isinstance(v, str | os.PathLike)), "the path of a file"),
    "dtype": (_optional(_is_dtype), '"float32" or "float64"'),
    "progress": (lambda v: isinstance(v, bool), "True or False"),
    **dict.fromkeys(["shuffle", "replace", "intercept", "average", "record"], _FLAG),
}
_TRACEABLE = ("learning_rate", "tol", "seed", "l2", "patience")
_OTHER_LIBRARIES = {
    "lr": "learning_rate",
    "eta0": "learning_rate",
    "alpha": "l2",
    "max_iter": "epochs",
    "fit_intercept": "intercept",
    "sample_weight": "weights",
    "random_state": "seed",
}


def _check_optimizer(options: Options) -> None:
    if _is_transformation(options.optimizer):
        if options.learning_rate is not None or options.arguments:
            extra = "learning_rate" if not options.arguments else next(iter(options.arguments))
            raise InputError(
                f"The optimizer is already built, so {extra} would be ignored. Pass its factory "
                f"instead, as in optimizer=optax.adam, or leave {extra} out."
            )
        return
    parameters = factory_parameters(options.optimizer or optax.sgd)
    rate, *others = parameters.values() if parameters else [None]
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for name, value in options.arguments.items():
        if name not in parameters and not open_ended:
            raise unknown_name(
                name, [*NAMES, *(parameter.name for parameter in others if parameter)]
            )
        if not options.names_step:
            raise InputError(f"{name} belongs to a step of your own. Give a learning_rate too.")
        is_given = not isinstance(value, jax.core.Tracer | None)
        if name == "momentum" and is_given and not _number(0, 1)(plain(value)):
            raise InputError(f"momentum={_shown(value)} is not usable. Give 0 <= momentum < 1.")
    needs_rate = rate is not None and rate.default is rate.empty and rate.kind != rate.VAR_KEYWORD
    if options.optimizer is not None and options.learning_rate is None and needs_rate:
        raise InputError("This optimizer factory needs a rate. Give a learning_rate too.")


def _check_combinations(options: Options) -> None:
    if options.patience is not None and options.validation is None:
        raise InputError("patience stops on the held-out loss. Give validation=(X, y) too.")
    if options.replace and not (options.batch_size and options.shuffle):
        raise InputError(
            "replace=True draws batches at random. Give a batch_size, with shuffle on."
        )
    if options.average and not options.names_step:
        raise InputError(
            "The automatic step reaches the optimum, which an average would only lag. "
            "Give a learning_rate or an optimizer, or leave average out."
        )
    if options.resume is not None and options.checkpoint is not None:
        raise InputError("resume and checkpoint each say where to continue from. Give only one.")
