"""Runs every study: python -m experiments [--small]."""

import importlib
import pkgutil

import experiments
from experiments.study import run

names = [info.name for info in pkgutil.iter_modules(experiments.__path__) if not info.ispkg]
modules = [importlib.import_module(f"experiments.{name}") for name in names if name != "__main__"]
run(*(module.main for module in modules if hasattr(module, "main")))
