"""A checked least-squares problem, and its loss as a sum of independent modes."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.linalg

from jaxreg.core.losses import NAMED_LOSSES
from jaxreg.data import hosts
from jaxreg.data.arrays import as_features, as_numbers, require_finite
from jaxreg.data.basis import Basis, whiten
from jaxreg.data.source import Source, as_source
from jaxreg.data.summary import triangle
from jaxreg.errors import InputError
from jaxreg.theory.stability import Quadratic

OBJECTIVE = ("loss", "l2", "weights", "intercept")
MOST_MODES = 8_000
MOST_NUMBERS_LOADED = 2**28
_WELL_CONDITIONED = 1e5  # beyond this ratio, an ordinary SVD's small values lose digits


class Modes(NamedTuple):
    """The loss at theta is lowest + sum(curvatures * ((theta - optimum) @ directions)**2) / 2."""

    curvatures: np.ndarray  # positive, largest first
    directions: np.ndarray
    optimum: np.ndarray
    lowest: float


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """Its vectors are the loop's parameters: theta, less the intercept if there is none."""

    source: Source
    curvature: float  # of one row's loss
    l2: float
    intercept: bool

    @property
    def size(self) -> int:
        return self.source.shape[1] + self.intercept

    @property
    def quadratic(self) -> Quadratic:
        return Quadratic(self._rows[0], 2 * self._basis.penalty(self.l2))

    def start(self, init: Any) -> np.ndarray:
        features = self.source.shape[1]
        if isinstance(init, str) and init == "zeros":
            return np.zeros(self.size)
        theta = None if isinstance(init, str) else np.asarray(as_numbers("init", init), float)
        if theta is None or theta.shape != (features + 1,):
            raise InputError(
                f'init must be "zeros" or {features + 1} values: the intercept, then one per '
                "feature. For a random start, pass thetas[0] of a fit made with record=True."
            )
        require_finite("init", theta)
        return theta[not self.intercept :]

    def modes(self, start: np.ndarray | None = None) -> Modes:
        """The modes in which a run from `start` can move. Wide data has about one per row."""
        if min(self.source.shape) > MOST_MODES:
            raise InputError(
                f"X has over {MOST_MODES:,} rows and columns, too many for the whole spectrum. "
                "Use fewer columns; max_learning_rate on all rows has no such limit."
            )
        (rows, ridge), target = self.quadratic, self._rows[1]
        span = None
        if self.size > len(rows) + 2:
            # The penalty treats all slopes alike, so a run never leaves the span of these.
            slopes = rows if start is None or not start.any() else np.vstack([rows, start])
            span = np.linalg.qr(slopes[:, int(self.intercept) :].T)[0]
            span = scipy.linalg.block_diag(np.eye(int(self.intercept)), span)
            rows, ridge = rows @ span, ridge[: span.shape[1]]
        if self.l2:
            rows = np.vstack([rows, np.diag(ridge**0.5)])
            target = np.pad(target, (0, len(ridge)))

        left, lengths, right = np.linalg.svd(rows, full_matrices=False)
        if not lengths[0] < _WELL_CONDITIONED * lengths[-1]:
            rank = len(lengths) if self.l2 else whiten(self.source.summary, self.intercept).size
            if rank and not lengths[0] < _WELL_CONDITIONED * lengths[:rank][-1]:
                left, lengths, right = _graded_svd(rows)
            rank = min(rank, int(np.count_nonzero(lengths**2)))
            left, lengths, right = left[:, :rank], lengths[:rank], right[:rank]
        directions = right.T if span is None else span @ right.T
        reachable = target @ left
        lowest = float(np.sum((target - left @ reachable) ** 2) / 2)
        return Modes(lengths**2, directions, directions @ (reachable / lengths), lowest)

    def optimum(self) -> np.ndarray:
        """The theta of least norm among those with the lowest loss."""
        return self._basis.theta(self.modes().optimum)

    def losses_near(self, theta: np.ndarray, positions: list[int], values: Any) -> np.ndarray:
        """The loss at `theta` with `theta[positions]` replaced by each of `values`."""
        (rows, ridge), first = self.quadratic, int(not self.intercept)
        columns, held = np.array(positions) - first, theta[first:].copy()
        held[columns] = 0
        factor = triangle(np.c_[rows[:, columns], rows @ held - self._rows[1]])
        errors = np.sum((values @ factor[:, :-1].T + factor[:, -1]) ** 2, axis=-1)
        return (errors + ridge @ held**2 + values**2 @ ridge[columns]) / 2

    def samples(self, modes: Modes) -> tuple[np.ndarray, np.ndarray]:
        """Each row along the modes, and its error at the optimum, scaled as `Quadratic` has it."""
        count = self.source.shape[0]
        if hosts.several() or count * len(modes.curvatures) > MOST_NUMBERS_LOADED:
            raise InputError(
                f"Mini-batch theory holds the rows in one process, up to {MOST_NUMBERS_LOADED:,} "
                "numbers. Give it a random sample of them."
            )
        along, parts, first = np.c_[modes.directions, modes.optimum], [], int(self.intercept)
        for chunk in self.source.chunks():
            X, y, weights = jax.device_get(chunk)
            part = X @ along[first:] + first * along[0]
            part[:, -1] -= y
            shares = np.ones(1) if weights is None else weights / self.source.mean_weight
            parts.append(part * np.sqrt(self.curvature * shares / count)[:, None])
        table = np.concatenate(parts)
        return table[:, :-1], table[:, -1]

    @property
    def _basis(self) -> Basis:
        return Basis(self.intercept, self.source.shape[1])

    @functools.cached_property
    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        with jax.enable_x64(True):
            design, target = self._basis.summary_rows(self.source.summary)
        return self.curvature**0.5 * design, self.curvature**0.5 * target


def pose(
    X: Any,
    y: Any = None,
    *,
    loss: Any = "mse",
    l2: Any = 0.0,
    weights: Any = None,
    intercept: Any = True,
    **unknown: Any,
) -> Problem:
    for name in unknown:
        raise InputError(
            f"This part of the theory has no option {name!r}. Besides its own arguments it takes "
            f"{', '.join(OBJECTIVE)}."
        )
    if not (isinstance(loss, str) and loss in NAMED_LOSSES):
        raise InputError('Theory holds for squared error only. Give loss="mse" or "half_mse".')
    l2, intercept = number("l2", l2, "a finite number, at least 0"), flag("intercept", intercept)
    with jax.enable_x64(True):
        return Problem(as_source(X, y, weights), NAMED_LOSSES[loss].curvature, l2, intercept)


def pose_features(X: Any, weights: Any = None, **options: Any) -> Problem:
    return pose(source_of_features(X, weights), **options)


def source_of_features(X: Any, weights: Any = None) -> Source:
    """For results that need no target. A table or a stream of chunks brings its own."""
    if isinstance(X, Source):
        return X
    holds_chunks = isinstance(X, Iterable) and not hasattr(X, "shape")
    if isinstance(X, Sequence) and not isinstance(X, str | bytes):
        first = X[0] if len(X) else None
        holds_chunks = isinstance(first, tuple | list) and any(hasattr(v, "__len__") for v in first)
    with jax.enable_x64(True):
        is_whole = not (holds_chunks or hasattr(X, "__fspath__"))
        return as_source(X, np.zeros(len(as_features(X))) if is_whole else None, weights)


def number(
    name: str,
    value: Any,
    wanted: str,
    lowest: float = 0,
    below: float = math.inf,
    kind: Any = float,
) -> Any:
    value = _plain(value)
    is_kind = isinstance(value, numbers.Integral if kind is int else numbers.Real)
    if not (is_kind and not isinstance(value, bool) and lowest <= value < below):
        raise InputError(f"{name}={value!r:.60} is not usable. Give {wanted}.")
    return kind(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(_plain(value), bool):
        raise InputError(f"{name}={value!r:.60} is not usable. Give True or False.")
    return bool(value)


def _plain(value: Any) -> Any:
    is_scalar = getattr(value, "shape", None) == () and not isinstance(value, jax.core.Tracer)
    return value.item() if is_scalar else value


def _graded_svd(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By Jacobi rotations, which keep the small values of columns in very different units."""
    tall = np.pad(rows, ((0, max(0, rows.shape[1] - len(rows))), (0, 0)))
    lengths, left, right, scales, _, _ = scipy.linalg.lapack.dgejsv(tall, joba=2)
    return left[: len(rows)], lengths * (scales[0] / scales[1]), right.T
