"""From the text of flags to the values that the library takes."""

import contextlib
import csv
import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
import optax

from jaxreg.cli.command import as_flags
from jaxreg.cli.flags import Form
from jaxreg.core.losses import huber
from jaxreg.errors import InputError
from jaxreg.training.options import Options, factory_parameters, parse_options, unknown_name
from jaxreg.training.sweep import MOST_RUNS

_WORDS = {"true": True, "false": False, "none": None}


def names(texts: Iterable[str]) -> list[str]:
    """Names between commas. One that holds a comma goes in double quotes, as in CSV."""
    rows = csv.reader((" ".join(text.splitlines()) for text in texts), skipinitialspace=True)
    return [name for row in rows for name in row if name.strip()]


def form_options(form: Form) -> dict[str, Any]:
    # A comma between digits, as in -200,0, is a decimal mark.
    codes = [code for text in form.na or () for code in re.split(r"(?<!\d),|,(?!\d)", text)]
    return form.given() | {"na": codes}


def literal(text: str) -> Any:
    """A number, true, false or none. Other text is left for the option's own check to refuse."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return _WORDS.get(text.strip().lower(), text.strip())


def option(name: str, given: Any) -> Any:
    """The library's value for one training flag."""
    return _PARSERS.get(name, literal)(given) if isinstance(given, str) else given


def checked(options: Mapping[str, Any]) -> Options:
    factory = options.get("optimizer")
    if (
        "momentum" in options
        and callable(factory)
        and "momentum" not in factory_parameters(factory)
    ):
        raise InputError(
            "This optimizer has no --momentum. Put its own arguments after its name, as in "
            "--optimizer adam:b1=0.8."
        )
    try:
        return parse_options(options)
    except InputError as error:
        raise InputError(as_flags(error)) from None


@functools.cache  # The same text gives the same object, which is compiled once.
def optimizer(text: str) -> Callable[..., Any]:
    """The optax factory for `NAME` or `NAME:ARGUMENT=VALUE:...`."""
    name, *settings = text.strip().split(":")
    factories = _factories()
    if (factory := factories.get(name.lower())) is None:
        raise unknown_name(name, list(factories), "optimizer")
    pairs = (setting.partition("=") for setting in settings)
    arguments = {key.strip(): literal(value) for key, _, value in pairs}
    for key, value in arguments.items():
        if key not in (known := list(factory_parameters(factory))[1:]):
            raise unknown_name(key, known, f"{name} argument")
        if isinstance(value, str):
            raise InputError(f"In {text!r}, give {key} a number, true or false, as in {key}=0.9.")
    parse_options(arguments | {"optimizer": factory, "learning_rate": 1.0})
    try:
        jax.eval_shape(factory(1.0, **arguments).init, np.zeros(2, np.float32))
    except (TypeError, ValueError) as error:
        raise InputError(f"optax cannot build {text!r}: {error}") from None
    return functools.partial(factory, **arguments) if arguments else factory


def grid_axis(text: str) -> tuple[str, list[Any]]:
    """The name and the values, as the user would write them, in `NAME=A,B,C` or `NAME=A..B[:N]`."""
    name, _, listed = text.partition("=")
    name = name.strip().lstrip("-").replace("-", "_")
    values = [value for item in names([listed]) for value in _expanded(item)]
    if not (name and values):
        raise InputError(f"--grid {text} has no values. Write it like --grid lr=0.01,0.1.")
    return "learning_rate" if name == "lr" else name, values


def _expanded(item: str) -> list[Any]:
    if ".." not in item:
        return [literal(item)]
    match [literal(part) for part in re.split(r"\.\.|:", item)]:
        case [int(first), int(last)] if 0 <= last - first < MOST_RUNS:
            return list(range(first, last + 1))
        case [int() | float() as first, int() | float() as last, int(count)]:
            if 0 < first < 1e300 and 0 < last < 1e300 and 2 <= count <= MOST_RUNS:
                spaced = (
                    f"{value:.12g}" for value in np.geomspace(float(first), float(last), count)
                )
                return list(map(literal, spaced))
    raise InputError(
        f"{item!r} is not a usable range. Write 0..4 for whole numbers, or 0.001..1:7 for 7 "
        f"positive numbers with equal ratios. The limit is {MOST_RUNS:,} values."
    )


def _factories() -> dict[str, Callable[..., Any]]:
    """optax's optimizers: its functions that take a learning rate first."""
    functions = {name: value for name, value in vars(optax).items() if hasattr(value, "__code__")}
    return {
        name: function
        for name, function in sorted(functions.items())
        if next(iter(factory_parameters(function)), "").endswith("learning_rate")
        and not name.startswith(("_", "scale"))
    }


def _loss(text: str) -> Any:
    name = text.strip().lower().replace("half-mse", "half_mse")
    if name in ("mse", "half_mse"):
        return name
    name, colon, delta = name.partition(":")
    if name != "huber":
        raise unknown_name(text, ["mse", "half_mse", "huber"], "loss")
    return huber(literal(delta)) if colon else huber()


def _init(text: str) -> Any:
    return [literal(part) for part in text.split(",")] if "," in text else text


_PARSERS: dict[str, Callable[[str], Any]] = {
    "loss": _loss,
    "optimizer": optimizer,
    "init": _init,
    **dict.fromkeys(["validation", "checkpoint", "resume"], str),  # paths
}
