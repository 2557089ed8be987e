"""The `jaxreg` command against a pandas + scikit-learn script, as whole processes.

This imports no numerical library, not even through `timing`: on Linux a child's peak memory
starts from its parent's.
"""

import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SMALL = "--small" in sys.argv  # only checks that the benchmark runs
HOUSES = Path(__file__).parents[2] / "examples" / "houses.csv"
JAXREG = [sys.executable, "-m", "jaxreg"]
PEER = """
import json, sys
import pandas as pd
from sklearn.linear_model import LinearRegression

X = pd.read_csv(sys.argv[1])
y = X.pop(X.columns[-1])
if len(X.select_dtypes("number").columns) < len(X.columns):
    X = pd.get_dummies(X, drop_first=True)
print(json.dumps(LinearRegression().fit(X, y).coef_.tolist()))
"""


def measure(command):
    """Seconds, peak megabytes and standard output."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - began, usage.ru_maxrss * unit / 1e6, output


def medians(commands, turns):
    """Each command's median seconds and megabytes, taken in turns."""
    rounds = [[measure(command) for command in commands] for _ in range(1 if SMALL else turns)]
    return [
        [statistics.median(run[field] for run in runs) for field in (0, 1)]
        for runs in zip(*rounds, strict=True)
    ]


def race(name, path, turns):
    ours, peer = [*JAXREG, "fit", str(path)], [sys.executable, "-c", PEER, str(path)]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        cold, _, output = measure([*ours, "--json"])
        pairs = zip(
            json.loads(output)["coefficients"].values(), json.loads(measure(peer)[2]), strict=True
        )
        assert all(math.isclose(*pair, rel_tol=1e-7) for pair in pairs), "the answers differ"
        (warm, memory), (peer_time, peer_memory) = medians([ours, peer], turns)
    print(
        f"| {name} | {cold:.2f} s | {warm:.2f} s | {peer_time:.2f} s | {peer_time / warm:.2f}x "
        f"| {memory:,.0f} MB | {peer_memory:,.0f} MB |",
        flush=True,
    )


def write_table(path, megabytes):
    """Ten features and a target. One block of rows repeats, which no parser can exploit."""
    gauss, lines = random.Random(0).gauss, []
    for _ in range(10_000):
        row = [gauss() for _ in range(10)]
        row.append(sum(j * value for j, value in enumerate(row, 1)) + gauss())
        lines.append(",".join(f"{value:.6f}" for value in row) + "\n")
    block = "".join(lines)
    with path.open("w") as file:
        file.write("".join(f"x{j}," for j in range(1, 11)) + "y\n")
        for _ in range(math.ceil(megabytes * 1e6 / len(block))):
            file.write(block)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        if not SMALL:  # Both sides get bytecode, as after `pip install`, wherever this runs.
            os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
            os.environ["PYTHONPYCACHEPREFIX"] = folder
            measure([*JAXREG, "fit", str(HOUSES)])
        imports = subprocess.run(
            [sys.executable, "-X", "importtime", *JAXREG[1:], "--help"],
            capture_output=True,
            text=True,
            check=True,
        ).stderr.split()
        ((taken, memory),) = medians([[*JAXREG, "--help"]], 9)
        jax = "imports" if "jax" in imports else "does not import"
        print(f"`jaxreg --help`: {taken:.3f} s and {memory:.0f} MB. It {jax} JAX.\n")

        print(
            "| Table | jaxreg, empty cache | jaxreg | Script | Ratio | jaxreg peak | Script peak |"
        )
        print("|---|---|---|---|---|---|---|")
        race("60 rows", HOUSES, 7)
        megabytes = 2 if SMALL else 500
        write_table(table := Path(folder, "large.csv"), megabytes)
        race(f"{megabytes} MB CSV", table, 3)
