import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from convexdml.cli import main


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CONVEXDML_DEBUG", raising=False)


@pytest.fixture
def plants():
    """Three species that differ in length and width, beside a mass that is large noise."""
    rng = np.random.default_rng(0)
    species = np.arange(48) % 3
    return pd.DataFrame(
        {
            "id": [f"{7 * row:05}" for row in range(48)],
            "site": [f"Süd {row}" for row in range(48)],
            "length": (2 + species + rng.normal(0, 0.2, 48)).round(2),
            "width": (species - 1 + rng.normal(0, 0.4, 48)).round(3),
            "mass": rng.uniform(900, 5000, 48).round(1),
            "species": np.array(["alba", "rosa", "viola"])[species],
        }
    )


@pytest.fixture
def run():
    """Run a command line, check its exit code, and return what it printed."""

    def run(line, code=0):
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in line else result.output

    return run


@pytest.fixture
def fitted(plants, run):
    """Leave plants.csv and its model, m, in the folder."""
    plants.to_csv("plants.csv", index=False)
    return run("fit plants.csv --label species --method lmnn --set scale=features -o m --json")
