"""Saves a run as it goes, and refuses to continue one that was not the same run."""

import hashlib
import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from jaxreg.core.loop import Record
from jaxreg.core.recipe import Numbers
from jaxreg.data import hosts
from jaxreg.errors import InputError
from jaxreg.files import checkpoints
from jaxreg.result import features_for
from jaxreg.training import recipes
from jaxreg.training.driver import Run
from jaxreg.training.options import Options
from jaxreg.training.plan import Plan
from jaxreg.training.probes import behaviour
from jaxreg.training.resuming import Continuation, continuation_of, reopened, restored

_COMPARED = (
    *("batch_size", "shuffle", "replace", "seed", "l2", "intercept"),
    *("preconditioner", "average", "patience", "record"),
)
_BEHAVIOUR = "loss, optimizer or learning_rate"
_TIME_SHARE = 0.05  # the most that saving may take


class Checkpointer:
    """Only the first process touches the file, so hosts need no shared disk."""

    def __init__(self, plan: Plan, options: Options, numbers: Numbers) -> None:
        self._plan, self._options, self._numbers = plan, options, numbers
        self._path = Path(os.fspath(options.checkpoint))
        self._identity = _identity(plan, options, numbers)
        self._next_save = 0.0

    def restore(self) -> Run | None:
        with hosts.together():
            content = checkpoints.read(self._path) if hosts.is_first() else b""
        content = hosts.exchange(np.frombuffer(content, np.uint8))[0].tobytes()
        if not content:
            return None
        saved = checkpoints.decode(content, self._path)
        for name, ours in self._identity.items():
            if not _same(ours, saved.identity.get(name)):
                hint = " (`epochs` alone means no tolerance)" if name == "tol" else ""
                raise self._refusal(f"is from a run with other {name}{hint}")

        continuation = Continuation({}, saved.leaves, saved.theta)
        history = Record(saved.losses, saved.validation_losses, saved.thetas)
        run = restored(self._plan, self._options, self._numbers, continuation, history)
        run = reopened(run) if saved.stopped else run
        if run.next_epoch > self._numbers.last_epoch:
            raise self._refusal(
                f"is already at epoch {run.next_epoch:,}, past the epochs asked for"
            )
        return run

    def save_if_due(self, run: Run) -> None:
        with hosts.together():
            if not run.running or time.monotonic() >= self._next_save:
                self.save(run)

    def save(self, run: Run) -> None:
        if not (hosts.is_first() and run.history):
            return
        began = time.monotonic()
        continuation = continuation_of(self._plan, {}, run)
        checkpoint = checkpoints.Checkpoint(
            self._identity,
            not run.running,
            continuation.leaves,
            continuation.theta,
            *run.joined()[:3],
        )
        checkpoints.write(self._path, checkpoint)
        self._next_save = began + (time.monotonic() - began) / _TIME_SHARE

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"The checkpoint {self._path} {reason}, and was left as it is. Repeat that run's call "
            "to continue it, or give another path to start afresh."
        )


def _identity(plan: Plan, options: Options, numbers: Numbers) -> dict[str, Any]:
    """All that decides the iterates. `epochs` does not, so a finished run can be extended."""
    start = np.asarray(recipes.initial_theta(options, plan.basis.features), np.float64)
    held_out = options.validation and [
        _hash(np.asarray(array, np.float64)) for array in _raw_validation(plan, options)
    ]
    return {
        "data": plan.source.digest(),
        **{name: getattr(options, name) for name in _COMPARED},
        "dtype": plan.layout.dtype.name,
        "tol": float(numbers.tol),
        "init": options.init if isinstance(options.init, str) else _hash(start),
        "validation": held_out,
        _BEHAVIOUR: behaviour(plan.algorithm, numbers, plan.basis.size, plan.layout.dtype),
    }


def _raw_validation(plan: Plan, options: Options) -> list[Any]:
    X, *columns = options.validation
    X = features_for(plan.source.schema, X, plan.basis.features)
    return [X, *(column for column in columns if column is not None)]


def _hash(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


def _same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, list) and isinstance(ours[0], float):  # another machine rounds differently
        return np.shape(ours) == np.shape(theirs) and np.allclose(ours, theirs, 1e-6, 0, True)
    return ours == theirs
