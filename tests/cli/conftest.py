import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from jaxreg.cli.app import app

HOUSES = Path(__file__).parents[2] / "examples" / "houses.csv"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder that holds houses.csv."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("houses.csv").write_bytes(HOUSES.read_bytes())
    return tmp_path


@pytest.fixture
def run():
    def invoke(line, *more, status=0, **keywords):
        result = CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False, **keywords)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def run_json(run):
    def invoke(line, *more, **keywords):
        output = run(line, *more, "--json", **keywords).stdout
        return json.loads(output, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))

    return invoke


@pytest.fixture
def houses():
    """The design, with its column of ones, and the prices, read without jaxreg."""
    import pandas as pd

    frame = pd.get_dummies(pd.read_csv(HOUSES), drop_first=True, dtype=float)
    frame.insert(0, "one", 1.0)
    return frame.drop(columns="price").to_numpy(), frame["price"].to_numpy(float)
