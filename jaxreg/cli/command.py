"""What every command shares: groups of flags, notes for warnings, and the exit status."""

import contextlib
import functools
import gc
import inspect
import re
import signal
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import typer
import typer.core

from jaxreg.cli.flags import Group
from jaxreg.errors import ConvergenceWarning, DivergenceError, InputError

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

_GROUPS = {name: group for group in Group.__subclasses__() for name in group.__annotations__}
_PHRASES = {
    "replace=True": "replace=",
    "=(X, y)": "=FILE",
    "jaxreg.sweep": "jaxreg sweep",
    " or an optax schedule": "",
    "optimizer factory": "optimizer",
}
_KEYWORD = re.compile(r"(?<![\w'-])(?:(learning_rate|batch_size)\b(?!=)|(\w+)=)")


class Command(typer.core.TyperCommand):
    """Help with the flags under their groups' titles. Rich's version would double its time."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            group = _GROUPS.get(parameter.name or "")
            title = group.title if group else "Input and output"
            sections[title].append(parameter.get_help_record(ctx))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Show Typer a flag for each field of the groups that `function` takes."""
    own = inspect.signature(function).parameters
    groups = {name: p.annotation for name, p in own.items() if p.annotation in _GROUPS.values()}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(function)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        with _reporting():
            function(**values)

    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name in own
        for parameter in (fields[name].values() if name in groups else [own[name]])
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects and little garbage, so the collector is kept away from them.

    Meanwhile Ctrl-C ends the process at once: a half-loaded extension crashes on an exception.
    """
    gc.disable()
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        gc.freeze()
        gc.enable()


def note(text: str, label: str = "Note") -> None:
    print(f"{label}: {text}", file=sys.stderr)


def as_flags(message: object) -> str:
    """A message about options, with `learning_rate=0.1` spelt `--learning-rate 0.1`."""

    def respell(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        flag = "--" + name.replace("_", "-") + (" " if match[2] else "")
        return flag if name in _GROUPS else match[0]

    text = str(message)
    for python, shell in _PHRASES.items():
        text = text.replace(python, shell)
    return _KEYWORD.sub(respell, text).replace("  ", " ")


@contextlib.contextmanager
def _reporting() -> Iterator[None]:
    shown = set()

    def show(message: Warning | str, *_: Any) -> None:
        text = as_flags(message) if isinstance(message, ConvergenceWarning) else str(message)
        if text not in shown:
            shown.add(text)
            note(text)

    def fail(status: int, message: str) -> typer.Exit:
        note(message, "Error")
        return typer.Exit(status)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", module="jaxreg")
        warnings.showwarning = show  # type: ignore[assignment]
        try:
            yield
            sys.stdout.flush()
        except InputError as error:
            raise fail(BAD_INPUT, str(error)) from None
        except DivergenceError as error:
            raise fail(FAILED, as_flags(error)) from None
        except MemoryError:
            raise fail(BAD_INPUT, "Out of memory. Use fewer columns, epochs or runs.") from None
        except KeyboardInterrupt:
            raise fail(INTERRUPTED, "Interrupted.") from None
        except BrokenPipeError:
            raise  # as under `| head`, which Typer ends quietly
        except OSError as error:
            raise fail(BAD_INPUT, f"Cannot read or write: {error}.") from None
