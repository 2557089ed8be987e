"""The checkpoint format: an .npz archive of plain arrays with a JSON header, and no pickle."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxreg.errors import InputError
from jaxreg.files.atomic import replacing

FORMAT = "jaxreg checkpoint"
VERSION = 1
_ARRAYS = ("theta", "losses", "validation_losses", "thetas")


class Checkpoint(NamedTuple):
    identity: dict[str, Any]  # the data's hash and the options
    stopped: bool
    leaves: list[np.ndarray]  # the loop's state, the optimizer's included
    theta: np.ndarray
    losses: np.ndarray
    validation_losses: np.ndarray | None
    thetas: np.ndarray | None


def write(path: Path, checkpoint: Checkpoint) -> None:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "identity": checkpoint.identity,
        "stopped": checkpoint.stopped,
        "leaves": len(checkpoint.leaves),
    }
    arrays = {name: getattr(checkpoint, name) for name in _ARRAYS}
    arrays |= {f"leaf{i}": leaf for i, leaf in enumerate(checkpoint.leaves)}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **{k: v for k, v in arrays.items() if v is not None})


def read(path: Path) -> bytes:
    """The file's content, or nothing if there is no file."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise InputError(f"Cannot read the checkpoint {path}: {error.strerror}.") from None
    if not content:
        raise _damaged(path)
    return content


def decode(content: bytes, path: Path) -> Checkpoint:
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes())
            version = header["version"] if header["format"] == FORMAT else None
            if version == VERSION:
                leaves = [archive[f"leaf{i}"] for i in range(header["leaves"])]
                optional = [archive.get(name) for name in _ARRAYS[2:]]
                arrays = [archive["theta"], archive["losses"], *optional]
                return Checkpoint(dict(header["identity"]), header["stopped"], leaves, *arrays)
    except (zipfile.BadZipFile, ValueError, KeyError, TypeError, OSError, EOFError, RuntimeError):
        raise _damaged(path) from None
    if not isinstance(version, int):
        raise _damaged(path)
    raise InputError(f"The checkpoint {path} has the newer format {version}. Upgrade jaxreg.")


def _damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is cut off, damaged or not a jaxreg checkpoint, and was left as it is. "
        "Restore a copy, or give another path to start afresh."
    )
