"""The manual's examples run, its links lead somewhere, and it names every option."""

import re
from pathlib import Path

import pytest

import jaxreg
from jaxreg.training.options import NAMES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_option_is_documented():
    text = (ROOT / "docs/training.md").read_text("utf-8")
    assert [name for name in NAMES if f"`{name}" not in text] == []


def test_every_public_name_loads():
    assert all(getattr(jaxreg, name).__doc__ for name in jaxreg.__all__)
