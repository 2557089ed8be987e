"""Puts rows where the loop will read them, in the loop's coordinates and dtype."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.rows import Rows
from jaxreg.data import hosts
from jaxreg.data.arrays import BadValue, Chunk
from jaxreg.data.basis import Basis
from jaxreg.data.blocks import spread
from jaxreg.data.devices import local_devices, sharding_over
from jaxreg.data.summary import Summary
from jaxreg.data.threads import in_threads

_FEWEST_ROUNDED, _MOST_ROUNDED = 2**15, 2**22  # numbers


@dataclasses.dataclass(frozen=True)
class Layout:
    """How the user's rows become the loop's."""

    basis: Basis
    dtype: np.dtype
    mean_weight: float = 1.0

    def rows(self, chunk: Chunk, device: Any) -> Rows:
        """Raises `BadValue` where a value is not finite."""
        design: Any
        if device.platform == "cpu":
            X, y, weights = jax.device_get(chunk)
            design, finite = self._host_design(X)
        else:
            X, y, weights = jax.device_put(chunk, device)
            design, finite = _device_design(self.dtype, self.basis.intercept, X, *self._transform)
        with np.errstate(over="ignore"):
            y = y.astype(self.dtype, copy=False)
            if not (finite and np.isfinite(float(y @ y))):
                raise BadValue
        weights = None if weights is None else (weights / self.mean_weight).astype(self.dtype)
        return jax.device_put(Rows(design, y, weights, chunk.size), device)

    def rounded_rows(self, chunk: Chunk, device: Any) -> Rows:
        """`rows` with weightless ones added, so that nearby sizes share a compiled loop.

        They have the same loss, but not the same batches.
        """
        width = chunk.X.shape[1] + 1
        count = 1 << (max(chunk.size, _FEWEST_ROUNDED // width) - 1).bit_length()
        if count * width > _MOST_ROUNDED:
            return self.rows(chunk, device)
        layout = dataclasses.replace(self, mean_weight=self.mean_weight * chunk.size / count)
        return layout.rows(_padded(chunk, chunk.size, count), device)

    def summary_rows(self, summary: Summary, device: Any) -> Rows:
        design, target = self.basis.summary_rows(summary)
        aligned = _aligned_empty(design.shape, self.dtype)
        aligned[...] = design
        return jax.device_put(Rows(aligned, target.astype(self.dtype), None, 1), device)  # type: ignore[arg-type]

    def sharded_rows(self, chunk: Chunk, devices: Sequence[Any]) -> Rows:
        """This process's rows, as its part of one array over the devices of every process."""
        local = local_devices(devices)
        pieces = spread(chunk, local)
        sizes = np.concatenate(hosts.exchange(np.array([piece.size for piece in pieces])))
        starts = (np.cumsum(sizes) - sizes).astype(np.int32)

        shards = []
        for piece, device in zip(pieces, local, strict=True):
            padded = _padded(piece if piece.size else chunk.take(slice(1)), piece.size, sizes.max())
            rows = self.rows(padded, device)
            start = jax.device_put(starts[devices.index(device)], device)
            shards.append([a[None] for a in (rows.design, rows.target, rows.weights, start)])  # type: ignore[index]
        sharding = sharding_over(devices)
        design, target, weights, first_rows = (
            jax.make_array_from_single_device_arrays((len(devices), *a[0].shape[1:]), sharding, a)
            for a in map(list, zip(*shards, strict=True))
        )
        return Rows(design, target, weights, int(sizes.sum()), first_rows)

    @property
    def _transform(self) -> tuple[Any, Any]:
        return self.basis.center, self.basis.matrix

    def _host_design(self, X: np.ndarray) -> tuple[np.ndarray, bool]:
        basis = self.basis
        design = _aligned_empty((len(X), basis.size), self.dtype)
        rows = max(2**16 // X.shape[1], 256)

        def fill(starts: Iterator[int]) -> bool:
            finite = True
            for start in starts:
                block, out = X[start : start + rows], design[start : start + rows]
                out[:, : int(basis.intercept)] = 1
                if basis.center is not None:
                    block = basis.scale(block - basis.center)
                out[:, int(basis.intercept) :] = block
                finite &= bool(np.isfinite(np.vdot(out, out)))
            return finite

        return design, all(in_threads(fill, range(0, len(X), rows)))


def _padded(chunk: Chunk, size: int, rows: int) -> Chunk:
    """The first `size` rows, then weightless copies of the last, on which any loss is defined."""
    X, y, weights = chunk
    xp = X.__array_namespace__()
    weights = xp.ones_like(y, float) if weights is None else weights
    extra = (0, rows - len(X))
    return Chunk(
        xp.pad(X, (extra, (0, 0)), mode="edge"),
        xp.pad(y, extra, mode="edge"),
        xp.pad(weights[:size], (0, rows - size)),
    )


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array on a 64-byte boundary, which a CPU device adopts without a second copy."""
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _device_design(dtype: np.dtype, intercept: bool, X: Any, center: Any, matrix: Any) -> Any:
    design = Basis(intercept, X.shape[1], center, matrix).design(X).astype(dtype)
    return design, jnp.isfinite(jnp.sum(design**2))
