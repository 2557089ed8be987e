"""Turns what users pass into numeric arrays, without copying those that already are."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from jaxreg.errors import InputError

LARGEST_VALUE = 1e140  # sums of squares must stay inside float64


class Chunk(NamedTuple):
    """Rows of any real dtype, in NumPy arrays or, if they were on an accelerator, JAX arrays."""

    X: Any
    y: Any
    weights: Any = None

    @property
    def size(self) -> int:
        return len(self.X)

    def take(self, rows: Any) -> "Chunk":
        return Chunk(*(None if array is None else array[rows] for array in self))


def as_chunk(X: Any, y: Any, weights: Any = None) -> Chunk:
    """Check types and shapes. The values of X and y are checked by whichever pass reads them."""
    X = as_features(X)
    y = _as_column("y", y, len(X))
    if weights is not None:
        weights = _as_column("weights", weights, len(X)).astype(np.float64, copy=False)
        require_finite("weights", weights)
        if len(X) and weights.min() < 0:
            row = int(weights.argmin())
            raise InputError(
                f"weights is {weights[row]} at row {row}. Weights count repeats of a row, so they "
                "cannot be negative; use 0 to leave a row out."
            )
    chunk = Chunk(X, y, weights)
    return chunk if isinstance(X, jax.Array) else jax.device_get(chunk)


def as_features(X: Any) -> Any:
    X = as_numbers("X", X)
    if X.ndim not in (1, 2):
        raise InputError(f"X has shape {X.shape}. Give one row per sample: (n,) or (n, d).")
    return X[:, None] if X.ndim == 1 else X


def as_numbers(name: str, values: Any) -> Any:
    if isinstance(values, jax.core.Tracer):
        raise InputError(f"{name} is being traced. Under jit, vmap or grad, use jaxreg.descend.")
    if hasattr(values, "todense"):
        raise InputError(f"{name} is a sparse matrix. Pass a dense one, such as {name}.toarray().")
    if hasattr(values, "iloc"):
        return _pandas_numbers(name, values)
    if not _on_accelerator(values):
        values = _numpy_numbers(name, values)
    elif isinstance(sharding := values.sharding, NamedSharding):
        # `jax.make_mesh` makes explicit axes, along which an array cannot be sliced.
        mesh = Mesh(sharding.mesh.devices, sharding.mesh.axis_names)  # type: ignore[arg-type]
        values = jax.device_put(values, NamedSharding(mesh, sharding.spec))
    if values.dtype.kind not in "biuf":
        if not jax.dtypes.issubdtype(values.dtype, np.floating):
            raise InputError(f"{name} holds {values.dtype} values. Convert them to real numbers.")
        return values.astype(np.float32)  # bfloat16 and its kin
    return values


def column_names(X: Any) -> tuple[str, ...] | None:
    """The names that a data frame or a series gives its columns, if they are all text."""
    names = tuple(getattr(X, "column_names", getattr(X, "columns", [getattr(X, "name", None)])))
    if not all(isinstance(name, str) for name in names):
        return None
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"X has several columns named {repeated!r}. Rename or drop all but one.")
    return names


class BadValue(Exception):
    """A pass met a value that it cannot use. Whoever knows the rows' names says which."""


def require_finite_rows(chunk: Chunk, names: Sequence[str] | None, first_row: int = 0) -> None:
    require_finite("X", chunk.X, names, first_row)
    require_finite("y", chunk.y, None, first_row)


def require_finite(
    name: str, values: Any, names: Sequence[str] | None = None, first_row: int = 0
) -> None:
    rows = max(1, 2**22 // max(1, values[:1].size))
    for start in range(0, len(values), rows):
        block = values[start : start + rows]
        usable = abs(block) <= np.float64(LARGEST_VALUE)
        if usable.all():
            continue
        position = tuple(np.argwhere(~np.asarray(usable))[0])
        place = f"row {first_row + start + position[0]}"
        if values.ndim == 2:
            place += f", column {repr(names[position[1]]) if names else position[1]}"
        value = float(block[position])
        remedy = "Drop that row or fill in the value."
        if np.isfinite(value):
            remedy = f"Rescale it: values beyond {LARGEST_VALUE:g} overflow when squared."
        shown = "NaN" if np.isnan(value) else value
        raise InputError(f"{name} is {shown} at {place} (counting from 0). {remedy}")


def _as_column(name: str, values: Any, rows: int) -> Any:
    if values is None:
        raise InputError(f"{name} is missing. Give one value per row of X.")
    if isinstance(values, str):
        raise InputError(f"{name} is the text {values!r}. Pass the column itself, apart from X.")
    values = as_numbers(name, values)
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        advice = " Fit several targets one at a time." if name == "y" and values.ndim else ""
        raise InputError(f"{name} has shape {values.shape}, not one value per row.{advice}")
    if len(values) != rows:
        raise InputError(f"X has {rows} rows but {name} has {len(values)}. Give one value per row.")
    return values.reshape(rows)


def _on_accelerator(values: Any) -> bool:
    if not isinstance(values, jax.Array):
        return False
    return len(values.devices()) > 1 or next(iter(values.devices())).platform != "cpu"


def _numpy_numbers(name: str, values: Any) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(np.float64), np.nan)
    try:
        array = values if isinstance(values, np.memmap) else np.asarray(values)
        return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be numbers, in rows of equal length: {error}") from None


def _pandas_numbers(name: str, values: Any) -> np.ndarray:
    frame = values.to_frame(name) if values.ndim == 1 else values
    for position, (label, dtype) in enumerate(frame.dtypes.items()):
        column = None if dtype.kind in "biuf" else frame.iloc[:, position].infer_objects()
        if column is not None and column.dtype.kind not in "biuf":
            raise InputError(
                f"Column {label!r} of {name} holds {dtype} values, not numbers. Convert it, drop "
                "it, or encode its categories with pandas.get_dummies(..., drop_first=True)."
            )
    array = values.to_numpy()
    return values.to_numpy(np.float64, na_value=np.nan) if array.dtype == object else array
