"""The releases' models of tables give the outputs that they gave. See `table_models.py`."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from convexdml import load
from convexdml.cli import main
from tests.compatibility.table_models import FRAMES, NEW, command_output, write_files

FILES = sorted(Path(__file__).parent.glob("tables_*/*.cdml"))


def stored(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{p.stem}")


def expected(path):
    with np.load(path.with_name("expected.npz")) as arrays:
        return arrays[path.stem]


@stored([path for path in FILES if path.stem in FRAMES])
def test_a_model_from_python(path, tmp_path):
    pickled = pickle.loads(gzip.decompress(path.with_suffix(".pickle.gz").read_bytes()))
    table = FRAMES[path.stem](NEW)
    for model in (load(path), pickled):
        model.save(tmp_path / "again")
        for copy in (model, load(tmp_path / "again"), pickle.loads(pickle.dumps(model))):
            assert_allclose(copy.transform(table), expected(path), rtol=1e-10, atol=1e-12)
    if path.stem != "unnamed":
        assert_allclose(pickled.transform(table.iloc[:, ::-1]), pickled.transform(table))


@stored([path for path in FILES if path.stem not in FRAMES])
def test_a_model_from_the_command(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files()
    load(path).save("again")
    for model in (path, "again"):
        assert_allclose(command_output(path.stem, model), expected(path), rtol=1e-10, atol=1e-12)
    if load(path).result_ is not None and load(path).result_.status == "optimal":
        assert CliRunner().invoke(main, ["verify", str(path), "old.csv"]).exit_code == 0
