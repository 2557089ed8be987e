"""Runs a study from the command line and saves its figure."""

import argparse
import inspect
from pathlib import Path

import matplotlib.pyplot as plt


def run(*studies):
    parser = argparse.ArgumentParser(description="Print each study's table and save its figure.")
    parser.add_argument("--small", action="store_true", help="a quick, coarse version")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "figures")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    for study in studies:
        name = Path(inspect.getfile(study)).stem
        print(f"\n# {name}")
        figure = study(small=arguments.small)
        figure.savefig(arguments.output / f"{name}.png", dpi=130)
        plt.close(figure)
        print(f"Figure: {arguments.output / name}.png")
