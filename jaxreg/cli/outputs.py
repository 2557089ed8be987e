"""Output files: checked before the work begins, and replaced only when all of it has succeeded."""

import contextlib
import importlib.util
import io
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxreg.errors import InputError
from jaxreg.files.atomic import replacing

IMAGE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp", "tif", "tiff", "eps")


def check_outputs(outputs: Mapping[str, str | None], inputs: Iterable[str | None]) -> None:
    """`outputs` maps each flag to its path, or to None."""
    taken = {_identity(path): "an input" for path in inputs if path is not None}
    for flag, path in outputs.items():
        if path is None:
            continue
        if problem := _problem(path, taken):
            raise InputError(f"Cannot use {flag} {path}: {problem}. Give another path.")
        if flag == "--plot":
            _check_image(path)
        taken[_identity(path)] = f"also given to {flag}"


def can_plot() -> bool:
    return importlib.util.find_spec("matplotlib") is not None


def image(figure: Any, path: str) -> bytes:
    """The figure, in the format that the path's ending names."""
    import matplotlib.pyplot as plt

    content = io.BytesIO()
    figure.savefig(content, format=_format(path), dpi=130)
    plt.close(figure)
    return content.getvalue()


def write_all(contents: Mapping[str, bytes]) -> None:
    """No file is replaced until every one is written."""
    with contextlib.ExitStack() as stack:
        for path, content in contents.items():
            file = stack.enter_context(replacing(path))
            file.write(content)
            file.flush()
    for path in contents:
        print(f"Saved {path}", file=sys.stderr)


def _problem(path: str, taken: Mapping[object, str]) -> str | None:
    target = Path(os.path.realpath(path))
    if path in ("", "-") or path.endswith(os.sep):
        return "it is not a file's name"
    if _identity(path) in taken:
        return f"that file is {taken[_identity(path)]}, and would be overwritten"
    if target.exists() and not target.is_file():
        return "it is not a regular file"
    if not target.parent.is_dir():
        return f"the folder {target.parent} does not exist"
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(path, os.W_OK)):
        return "you have no permission to write there"
    return None


def _identity(path: str) -> object:
    """The same for any two ways to reach one file: links, case, or redirected standard input."""
    try:
        status = os.stat(sys.stdin.fileno() if path == "-" else path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _format(path: str) -> str:
    return Path(path).suffix[1:].lower()


def _check_image(path: str) -> None:
    if _format(path) not in IMAGE_FORMATS:
        endings = ", ".join(f".{name}" for name in IMAGE_FORMATS)
        raise InputError(f"--plot {path} names no image format. End it in one of {endings}.")
    if not can_plot():
        raise InputError("--plot needs matplotlib: pip install 'jaxreg[all]'.")
    import matplotlib

    matplotlib.use("agg")  # never a window, whatever the user's settings
