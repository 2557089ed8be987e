"""The command line. `app` and `flags` declare it; each command's work is loaded when it runs."""

import atexit
import gc
import io
import sys

from jaxreg.cli.cache import use_compilation_cache


def main() -> None:
    """Run the `jaxreg` command. Settings that suit only a process of our own are made here."""
    # Imports make many objects and little garbage, and none needs collecting on the way out.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show
    use_compilation_cache()

    from jaxreg.cli.app import app

    app(prog_name="jaxreg")
