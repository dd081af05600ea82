"""device="cuda" on `solve` and the estimators."""

import pickle
import sys

import numpy as np
import pytest
import scipy.sparse

import convexdml
from convexdml import objectives, regularizers, solve
from convexdml._base.backend import Backend
from convexdml._program.in_memory import InMemoryProgram
from convexdml.sampling import sample_pairs
from tests.gpu.family import FAMILY, X, Y
from tests.problems import all_pairs, blobs

WIDE, WIDE_Y = blobs(12, 40)


@pytest.fixture
def programs(monkeypatch):
    """Whether each gradient matrix was formed on a CUDA device."""
    on_device, adjoint = [], InMemoryProgram.adjoint

    def spy(program, slopes):
        on_device.append(program.backend.is_cuda)
        return adjoint(program, slopes)

    monkeypatch.setattr(InMemoryProgram, "adjoint", spy)
    return on_device


@pytest.mark.parametrize("name", ["mdml-CVND", "mdml-L21", "lrsml", "lmnn", "composed"])
def test_solves_on_the_device(cuda, programs, name):
    result = solve(FAMILY[name](X), device="cuda")
    assert set(programs) == {True}
    assert result.status == "optimal"
    assert convexdml.verify(FAMILY[name](X), result, reference=False).passed


@pytest.mark.parametrize(("rows", "y"), [(X, Y), (WIDE, WIDE_Y)], ids=["tall", "wide"])
def test_sparse_rows(cuda, programs, rows, y):
    sparse = scipy.sparse.csr_array(np.maximum(rows, 0))
    problem = objectives.mdml(sparse, *all_pairs(y), regularizer=regularizers.CVND(0.01))
    result = solve(problem, device="cuda:0", tol=1e-9)
    assert set(programs) == {True}
    assert result.objective == pytest.approx(solve(problem, tol=1e-9).objective, rel=1e-8)


def test_cupy_sparse_matrices_are_accepted_as_they_are(gpu, programs):
    sparse = scipy.sparse.csr_matrix(np.maximum(WIDE, 0))
    on_gpu = pytest.importorskip("cupyx.scipy.sparse").csr_matrix(sparse)
    result = solve(objectives.lrsml(on_gpu, WIDE_Y, alpha=0.1), tol=1e-9)
    assert set(programs) == {True}
    expected = solve(objectives.lrsml(sparse, WIDE_Y, alpha=0.1), tol=1e-9)
    assert result.objective == pytest.approx(expected.objective, rel=1e-8)


@pytest.mark.parametrize("name", ["MDML", "LRSML", "LMNN", "ITML", "MLR", "NCA", "MetricLearnerCV"])
@pytest.mark.parametrize("given", ["option", "array"])
def test_estimators_fit_on_the_device_and_hold_numpy(cuda, programs, name, given):
    rows, y = blobs(24, 3)
    rows[:, 0] *= 30
    model = getattr(convexdml, name)(random_state=0, device="cuda" if given == "option" else "cpu")
    model.fit(rows if given == "option" else cuda.upload(rows), y)
    assert set(programs) == {True}
    stored = pickle.dumps(model)
    assert b"cupy" not in stored
    assert b"array_api" not in stored
    np.testing.assert_array_equal(pickle.loads(stored).transform(rows), model.transform(rows))


@pytest.mark.parametrize("scoring", ["knn", "r2"])
def test_a_kernel_metric_is_solved_on_the_device(cuda, programs, scoring):
    rows = np.random.default_rng(0).normal(size=(40, 2))
    radii = np.linalg.norm(rows, axis=1)
    y = radii if scoring == "r2" else radii > np.median(radii)
    options = {"scoring": scoring, "kernel": "rbf", "cv": 2, "random_state": 0}
    model = convexdml.MetricLearnerCV(device="cuda", **options).fit(rows, y)
    assert set(programs) == {True}
    assert convexdml.verify(model.problem_, model.result_, reference=False).passed
    assert isinstance(model.transform(rows), np.ndarray)


def test_the_metric_function_takes_vectors_from_a_device(cuda):
    distance = convexdml.MDML(random_state=0).fit(X, Y).get_metric()
    expected = distance(X[0], X[1])
    assert distance(cuda.upload(X[0]), cuda.upload(X[1])) == expected > 0
    assert distance(X[0], cuda.upload(X[1:2])) == expected


@pytest.mark.parametrize("y", [Y, np.eye(3, dtype=int)[Y]], ids=["labels", "indicator"])
def test_pairs_are_sampled_from_labels_on_a_device(cuda, y):
    found = sample_pairs(cuda.upload(y), 20, 20, random_state=0)
    np.testing.assert_array_equal(found, sample_pairs(y, 20, 20, random_state=0))


def test_cupy_sparse_input_to_the_metric_function_and_the_sampler(gpu):
    on_gpu = pytest.importorskip("cupyx.scipy.sparse").csr_matrix
    distance = convexdml.MDML(random_state=0).fit(X, Y).get_metric()
    assert distance(on_gpu(scipy.sparse.csr_matrix(X[:1])), X[1]) == distance(X[0], X[1])
    y = scipy.sparse.csr_matrix(np.eye(3)[Y])
    found = sample_pairs(on_gpu(y), 20, 20, random_state=0)
    np.testing.assert_array_equal(found, sample_pairs(y, 20, 20, random_state=0))


@pytest.mark.parametrize("name", ["mdml-CVND", "lmnn"])
def test_the_rows_are_uploaded_once(simulated_cuda, monkeypatch, name):
    problem, uploads, asarray = FAMILY[name](X), [], simulated_cuda.xp.asarray

    def spy(data, **options):
        uploads.append(isinstance(data, np.ndarray) and np.array_equal(data, X))
        return asarray(data, **options)

    monkeypatch.setattr(simulated_cuda.xp, "asarray", spy)
    assert solve(problem, device="cuda").status == "optimal"
    assert sum(uploads) == 1


def test_blocks_shrink_with_the_free_memory(simulated_cuda):
    backend = Backend.choose("cuda", X)
    roomy = backend.memory_block
    simulated_cuda.free_bytes = 2**14
    assert 8 * backend.memory_block < simulated_cuda.free_bytes < roomy
    problem = FAMILY["mdml-CSFN"](X)
    result = solve(problem, device="cuda", tol=1e-9)
    assert result.objective == pytest.approx(solve(problem, tol=1e-9).objective, rel=1e-8)


def test_too_little_device_memory_is_said_beforehand(simulated_cuda, programs):
    simulated_cuda.free_bytes = 10**7
    problem = objectives.mdml(np.eye(1000), [[0, 1]], [[0, 2]], regularizer=regularizers.CVND(1))
    with pytest.raises(MemoryError, match=r"needs about 0\.\d+ GB of GPU memory, but 0\.01 GB"):
        solve(problem, device="cuda")
    assert programs == []


def test_the_reference_does_not_pretend_to_use_the_device(cuda):
    with pytest.raises(ValueError, match="CPU only"):
        solve(FAMILY["lrsml"](X), "cvxpy", device="cuda")


def test_no_cupy_names_the_extras(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"'cuda12' or 'cuda13'"):
        solve(FAMILY["lrsml"](X), device="cuda")
    with pytest.raises(ImportError, match=r"'cuda12' or 'cuda13'"):
        convexdml.MDML(device="cuda").fit(X, Y)


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "CUDA", 0, None])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(ValueError, match="device must be"):
        solve(FAMILY["lrsml"](X), device=name)
