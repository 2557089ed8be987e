"""The command line. `app` and `flags` declare it; each command's work is loaded when it runs."""

import atexit
import gc
import io
import sys

from jaxreg.cli.cache import use_compilation_cache


def main() -> None:
    """Run the `jaxreg` command. Settings that suit only a process of our own are made here."""
    atexit.register(gc.freeze)  # nothing needs collecting on the way out
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show
    use_compilation_cache()

    from jaxreg.cli.app import app

    app(prog_name="jaxreg")
