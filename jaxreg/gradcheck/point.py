"""The point of a check: a pytree to the user's functions, one float64 vector to the checker."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.errors import InputError


def roundoff(dtype: Any) -> float:
    """The largest relative error of one rounding to ``dtype``."""
    return float(jnp.finfo(dtype).eps) / 2


FLOAT64_ROUNDOFF = roundoff(np.float64)


def flatten(leaves: Sequence[Any]) -> np.ndarray:
    return np.concatenate([np.asarray(leaf, np.float64).ravel() for leaf in leaves])


def is_real(array: Any) -> bool:
    return any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer))


class Point:
    """Converts between a pytree of parameters and a flat vector.

    Attributes:
        leaves: The parameters in the dtypes that JAX computes with: float32 unless x64 is on.
        flat: The same values in one float64 vector.
        units: The roundoff of each component's dtype.
        scale: A natural length for each component: its magnitude, or 1 where it is zero.
    """

    def __init__(self, theta: Any) -> None:
        with_paths, structure = jax.tree.flatten_with_path(theta)
        self.structure: Any = structure
        self.paths = ["theta" + jax.tree_util.keystr(path) for path, _ in with_paths]
        self._originals = [leaf for _, leaf in with_paths]
        self.leaves = list(map(_as_float_array, self._originals, self.paths))
        sizes = [leaf.size for leaf in self.leaves]
        self.size = sum(sizes)
        if self.size == 0:
            raise InputError("theta holds no numbers. Pass an array, or a pytree of arrays.")
        self._starts = np.cumsum([0, *sizes])
        self.flat = flatten(self.leaves)
        self.units = np.repeat([roundoff(leaf.dtype) for leaf in self.leaves], sizes)
        self.tiny = np.repeat([float(jnp.finfo(leaf.dtype).tiny) for leaf in self.leaves], sizes)
        self.scale = np.where(self.flat == 0, 1.0, abs(self.flat))

    def split(self, flat: Any) -> list[Any]:
        """Cut a NumPy or JAX vector into the shapes of the leaves."""
        return [
            flat[start : start + leaf.size].reshape(leaf.shape)
            for start, leaf in zip(self._starts, self.leaves, strict=False)
        ]

    def tree(self, flat: np.ndarray) -> Any:
        """A fresh pytree whose leaves are what the user's were: JAX, NumPy or Python numbers."""
        leaves = []
        for part, leaf, original in zip(
            self.split(flat), self.leaves, self._originals, strict=True
        ):
            part = part.astype(leaf.dtype)
            if isinstance(original, jax.Array):
                part = jax.device_put(part)
            elif not isinstance(original, np.ndarray | np.generic):
                part = float(part)
            leaves.append(part)
        return self.structure.unflatten(leaves)

    def name(self, index: int) -> str:
        """How the user would write component ``index``, such as ``theta['w'][2, 0]``."""
        leaf = np.searchsorted(self._starts, index, side="right") - 1
        position = np.unravel_index(index - self._starts[leaf], self.leaves[leaf].shape)
        return self.paths[leaf] + (f"[{', '.join(map(str, position))}]" if position else "")

    def shape_fault(self, gradient: Any) -> str | None:
        """Say how ``gradient`` differs from the point in structure or shape, if it does."""
        try:
            parts = [np.asarray(part) for part in self.structure.flatten_up_to(gradient)]
        except (ValueError, TypeError):
            parts = None
        if parts is None or any(part.dtype == object for part in parts):
            found = f"grad returned {jax.tree.structure(gradient)}, but theta is {self.structure}."
            return f"{found} A list is a pytree: for a vector, pass np.array(theta)."
        for path, part, leaf in zip(self.paths, parts, self.leaves, strict=True):
            if part.shape != leaf.shape:
                return f"{path} has shape {leaf.shape}, but its gradient has shape {part.shape}."
            if not is_real(part):
                return f"{path} is real, but its gradient has dtype {part.dtype}."
        return None


def _as_float_array(leaf: Any, path: str) -> np.ndarray:
    if isinstance(leaf, jax.core.Tracer):
        raise InputError(f"{path} is being traced. Check gradients outside jit, grad and vmap.")
    array = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
    if not is_real(array):
        raise InputError(
            f"{path} has dtype {array.dtype}, but only real numbers can be checked. Close over "
            "anything else in f, and split a complex parameter into two real ones."
        )
    dtype = array.dtype if jnp.issubdtype(array.dtype, jnp.floating) else np.float64
    return np.array(array, jax.dtypes.canonicalize_dtype(dtype))
