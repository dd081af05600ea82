"""The compiled CPU kernels equal the array code, and behave in any process."""

import multiprocessing
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from convexdml import objectives, regularizers, solve, verify
from convexdml._base import threads as _threads
from convexdml._base.backend import Backend
from convexdml._base.stored import StoredRows
from convexdml._kernels import PairGraph, compiled_graph, gather_vectors, pair_graph, pair_loops
from convexdml._kernels import sandwich as strips
from convexdml.sampling import sample_pairs
from tests.problems import blobs

ALWAYS = Backend(least_compiled=0)
LOOPS = ("compare_rows", "sum_neighbors", "subtract_rows")
SEEDS, PRECISIONS = st.integers(0, 2**32 - 1), st.sampled_from(["float32", "float64"])


def assert_close(actual, expected, size):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=200 * np.finfo(actual.dtype).eps * size
    )


def large_problem():
    X, y = blobs(2000, 24)
    pairs = sample_pairs(y, 1000, 110_000, random_state=0)
    return objectives.mdml(X, *pairs, regularizer=regularizers.CSFN(0.01))


def forbid_loops(monkeypatch):
    for name in LOOPS:
        monkeypatch.setattr(pair_loops, name, lambda *_, name=name: pytest.fail(f"{name} ran"))


def run_python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@settings(max_examples=150, deadline=None)
@given(
    seed=SEEDS,
    n_rows=st.integers(1, 40),
    n_pairs=st.integers(0, 90),
    width=st.sampled_from([0, 1, 2, 3, 7, 16, 17, 33, 67]),
    dtype=PRECISIONS,
    layout=st.sampled_from(["C", "F", "strided"]),
)
def test_each_kernel_equals_the_array_code(seed, n_rows, n_pairs, width, dtype, layout):
    rng = np.random.default_rng(seed)
    pairs = rng.integers(n_rows, size=(n_pairs, 2))
    pairs[1::7], pairs[2::5, 1] = pairs[:1], pairs[2::5, 0]
    rows = rng.normal(size=(n_rows, width + 2)).astype(dtype)[:, 1:-1]
    rows = rows if layout == "strided" else np.array(rows, order=layout)
    weights = (rng.normal(size=n_pairs) * (rng.random(n_pairs) < 0.6)).astype(dtype)
    fast, plain = pair_graph(ALWAYS, pairs, n_rows), PairGraph(Backend(), pairs, n_rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiled_graph, "_NUMBERS_A_TASK", 300)
        for name in ("distances", "products"):
            assert_close(getattr(fast, name)(rows), getattr(plain, name)(rows), width)
        for name in ("laplacian", "adjacency"):
            answers = (getattr(graph, name)(weights, rows) for graph in (fast, plain))
            assert_close(*answers, n_pairs)


@settings(max_examples=25, deadline=None)
@given(seed=SEEDS, n_pairs=st.integers(0, 300), width=st.integers(1, 7), dtype=PRECISIONS)
def test_the_form_by_row_blocks_equals_the_sum_over_pairs(seed, n_pairs, width, dtype):
    rng = np.random.default_rng(seed)
    X, pairs = rng.normal(size=(131, width)).astype(dtype), rng.integers(131, size=(n_pairs, 2))
    weights, differences = rng.random(n_pairs).astype(dtype), X[pairs[:, 0]] - X[pairs[:, 1]]
    graph = pair_graph(ALWAYS, pairs, 131)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiled_graph, "_ROWS_A_FORM", 9)
        patch.setattr(strips, "STRIP", 3)
        assert graph._is_worth_row_blocks(X)
        form = graph.laplacian_form(weights, X)
    assert_close(form, (differences.T * weights) @ differences, n_pairs)


@settings(max_examples=60, deadline=None)
@given(
    seed=SEEDS,
    n_pairs=st.integers(0, 30),
    width=st.sampled_from([1, 3, 17]),
    stored=st.sampled_from(["float32", "float64", "int16", ">f8"]),
    dtype=PRECISIONS,
    options=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_gathered_differences_equal_the_array_code(seed, n_pairs, width, stored, dtype, options):
    rng, (is_scaled, is_subset, has_one_origin) = np.random.default_rng(seed), options
    source = (1000 + 10 * rng.normal(size=(20, width))).astype(stored)
    scales = rng.random(width) if is_scaled else None
    rows = StoredRows(source, scales, rng.permutation(20)[:12] if is_subset else None)
    first, second = rng.integers(12, size=n_pairs), rng.integers(12, size=n_pairs)
    second = np.array([5]) if has_one_origin else second
    assert_close(gather_vectors(rows, first, second, dtype), rows.vectors(first, second, dtype), 1)


def test_an_overflow_is_not_hidden():
    rows = np.array([[np.inf, 0.0], [np.nan, 1.0], [0.0, 0.0]])
    distances = pair_graph(ALWAYS, np.array([[0, 2], [1, 2]]), 3).distances(rows)
    np.testing.assert_equal(distances, [np.inf, np.nan])


def test_shapes_that_would_read_out_of_bounds_are_refused():
    graph = pair_graph(ALWAYS, np.array([[0, 4]]), 5)
    with pytest.raises(ValueError, match="5 rows, not of 3"):
        graph.distances(np.zeros((3, 2)))
    with pytest.raises(ValueError, match="cannot have weights"):
        graph.laplacian(np.zeros(0), np.zeros((5, 2)))


def test_a_large_fit_is_compiled_and_its_verification_is_not(monkeypatch):
    problem = large_problem()
    result = solve(problem)
    assert result.status == "optimal"
    forbid_loops(monkeypatch)
    assert verify(problem, result, reference=False).passed
    with pytest.raises(pytest.fail.Exception, match="ran"):
        solve(problem)


def test_a_memory_map_is_read_by_the_kernel(tmp_path, monkeypatch):
    X, y = blobs(70_000, 64)
    np.save(tmp_path / "rows.npy", X.astype(np.float32))
    pairs = sample_pairs(y, 1000, 70_000, random_state=0)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    problem = objectives.mdml(mapped, *pairs, regularizer=regularizers.CSFN(0.01))
    loaded = replace(problem, X=np.array(mapped))
    assert problem.value(np.eye(64) / 99) == pytest.approx(loaded.value(np.eye(64) / 99), rel=1e-12)
    forbid_loops(monkeypatch)
    with pytest.raises(pytest.fail.Exception, match="subtract_rows ran"):
        problem.value(np.eye(64))


def test_neither_the_import_nor_a_small_fit_loads_numba():
    code = """
        import sys
        from sklearn.datasets import load_wine
        from convexdml import LMNN, LRSML, MDML, MLR
        for estimator in (LMNN, LRSML, MDML, MLR):
            estimator().fit(*load_wine(return_X_y=True))
        print("numba" in sys.modules)
    """
    assert run_python(code) == "False"


def test_the_kernels_run_with_nowhere_to_keep_machine_code():
    code = """
        import numpy as np
        from numba.core import caching

        def refuse(self):
            raise PermissionError("read-only")

        caching._CacheLocator.ensure_cache_path = refuse
        from convexdml._base.backend import Backend
        from convexdml._kernels import pair_graph
        graph = pair_graph(Backend(least_compiled=0), np.array([[0, 1]]), 2)
        print(graph.distances(np.eye(2)))
    """
    assert run_python(code) == "[2.]"


@pytest.mark.parametrize("operation", ["save", "load"])
def test_the_kernels_run_when_the_cache_fails_at_the_first_call(monkeypatch, operation):
    from numba.core.caching import IndexDataCacheFile

    from convexdml._kernels.jit import kernel

    failures = []

    def fail(*_):
        failures.append(operation)
        raise OSError("No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "load", lambda *_: None)
    monkeypatch.setattr(IndexDataCacheFile, operation, fail)
    double = kernel(lambda number: 2 * number)
    assert (double(2), double(0.25)) == (4, 0.5)
    assert failures == [operation]


def test_fits_on_several_threads_agree_and_leave_blas_as_it_was(monkeypatch):
    monkeypatch.setattr(_threads, "_count_threads", lambda: 2)
    problem = large_problem()
    with threadpool_limits(2, "blas"):
        before, alone = threadpool_info(), solve(problem)
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(solve, [problem] * 4))
        assert threadpool_info() == before
    assert {result.status for result in results} == {"optimal"}
    assert [result.objective for result in results] == pytest.approx([alone.objective] * 4, 1e-4)


def objective_of_large_problem():
    return solve(large_problem()).objective


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_fit_after_its_parent(monkeypatch):
    monkeypatch.setattr(_threads, "_count_threads", lambda: 2)
    expected, context = objective_of_large_problem(), multiprocessing.get_context("fork")
    answers = context.Queue()
    child = context.Process(target=lambda: answers.put(objective_of_large_problem()), daemon=True)
    child.start()
    assert answers.get(timeout=120) == pytest.approx(expected, rel=1e-9)
    child.join()
