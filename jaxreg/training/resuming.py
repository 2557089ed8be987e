"""Continuing a run, from an earlier `Fit` or from a checkpoint."""

import dataclasses
import pickle
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxreg.core.loop import Record, State
from jaxreg.core.monitor import CONVERGED, RUNNING, Best, new_best
from jaxreg.core.recipe import Numbers
from jaxreg.core.steps import objective_on
from jaxreg.errors import InputError
from jaxreg.result import Fit
from jaxreg.training.driver import Run
from jaxreg.training.options import NAMES, Options
from jaxreg.training.plan import Plan

_NOT_INHERITED = ("resume", "checkpoint", "init")
_HOLD_DATA = ("weights", "validation")


@dataclasses.dataclass(frozen=True, eq=False)
class Continuation:
    keywords: dict[str, Any]  # `...` stands for a value that pickling left behind
    leaves: list[np.ndarray]  # of the loop's state
    theta: np.ndarray  # of the last iterate, which averaging and early stopping do not return

    def __getstate__(self) -> dict[str, Any]:
        keywords = {name: _picklable(name, value) for name, value in self.keywords.items()}
        return vars(self) | {"keywords": keywords}


def continuation_of(plan: Plan, keywords: Mapping[str, Any], run: Run) -> Continuation:
    kept = {name: value for name, value in keywords.items() if name not in _NOT_INHERITED}
    return Continuation(kept, jax.tree.leaves(run.state), plan.theta(run.state.learner.params))


def with_inherited(given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords given, over those of the run that they resume."""
    earlier = getattr(given.get("resume"), "continuation", None)
    keywords = dict(earlier.keywords) if earlier else {}
    if given.get("optimizer", keywords.get("optimizer")) is not keywords.get("optimizer"):
        keywords = {k: v for k, v in keywords.items() if k in NAMES and k != "learning_rate"}
    keywords |= given
    for name, value in keywords.items():
        if value is ...:
            raise InputError(
                f"Pickling a Fit leaves its {name} behind. Give {name} again to resume."
            )
    return keywords


def resumed(plan: Plan, options: Options, numbers: Numbers, earlier: Fit) -> Run:
    if len(earlier.coef) != plan.basis.features or not np.isfinite(earlier.theta).all():
        raise InputError(
            f"resume needs a finite model of {plan.basis.features} features, and this one has "
            f"{len(earlier.coef)} and the status {earlier.status!r}. Start afresh without resume."
        )
    if earlier.status == "diverged":
        raise InputError("A run that diverged cannot be resumed. Start afresh with a smaller rate.")
    if earlier.schema and plan.source.names not in (None, earlier.schema.feature_names):
        raise InputError(
            f"resume needs the same columns in the same order: {earlier.feature_names}."
        )
    saved = earlier.continuation or Continuation({}, [], earlier.theta)
    history = Record(earlier.losses, earlier.validation_losses, earlier.thetas)
    run = restored(plan, options, numbers, saved, history)
    monitor = run.state.monitor
    if monitor.status == CONVERGED:  # it gets a new chance to move, perhaps under a new tolerance
        monitor = monitor._replace(last_progress=monitor.epoch)
    best = run.state.best and _rescored(plan, numbers, run.state.best)
    return reopened(run._replace(state=State(run.state.learner, monitor, best)))


def _rescored(plan: Plan, numbers: Numbers, best: Best) -> Best:
    """The best model so far, given that the rows, held out or not, may be new ones."""

    def is_close(now: Any, before: Any) -> bool:
        return bool(np.isclose(now, before, np.finfo(plan.layout.dtype).eps ** 0.5, 0))

    assert plan.loop.validation is not None
    held_out = plan.loop.validation.mean_loss(plan.algorithm.loss, best.params)
    if not is_close(held_out, best.validation_loss):
        return new_best(best.params)
    loss = np.asarray(objective_on(plan.loop.data, plan.algorithm, numbers)(best.params))
    return best if is_close(loss, best.loss) else best._replace(loss=loss)


def restored(
    plan: Plan, options: Options, numbers: Numbers, saved: Continuation, history: Record
) -> Run:
    """The saved state or, if the optimizer or the coordinates differ, a warm start from theta."""
    state = plan.start(options, numbers, np.asarray(saved.theta, np.float64))
    fresh, structure = jax.tree.flatten(state)
    if list(map(_form, fresh)) == list(map(_form, saved.leaves)):
        candidate = jax.tree.unflatten(structure, saved.leaves)
        if np.allclose(plan.theta(candidate.learner.params), saved.theta, 1e-9, 0, equal_nan=True):
            state = candidate

    def column(kept: bool, values: Any, *shape: int) -> Any:
        unknown = (len(history.loss), *shape)
        return (
            (np.full(unknown, np.nan, plan.layout.dtype) if values is None else values)
            if kept
            else None
        )

    validation_losses = column(options.validation is not None, history.validation_loss)
    thetas = column(options.record, history.params, len(saved.theta))
    searches = column(state.learner.searches is not None, None)
    return Run(state, [Record(history.loss, validation_losses, thetas, searches)])


def reopened(run: Run) -> Run:
    """A stopped run, set to assess its last epoch again and carry on from there."""
    state = run.state._replace(monitor=run.state.monitor._replace(status=RUNNING))
    return Run(state, [jax.tree.map(lambda values: values[:-1], run.joined())])


def _form(leaf: Any) -> tuple[Any, ...]:
    return np.shape(leaf), np.asarray(leaf).dtype


def _picklable(name: str, value: Any) -> Any:
    """Closures cannot be pickled, and a model must not carry the user's rows around."""
    if name in _HOLD_DATA and value is not None:
        return ...
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return ...
    return value
