import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from convexdml import MDML, objectives, regularizers, solve, storage
from convexdml.solvers._driver import checkpoint as _checkpoint
from tests.estimators.catalogue import make
from tests.gpu import family
from tests.problems import MDML_OPTIMA, all_pairs, blobs, wine_mdml, wine_rows

DIES = """
import os, signal, sys
from convexdml import solve
from convexdml.solvers._driver import checkpoint as _checkpoint
from tests.problems import wine_mdml

_checkpoint._REST = -1
kill = lambda record: record.gap < 1e-2 and os.kill(os.getpid(), signal.SIGKILL)
solve(wine_mdml("CVND"), tol=1e-8, checkpoint=sys.argv[1], callback=kill)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_process_resumes_to_the_same_optimum(path):
    process = subprocess.run([sys.executable, "-c", DIES, path], cwd=Path(__file__).parents[2])
    assert process.returncode == -9
    result = solve(wine_mdml("CVND"), tol=1e-8, checkpoint=path)
    assert 1e-8 < result.history[0].gap < 1e-2
    assert result.status == "optimal"
    assert result.objective == pytest.approx(MDML_OPTIMA["CVND"], rel=1e-6)


@pytest.mark.parametrize("name", ["mdml-L1", "prior", "lrsml", "lmnn", "mmc", "composed"])
def test_a_finished_run_needs_no_further_step(path, name):
    first = solve(family.FAMILY[name](family.X), checkpoint=path)
    again = solve(family.FAMILY[name](family.X), checkpoint=path)
    assert first.n_iter > 0
    assert (again.status, again.n_iter) == ("optimal", 0)
    assert again.objective == pytest.approx(first.objective)
    assert os.listdir(path.parent) == [path.name]
    with np.load(path, allow_pickle=False) as arrays:
        assert all(arrays[member].dtype.kind in "ifU" for member in arrays)


def test_sparse_rows_resume(path):
    X, y = blobs(12, 40)
    rows = scipy.sparse.csr_array(np.where(X > 0, X, 0))
    problem = objectives.mdml(rows, *all_pairs(y), regularizer=regularizers.CVND(0.01))
    assert solve(problem, max_iter=3, checkpoint=path).status == "max_iter"
    result = solve(problem, checkpoint=path)
    assert result.history[0].objective < solve(problem).history[0].objective
    assert result.status == "optimal"


def test_a_memory_map_resumes_what_its_array_began(path, tiny_blocks, mapped):
    declare = family.FAMILY["mlr"]
    solve(declare(family.X), tol=1e-2, checkpoint=path)
    result = solve(declare(mapped(family.X)), tol=1e-6, checkpoint=path)
    assert result.history[0].gap <= 1.01e-2
    assert result.status == "optimal"


@pytest.mark.parametrize("name", ["MDML", "LMNN", "LRSML"])
def test_rounding_in_the_scales_makes_no_other_problem(path, tiny_blocks, mapped, name):
    X, y = blobs(90, 4)
    model = make(name, scale="features", checkpoint=path).fit(X + 5, y)
    for rows in (mapped(X + 5), np.asfortranarray(X + 5), np.nextafter(X + 5, 0)):
        assert model.fit(rows, y).n_iter_ == 0


def other_problems():
    X, y = wine_rows()
    similar, dissimilar = all_pairs(y)
    moved = X.copy()
    moved[-1, -1] += 1e-7
    base = {"X": X, "similar": similar, "dissimilar": dissimilar}
    changes = [
        {"X": moved},
        {"X": X[::-1]},
        {"X": X[:, ::-1]},
        {"dissimilar": dissimilar[::-1]},
        {"margin": 2.0},
        {"prior": 2 * np.eye(6)},
        {"regularizer": regularizers.CVND(0.02)},
        {"regularizer": regularizers.CSFN(0.01)},
    ]
    return [objectives.mdml(**base | {"regularizer": regularizers.CVND(0.01)} | c) for c in changes]


@pytest.mark.parametrize("other", other_problems())
def test_a_checkpoint_of_another_problem_is_refused_and_kept(path, other):
    solve(wine_mdml("CVND"), max_iter=2, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="checkpoint of another problem"):
        solve(other, checkpoint=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["lrsml", "lmnn"])
def test_other_labels_are_another_problem(path, name):
    solve(family.FAMILY[name](family.X), max_iter=2, checkpoint=path)
    with pytest.raises(ValueError, match="another problem"):
        solve(family.FAMILY[name](family.X, y=np.roll(family.Y, 1)), checkpoint=path)


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda _: b"notes", lambda _: pickle.dumps({}), lambda whole: whole[:-30]],
)
def test_any_other_file_is_refused_and_kept(path, damage):
    solve(wine_mdml("CVND"), max_iter=2, checkpoint=path)
    path.write_bytes(content := damage(path.read_bytes()))
    with pytest.raises(ValueError, match="is no checkpoint, or is damaged"):
        solve(wine_mdml("CVND"), checkpoint=path)
    assert path.read_bytes() == content


def test_a_bad_byte_anywhere_is_refused_or_harmless(path):
    problem = objectives.mdml(np.eye(2), [[0, 0]], [[0, 1]], regularizer=regularizers.L1(0.1))
    solve(problem, max_iter=2, checkpoint=path)
    whole, checkpoint = path.read_bytes(), _checkpoint.Checkpoint(path, problem)
    expected, n_refused = _checkpoint._to_arrays(*checkpoint.read()), 0
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x84]) + whole[place + 1 :])
        try:
            np.testing.assert_equal(_checkpoint._to_arrays(*checkpoint.read()), expected)
        except ValueError:
            n_refused += 1
    assert n_refused > len(whole) / 2


def test_a_later_format_is_named(path):
    np.savez(path, convexdml_checkpoint=_checkpoint.FORMAT + 1)
    with pytest.raises(ValueError, match="later version"):
        solve(wine_mdml("CVND"), checkpoint=path)


def test_a_bad_path_fails_before_any_work(tmp_path):
    for bad, error in [(tmp_path / "no" / "run", OSError), (tmp_path, ValueError), (3, ValueError)]:
        with pytest.raises(error, match=r"no.run|checkpoint must"):
            solve(wine_mdml("CVND"), checkpoint=bad, callback=pytest.fail)


def test_a_failed_write_costs_neither_the_run_nor_the_earlier_file(path, monkeypatch):
    solve(wine_mdml("CVND"), max_iter=2, checkpoint=path)
    before = path.read_bytes()

    def fill_the_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with pytest.warns(RuntimeWarning, match="No space left"):
        assert solve(wine_mdml("CVND"), checkpoint=path).status == "optimal"
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_a_checkpoint_claims_nothing(path):
    problem = wine_mdml("CVND")
    poor = solve(problem, max_iter=1)
    inflated = replace(poor.dual, multipliers=tuple(9 * part for part in poor.dual.multipliers))
    _checkpoint.Checkpoint(path, problem).write(poor.metric, inflated)
    result = solve(problem, tol=1e-6, checkpoint=path)
    assert result.history[0].lower_bound <= MDML_OPTIMA["CVND"]
    assert result.objective == pytest.approx(MDML_OPTIMA["CVND"], rel=2e-6)


@pytest.mark.parametrize("name", ["MDML", "LMNN", "LRSML"])
def test_an_estimator_resumes_with_its_seed(path, tmp_path, name):
    X, y = blobs(60, 4)
    assert make(name, checkpoint=path).fit(X, y).n_iter_ > 0
    model = make(name, checkpoint=path).fit(X, y)
    assert model.n_iter_ == 0
    model.save(tmp_path / "model")
    assert storage.load(tmp_path / "model").checkpoint is None
    with pytest.raises(ValueError, match="random_state"):
        make(name, checkpoint=path).fit(X[1:], y[1:])


def test_an_estimator_with_no_seed_goes_on_from_its_checkpoint(tmp_path):

    fits = [MDML(n_pairs=50, checkpoint=tmp_path / "run").fit(*blobs(60, 4)) for _ in range(2)]
    assert [fit.n_iter_ > 0 for fit in fits] == [True, False]
