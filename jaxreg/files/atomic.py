"""Writing a file so that it is either wholly new or wholly as it was."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from jaxreg.errors import InputError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` only if the block succeeds."""
    target = Path(os.path.realpath(path))  # write through a link, not over it
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file. Give a file's path.")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file there is intact. "
            "Check the folder, its permissions and its free space."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
