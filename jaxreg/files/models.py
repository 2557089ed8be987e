"""Saved models: strict, versioned JSON that gives back every number exactly."""

import json
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxreg.errors import InputError
from jaxreg.files.atomic import replacing
from jaxreg.result import Fit
from jaxreg.schema import Schema, quoted

FORMAT = "jaxreg model"
VERSION = 1

_NOT_FINITE = ("nan", "inf", "-inf")  # JSON has no such numbers, so they are written as text
_ARRAYS = {"theta": 1, "loss": 0, "losses": 1}  # the number of axes
_OPTIONAL_ARRAYS = {"stderr": 1, "validation_losses": 1, "thetas": 2}
_OPENING_BYTES = 256


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write `fit` to `path`. If that fails, any earlier file there is left as it was."""
    content = encode(fit)
    with replacing(path) as file:
        file.write(content)


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a model that `Fit.save` or `jaxreg fit --save` wrote. No code in the file is run."""
    saved = _read(path)
    if not (isinstance(saved, dict) and saved.get("format") == FORMAT):
        raise _not_a_model(path)
    version = saved.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{path} is a model of format version {version}, and this jaxreg reads up to version "
            f"{VERSION}. Upgrade to a newer jaxreg."
        )
    try:
        return _decode(saved)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None


def encode(fit: Fit) -> bytes:
    """The file's content, with a field on each line."""
    fields = {
        "format": FORMAT,
        "version": VERSION,
        "schema": None if fit.schema is None else fit.schema.to_json(),
        "status": str(fit.status),
        **{name: _plain(getattr(fit, name)) for name in _SCALARS},
        **{name: _array_to_json(getattr(fit, name)) for name in _ARRAYS | _OPTIONAL_ARRAYS},
    }
    lines = [f'  "{name}": {json.dumps(value, allow_nan=False)}' for name, value in fields.items()]
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def _plain(values: Any) -> Any:
    """Python's floats print with just enough digits to be read back exactly."""
    if values is None:
        return None
    array = np.asarray(values)
    plain = array.astype(object)
    special = ~np.isfinite(array)
    plain[special] = array[special].astype(str)
    return plain.tolist()


def _array_to_json(values: Any) -> Any:
    if values is None:
        return None
    return {"dtype": np.asarray(values).dtype.name, "values": _plain(values)}


def _read(path: str | os.PathLike[str]) -> Any:
    try:
        with open(os.fspath(path), "rb") as file:
            opening = file.read(_OPENING_BYTES)
            if b"{" not in opening:  # A table given by mistake may not fit in memory.
                raise _not_a_model(path)
            content = opening + file.read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged or cut short ({error}). Fit and save the model again."
        ) from None


def _decode(saved: dict[str, Any]) -> Fit:
    for name in ("version", "schema", "status", *_SCALARS, *_ARRAYS, *_OPTIONAL_ARRAYS):
        _require(name in saved, name)
    _require(_is_count(saved["version"]) and saved["version"] > 0, "version")
    _require(saved["status"] in ("converged", "finished", "diverged"), "status")

    fields: dict[str, Any] = {"status": saved["status"]}
    for name, accepts in _SCALARS.items():
        _require(accepts(value := saved[name]), name)
        fields[name] = float(value) if isinstance(value, str) else value
    for name, axes in (_ARRAYS | _OPTIONAL_ARRAYS).items():
        if name in _ARRAYS or saved[name] is not None:
            fields[name] = _array_from_json(saved[name], name, axes)
    if saved["schema"] is not None:
        fields["schema"] = Schema.from_json(saved["schema"])

    fit = Fit(**fields)
    size, length = len(fit.theta), len(fit.losses)
    _require(size > 1 and size == len(fit.feature_names) + 1, "theta")
    shapes = {"stderr": (size,), "validation_losses": (length,), "thetas": (length, size)}
    for name, shape in shapes.items():
        _require(name not in fields or fields[name].shape == shape, name)
    return fit


def _array_from_json(obj: Any, name: str, axes: int) -> Any:
    match obj:
        case {"dtype": "float32" | "float64" as dtype, "values": values}:
            cells = np.array(values, object)
            if cells.ndim == axes and all(map(_is_real, cells.flat)):
                return cells.astype(dtype)[()]
    raise _damaged(name)


def _is_real(value: Any) -> bool:
    if type(value) is int:  # Other tools write 2.0 as 2.
        return abs(value) < 1e300
    return math.isfinite(value) if type(value) is float else value in _NOT_FINITE


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


_SCALARS: dict[str, Callable[[Any], bool]] = {
    "rows": _is_count,
    "epochs": _is_count,
    "r2": _is_real,
    "best_epoch": lambda value: value is None or _is_count(value),
    "rank": lambda value: value is None or _is_count(value),
    "residual_sd": lambda value: value is None or _is_real(value),
}


def _require(holds: bool, name: str) -> None:
    if not holds:
        raise _damaged(name)


def _damaged(name: str) -> InputError:
    return InputError(f"The model's {quoted(name)} is damaged. Fit and save the model again.")


def _not_a_model(path: object) -> InputError:
    return InputError(
        f"{path} is not a jaxreg model. Give a file written by Fit.save or jaxreg fit --save."
    )
