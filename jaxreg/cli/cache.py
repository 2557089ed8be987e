"""Keeps compiled loops between commands. They are code, so only a private folder will do."""

import os
import stat
import warnings
from pathlib import Path


def use_compilation_cache() -> None:
    """Point JAX, which is not imported yet, at our cache, unless the user has set up their own."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or not (folder := private_folder()):
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # A damaged entry or a full disk costs a compilation, and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def private_folder() -> Path | None:
    """The user's cache folder, or None if it cannot be made or someone else could write to it."""
    if not hasattr(os, "getuid"):  # Windows, where mode bits say nothing
        return None
    try:
        base = Path(os.environ.get("XDG_CACHE_HOME", ""))
        base = (base if base.is_absolute() else Path.home() / ".cache").resolve()
        # Machines that share a home folder may not share an instruction set.
        folder = base / "jaxreg" / os.uname().nodename
        for path in (base, folder.parent, folder):
            path.mkdir(0o700, exist_ok=True)
        private = _is_private(folder.parent) and _is_private(folder)
        return folder if private and all(map(_keeps_its_entries, folder.parents)) else None
    except (OSError, RuntimeError):
        return None


def _is_private(path: Path) -> bool:
    status = path.lstat()
    return status.st_uid == os.getuid() and status.st_mode & ~stat.S_ISGID == stat.S_IFDIR | 0o700


def _keeps_its_entries(path: Path) -> bool:
    """Whether no other user can swap a folder inside this one for their own."""
    status = path.stat()
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not status.st_mode & stat.S_ISVTX
    return status.st_uid in (0, os.getuid()) and not shared
