"""Files of every released format must go on loading. See `make_fixtures.py`."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from convexdml import verify
from convexdml.storage import load, read_metadata, restore_problem, save
from convexdml.storage._archive import FORMAT
from tests.storage.models import ESTIMATORS, outputs

FILES = sorted(Path(__file__).parent.glob("format_*/*.cdml"))


def test_every_estimator_has_a_file_of_the_current_format():
    assert {path.stem for path in FILES if path.parent.name == f"format_{FORMAT}"} >= set(
        ESTIMATORS
    )


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_an_old_file_answers_verifies_and_saves(path, tmp_path):
    save(load(path), tmp_path / "again")
    assert read_metadata(tmp_path / "again") == {"name": path.stem}
    model = load(tmp_path / "again")
    with np.load(path.with_suffix(".npz")) as arrays:
        expected = dict(arrays)
    X = expected.pop("X")
    found = outputs(model, X)
    for key, value in expected.items():
        assert_allclose(found[key], value, rtol=1e-10, atol=1e-12)
    if model.result_.status != "closed_form":
        report = verify(restore_problem(model, X), model.result_, tol=1e-2, reference=False)
        assert report.passed, str(report)
