"""A release's adapters give the outputs that they gave. See `adapters.py`."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest

from convexdml import load, storage, verify
from tests.compatibility.adapters import DOCUMENTS, OPTIONS, QUERIES, outputs

FOLDER = Path(__file__).with_name("adapters_0.2.0")


@pytest.mark.parametrize("name", OPTIONS)
def test_a_stored_or_pickled_adapter_answers_as_it_did(name, tmp_path):
    stored = load(FOLDER / f"{name}.cdml")
    stored.save(tmp_path / "again")
    pickled = pickle.loads(gzip.decompress((FOLDER / f"{name}.pickle.gz").read_bytes()))
    with np.load(FOLDER / "expected.npz") as expected:
        for adapter in (stored, pickled, load(tmp_path / "again")):
            found = outputs(adapter)
            assert list(found.pop("metrics")) == list(expected[f"{name}.metrics"])
            for key, value in found.items():
                assert value == pytest.approx(expected[f"{name}.{key}"], rel=1e-10), key
    if stored.result_:
        problem = storage.restore_problem(stored, np.r_[QUERIES, DOCUMENTS])
        assert verify(problem, stored.result_, reference=False).passed
