"""What the processes of a `jax.distributed` job tell each other. Alone, these do nothing."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxreg.errors import InputError


def several() -> bool:
    return jax.process_count() > 1


def is_first() -> bool:
    return jax.process_index() == 0


def exchange(array: np.ndarray) -> list[np.ndarray]:
    """Every process's array, in process order. Their first axes may differ in length."""
    if not several():
        return [array]
    from jax.experimental.multihost_utils import process_allgather

    with jax.enable_x64(True):
        lengths = process_allgather(np.array(len(array)))
        padded = np.zeros((lengths.max(), *array.shape[1:]), array.dtype)
        padded[: len(array)] = array
        return [rows[:n] for rows, n in zip(process_allgather(padded), lengths, strict=True)]


def exchange_json(value: Any) -> list[Any]:
    text = np.frombuffer(json.dumps(value).encode(), np.uint8)
    return [json.loads(part.tobytes()) for part in exchange(text)]


def require_same(what: str, describe: Callable[[], dict[str, Any]]) -> None:
    """Processes that disagreed would wait for each other for ever, or return different fits."""
    everyones = exchange_json(describe()) if several() else []
    for process, theirs in enumerate(everyones):
        for name in sorted(theirs.keys() | everyones[0].keys()):
            if theirs.get(name) != everyones[0].get(name):
                raise InputError(
                    f"Process 0 has {name}={everyones[0].get(name)}, but process {process} has "
                    f"{theirs.get(name)}. Give every process the same {what}."
                )


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Fail everywhere if any process fails here; the rest would otherwise wait for it."""
    if not several():
        yield
        return
    try:
        yield
    except Exception as error:
        exchange_json(str(error) or type(error).__name__)
        raise
    for process, message in enumerate(exchange_json(None)):
        if message is not None:
            raise InputError(f"Process {process} failed: {message}")
