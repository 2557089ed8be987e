"""Which devices to use."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreg.data.summary import Summary
from jaxreg.errors import InputError

_CPU_IS_FASTER = 2**16  # numbers in a summary, below which a kernel launch outlasts the step


def devices_for(given: Any) -> list[Any]:
    """`devices=` as a list, in the order of the processes that own them."""
    available = jax.devices()
    if given is None or (isinstance(given, str) and given == "all"):
        given = available
    elif type(given) is int and 1 <= given <= len(available):
        given = available[:given]
    elif isinstance(given, jax.Device):
        given = [given]
    is_list = isinstance(given, Sequence) and all(isinstance(d, jax.Device) for d in given)
    if not (is_list and len(set(given)) == len(given) > 0):
        raise InputError(
            f'devices={given!r} is not usable. Give "all", a count from 1 to {len(available)}, '
            "or a list of distinct devices from jax.devices()."
        )
    if len({device.process_index for device in given}) < jax.process_count():
        raise InputError("devices leaves out a process of this job. Give each one a device.")
    return sorted(given, key=lambda device: device.process_index)


def sharding_over(devices: Sequence[Any]) -> NamedSharding:
    """Splits an array's first axis over `devices`."""
    return NamedSharding(Mesh(np.array(devices), ("shards",)), PartitionSpec("shards"))


def local_devices(devices: Sequence[Any]) -> list[Any]:
    return [device for device in devices if device.process_index == jax.process_index()]


def default_device() -> Any:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def summary_device(summary: Summary, otherwise: Any) -> Any:
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
    if summary.factor.size < _CPU_IS_FASTER and (not platforms or "cpu" in platforms):
        return jax.local_devices(backend="cpu")[0]
    return otherwise
