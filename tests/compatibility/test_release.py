"""The pickles and checkpoints of a release still open. See `make_fixtures.py`."""

import gzip
import inspect
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from convexdml import solve, storage, verify
from convexdml._migrations.paths import PRIVATE_CLASSES
from tests.compatibility import saved
from tests.storage.models import X, outputs, y

FOLDER = Path(__file__).with_name("release_0.1.0")
PROBLEMS = sorted(path.stem for path in FOLDER.glob("*.checkpoint"))


def unpickle(name):
    return pickle.loads(gzip.decompress((FOLDER / f"{name}.pickle.gz").read_bytes()))


@pytest.fixture(scope="module")
def expected():
    with np.load(FOLDER / "expected.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("kind", ["estimators", "reloaded"])
def test_a_pickled_estimator_answers_as_it_did(kind, expected, tmp_path):
    for name, model in unpickle(kind).items():
        model.save(tmp_path / "again")
        for candidate in (model, storage.load(tmp_path / "again")):
            for key, value in outputs(candidate).items():
                assert_allclose(value, expected[f"{name}.{key}"], rtol=1e-10, atol=1e-12)


def test_a_pickled_model_from_a_file_still_verifies():
    model = unpickle("reloaded")["lmnn_all_impostors"]
    assert verify(storage.restore_problem(model, X), model.result_, tol=1e-2).passed


def test_a_pickled_distance_function_answers_as_it_did(expected):
    for name, distance in unpickle("metrics").items():
        assert distance(X[0], X[1]) == pytest.approx(expected[f"{name}.metric"], rel=1e-10)


def test_a_pickled_estimator_can_be_fitted():
    for estimator in unpickle("unfitted"):
        assert estimator.set_params(tol=1e-2).fit(saved.ROWS, y).result_.status == "optimal"


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_pickled_result_solves_its_pickled_problem(name):
    problem, result = unpickle("problems")[name], unpickle("results")[name]
    assert problem.value(result.metric) == pytest.approx(result.objective, rel=1e-10)
    assert problem.dual_value(result.dual) == pytest.approx(result.lower_bound, rel=1e-7)
    assert verify(problem, result, tol=saved.TOL, reference=False).passed
    assert solve(problem).objective == pytest.approx(result.objective, rel=2e-4)


def test_the_other_pickled_objects_work():
    problems = unpickle("problems")
    assert verify(problems["lrsml"], unpickle("admm"), tol=1e-2, reference=False).passed
    assert unpickle("report").passed
    assert solve(unpickle("mapped")).status == "optimal"
    for solver in unpickle("solvers"):
        assert solve(problems["mdml"], solver, tol=0.05, random_state=0).solver == solver.name
    assert unpickle("public").items() <= saved.public_objects().items()


@pytest.mark.parametrize("declared", ["today", "pickled"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_a_checkpoint_is_taken_up_where_it_ended(name, declared, tmp_path):
    problem = (saved.problems() if declared == "today" else unpickle("problems"))[name]
    path = shutil.copy(FOLDER / f"{name}.checkpoint", tmp_path)
    result = solve(problem, tol=2 * saved.TOL, checkpoint=path)
    assert (result.status, result.n_iter) == ("optimal", 0)
    assert result.objective == pytest.approx(unpickle("results")[name].objective, rel=1e-9)


@pytest.mark.parametrize("name", ["metrics", "solvers"])
def test_a_pickle_loads_before_the_package_is_imported(name):
    code = "import gzip, pickle, sys; pickle.load(gzip.open(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", code, FOLDER / f"{name}.pickle.gz"], check=True)


@pytest.mark.parametrize("name", PRIVATE_CLASSES)
def test_each_private_class_of_the_second_release_is_found(name):
    assert isinstance(pickle.loads(f"cconvexdml._pickles\n{name}\n.".encode()), type)


def test_every_public_object_shows_its_source():
    for item in saved.public_objects().values():
        assert item.__name__ in inspect.getsource(item)


def test_no_module_is_made_up_at_import():
    code = (
        "import sys, convexdml; [m.__file__ for n, m in sys.modules.items() if 'convexdml.' in n]"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
