"""What only a whole process shows: imports, the compilation cache, signals and missing extras."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from jaxreg.cli.cache import private_folder

MAIN = "import runpy; runpy.run_module('jaxreg', run_name='__main__')"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and signals")


def without(modules, *arguments):
    """Run the command where these modules cannot be imported."""
    code = f"import sys; sys.modules.update(dict.fromkeys({modules})); {MAIN}"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("command", [[], ["fit"]])
def test_help_needs_no_numerical_library(command):
    result = without(["jax", "numpy", "pandas"], *command, "--help")
    assert result.returncode == 0
    assert "Examples:" in result.stdout


def test_demo_needs_no_extras():
    result = without(["matplotlib", "sklearn", "openpyxl"], "demo")
    assert (result.returncode, "diverged" in result.stdout) == (0, True)
    assert "jaxreg[all]" in result.stderr


def test_plot_without_matplotlib_is_refused_before_reading(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "jaxreg[all]" in run("fit absent.csv --plot fit.png", status=2).stderr


@posix
def test_ctrl_c_leaves_a_checkpoint_and_a_cached_loop(monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    # A test runner in the background hands down an ignored SIGINT.
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {MAIN}"
    line = "fit houses.csv --lr 1e-6 --batch-size 1 --epochs 100000000 --checkpoint c"
    with subprocess.Popen(
        [sys.executable, "-c", code, *line.split()], stderr=subprocess.PIPE, text=True
    ) as process:
        while not Path("c").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == ("Error: Interrupted.\n", 130)
    assert Path("c").stat().st_size
    if (cache := private_folder()) is not None:
        assert any(cache.iterdir())


@posix
def test_the_cache_is_private(folder):
    assert private_folder().is_relative_to(folder)
    assert private_folder().stat().st_mode & 0o777 == 0o700


@posix
@pytest.mark.parametrize("fault", ["open folder", "open parent", "link", "file"])
def test_a_cache_that_others_could_write_to_is_not_used(folder, fault):
    base = folder / "cache"
    base.mkdir(0o700)
    if fault == "open folder":
        (base / "jaxreg").mkdir()
        (base / "jaxreg").chmod(0o777)
    elif fault == "open parent":
        base.chmod(0o777)
    elif fault == "link":
        (base / "jaxreg").symlink_to(folder)
    else:
        (base / "jaxreg").touch()
    assert private_folder() is None
