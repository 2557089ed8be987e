"""Picks the strategy: which coordinates, which rows, and on which devices."""

import dataclasses
import functools
import zlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import optax

from jaxreg.core.loop import Loop, State, new_state
from jaxreg.core.losses import MSE, Squared
from jaxreg.core.recipe import Algorithm, Numbers
from jaxreg.core.rows import Rows
from jaxreg.data import hosts
from jaxreg.data.arrays import as_chunk, require_finite, require_finite_rows
from jaxreg.data.basis import Basis, standardize, whiten
from jaxreg.data.blocks import shards_of
from jaxreg.data.devices import default_device, devices_for, local_devices, summary_device
from jaxreg.data.placement import Layout
from jaxreg.data.source import Source, as_source
from jaxreg.errors import InputError
from jaxreg.result import features_for
from jaxreg.theory.stability import Quadratic, largest_curvature
from jaxreg.training import recipes
from jaxreg.training.options import Options
from jaxreg.training.streaming import Streamed

MOST_BYTES_LOADED = 2**28  # of a stream or a memory map; more is read again each epoch
_SUMMARY_IS_ONE_PASS = 32  # up to this many features, it costs little more than one loss does
_SMALL_STEP = 4096  # numbers


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """Everything that runs share when they differ only in their `Numbers` and their start."""

    source: Source
    layout: Layout
    loop: Loop
    ridge: float  # the penalty that the basis was whitened with

    @property
    def algorithm(self) -> Algorithm:
        return self.loop.algorithm

    @property
    def basis(self) -> Basis:
        return self.layout.basis

    def numbers(self, options: Options, first_epoch: int = 0) -> Numbers:
        rate = None if options.names_step else self._automatic_rate(options)
        dtype = self.layout.dtype
        return recipes.numbers_for(options, self.algorithm, self.basis, dtype, rate, first_epoch)

    def start(self, options: Options, numbers: Numbers, theta: Any = None) -> State:
        if theta is None:
            theta = np.asarray(recipes.initial_theta(options, self.basis.features), np.float64)
            require_finite("init", theta)
        params = self.basis.params(theta, self.source.known_summary, self.ridge)
        validates = self.loop.validation is not None
        return new_state(self.algorithm, numbers, params.astype(self.layout.dtype), validates)

    def theta(self, params: Any) -> np.ndarray:
        with np.errstate(all="ignore"):  # a diverged run's parameters may have overflowed
            return self.basis.theta(np.asarray(params)).astype(self.layout.dtype)

    def quadratic(self, numbers: Numbers) -> Quadratic:
        """The loss's Hessian in the loop's coordinates, or an upper bound for a Huber loss."""
        penalty = np.zeros(self.basis.size) if numbers.penalty is None else numbers.penalty
        return Quadratic(self._hessian_rows, 2 * penalty.astype(np.float64))

    @property
    def holds_samples(self) -> bool:
        """Whether the loop's rows are the samples themselves, on one device."""
        rows = self.loop.data
        return isinstance(rows, Rows) and rows.design.shape[:-1] == (self.source.shape[0],) == (
            rows.count,
        )

    @functools.cached_property
    def _hessian_rows(self) -> np.ndarray:
        rows: Any = self.loop.data
        curvature = recipes.curvature_of(self.algorithm.loss)
        if not isinstance(rows, Rows) or rows.starts is not None:
            return curvature**0.5 * self.basis.summary_rows(self.source.summary)[0]
        weights = np.ones(1) if rows.weights is None else np.asarray(rows.weights, np.float64)
        return np.asarray(rows.design) * np.sqrt(weights * curvature / rows.count)[:, None]

    def _automatic_rate(self, options: Options) -> Any:
        algorithm, data = self.algorithm, self.loop.data
        curvature = recipes.curvature_of(algorithm.loss)
        if algorithm.anchored and options.preconditioner != "whiten":
            numbers = recipes.numbers_for(options, algorithm, self.basis, np.float64)
            curvature = largest_curvature(self.quadratic(numbers))
        elif algorithm.anchored and not isinstance(algorithm.loss, Squared) and not self.ridge:
            # Far from the optimum a robust loss is flatter than at it, by about this ratio.
            with np.errstate(all="ignore"):
                flatter = 2 * np.float64(data.baseline(algorithm.loss)) / float(data.baseline(MSE))
            curvature = flatter if 0 < flatter < curvature else curvature
        return recipes.automatic_rate(algorithm, self.source.shape[0], curvature)


def open_source(X: Any, y: Any, options: Options) -> Source:
    source = as_source(X, y, options.weights)
    if options.devices is not None:
        source.devices = local_devices(devices_for(options.devices))
    if options.batch_size or not isinstance(options.row_loss, Squared):
        source.require_repeatable()  # before the only pass is spent
    return source


def make_plan(source: Source, options: Options, shard_rows: bool = True) -> Plan:
    hosts.require_same("options", options.description)
    count, features = source.shape
    algorithm = recipes.algorithm_for(options, count)
    ridge = recipes.ridge_of(options)
    layout = Layout(
        _basis(source, options, ridge), np.dtype(options.dtype or np.float64), source.mean_weight
    )
    devices = _row_devices(source, options)
    sharded = hosts.several() or (shard_rows and len(devices) > 1)
    device = local_devices(devices)[0]
    in_memory = source.whole is not None and not isinstance(source.whole.X, np.memmap)

    # The choice never depends on the number of epochs, or a resumed run would change its bits.
    summary_pays = count >= 2 * (features + 2) or options.preconditioner or sharded or not in_memory
    if algorithm.batch_size is None and isinstance(algorithm.loss, Squared) and summary_pays:
        device = summary_device(source.summary, device)
        loop = Loop(algorithm, layout.summary_rows(source.summary, device), None)
    elif in_memory or sharded or 8 * count * features <= MOST_BYTES_LOADED:
        if sharded:
            source.summary  # noqa: B018 - checks every process's rows before any collective
        with hosts.together():
            chunk = source.load()
        # The automatic line search takes seconds to compile, and then only milliseconds to run.
        place = layout.rows if options.names_step or algorithm.batch_size else layout.rounded_rows
        with source.naming_bad_values(chunk):
            rows = layout.sharded_rows(chunk, devices) if sharded else place(chunk, device)
        is_cheap = options.preconditioner or not in_memory or features <= _SUMMARY_IS_ONE_PASS
        if isinstance(algorithm.loss, Squared) and summary_pays and is_cheap and not sharded:
            rows = dataclasses.replace(rows, summary=layout.summary_rows(source.summary, device))
        loop = Loop(algorithm, rows, None)
    else:
        streamed = Streamed(source, layout, device)
        loop = Loop(algorithm, streamed, None, streamed.run_pass)

    if not sharded:
        loop = dataclasses.replace(
            loop, algorithm=_tuned(algorithm, options, layout.basis, count, device)
        )
    if options.validation is not None:
        with hosts.together():
            validation = _validation_rows(source, layout, options.validation, device)
        hosts.require_same(
            "validation rows", lambda: {"checksum": zlib.crc32(np.array(validation.target).data)}
        )
        spans_devices = getattr(loop.data, "starts", None) is not None
        validation = jax.device_get(validation) if spans_devices else validation
        loop = dataclasses.replace(loop, validation=validation)
    return Plan(source, layout, loop, ridge)


def _tuned(
    algorithm: Algorithm, options: Options, basis: Basis, count: int, device: Any
) -> Algorithm:
    """The algorithm, in the form that runs fastest on this device."""
    if device.platform != "cpu":
        return dataclasses.replace(algorithm, blocked=algorithm.batch_size == 1)
    rows = algorithm.batch_size or min(count, 2 * (basis.features + 2))
    can_fuse = algorithm.optimizer is optax.sgd and isinstance(algorithm.loss, Squared)
    can_fuse &= not (algorithm.schedule or options.validation)
    return dataclasses.replace(algorithm, small=can_fuse and 0 < rows * basis.size < _SMALL_STEP)


def _basis(source: Source, options: Options, ridge: float) -> Basis:
    if options.preconditioner == "whiten":
        return whiten(source.summary, options.intercept, ridge)
    if options.preconditioner == "standardize":
        return standardize(source.summary, options.intercept)
    return Basis(options.intercept, source.shape[1])


def _row_devices(source: Source, options: Options) -> list[Any]:
    """The devices that were named, or else those that hold the rows, or else the default."""
    if options.devices is not None or hosts.several():
        return devices_for(options.devices)
    if source.whole is not None and isinstance(source.whole.X, jax.Array):
        return [shard.X.device for shard in shards_of(source.whole)]
    return [default_device()]


def _validation_rows(source: Source, layout: Layout, given: Sequence[Any], device: Any) -> Rows:
    try:
        chunk = as_chunk(features_for(source.schema, given[0], layout.basis.features), *given[1:])
        require_finite_rows(chunk, source.names)
        mean_weight = Source(*chunk).mean_weight
    except InputError as error:
        raise InputError(f"In validation: {error}") from None
    with source.naming_bad_values(chunk):
        return dataclasses.replace(layout, mean_weight=mean_weight).rows(chunk, device)
