"""The CUDA kernels equal the array code, on a card and compiled for the host."""

import math
import mmap
import operator
import sys

import numpy as np
import pytest
import scipy.special

from convexdml._base import cuda as _cuda
from convexdml._base import linalg
from convexdml._base.backend import Backend, to_host
from convexdml._base.entrywise import add_scaled, towards
from convexdml._base.linalg import clip, read_eigh, read_inners
from convexdml._base.scalar import wright_omega
from convexdml._base.sparse import BinSums
from convexdml._kernels import PairGraph, pair_graph
from convexdml._kernels.cuda_graph import CudaPairGraph
from convexdml.losses import Absolute, Hinge, Linear

PLAIN = Backend(has_kernels=False)
# Either side of each change in the threads of a group, and in the bands of columns.
WIDTHS = [0, 1, 3, 4, 5, 9, 17, 33, 64, 65, 127, 128, 129, 257]
LAYOUTS = {
    "packed": lambda matrix, upload: upload(matrix),
    "column slice": lambda matrix, upload: upload(
        np.pad(matrix, [(0, 0), (3, 2)], constant_values=np.nan)
    )[:, 3:-2],
    "column-major": lambda matrix, upload: upload(matrix.T.copy()).T,
    "reversed rows": lambda matrix, upload: upload(matrix[::-1].copy())[::-1, :],
}

precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def random_pairs(rng, n_rows):
    """Yield no pairs, one self pair, a star, and pairs with repeats that leave a row out."""
    yield np.zeros((0, 2), dtype=np.int64)
    yield np.full((1, 2), rng.integers(n_rows))
    yield np.c_[np.zeros(70, dtype=np.int64), rng.integers(n_rows, size=70)]
    pairs = rng.integers(n_rows - 1, size=(rng.integers(5, 40), 2))
    yield rng.permutation(np.r_[pairs, pairs[:3], pairs[:3, ::-1], pairs[:2, [0, 0]]])


def with_gaps(vector, upload):
    return upload(np.repeat(vector, 2))[::2] if len(vector) else upload(vector)


def assert_close(found, expected):
    found = to_host(found)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    rounding = 32 * np.finfo(expected.dtype).eps * np.abs(expected).max(initial=1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=rounding)


@precisions
@pytest.mark.parametrize("width", WIDTHS)
def test_each_operation_equals_the_array_code(cuda, dtype, width):
    rng = np.random.default_rng(width)
    n_rows = int(rng.integers(2, 20))
    for pairs in random_pairs(rng, n_rows):
        graph = pair_graph(Backend(cuda.xp, cuda.where), pairs, n_rows)
        assert isinstance(graph, CudaPairGraph)
        plain = PairGraph(PLAIN, pairs, n_rows)
        E = rng.normal(size=(n_rows, width)).astype(dtype)
        w = (rng.normal(size=len(pairs)) * (rng.random(len(pairs)) < 0.7)).astype(dtype)
        for weights in (cuda.upload(w), with_gaps(w, cuda.upload)):
            assert_close(graph.degrees(weights), plain.degrees(w))
        for lay_out in LAYOUTS.values():
            embedding = lay_out(E, cuda.upload)
            assert_close(graph.distances(embedding), plain.distances(E))
            assert_close(graph.products(embedding), plain.products(E))
            assert_close(graph.laplacian(weights, embedding), plain.laplacian(w, E))
            assert_close(graph.adjacency(weights, embedding), plain.adjacency(w, E))


@precisions
@pytest.mark.parametrize("size", [0, 1, 7, 30, 100, 1000])
def test_bin_sums_equal_the_array_code(cuda, dtype, size):
    rng = np.random.default_rng(size)
    bins, values = rng.integers(1, 8, size=size), rng.normal(size=size).astype(dtype)
    sums = BinSums(Backend(cuda.xp, cuda.where), bins, 9)
    assert_close(sums(with_gaps(values, cuda.upload)), BinSums(PLAIN, bins, 9)(values))


@precisions
def test_wright_omega_equals_scipy(cuda, dtype):
    z = np.r_[np.linspace(-80, 5, 200), np.logspace(0, 12, 57)].astype(dtype)
    found = to_host(wright_omega(with_gaps(z, cuda.upload)))
    assert found.dtype == dtype
    expected = scipy.special.wrightomega(z.astype(float))
    np.testing.assert_allclose(found, expected, rtol=64 * np.finfo(dtype).eps)


ENTRYWISE = {
    "clip": lambda a, b: [clip(a, -math.inf, 0.5), clip(b, -1, 1)],
    "add_scaled": lambda a, b: [add_scaled(a, -3, b)],
    "towards": lambda a, b: [towards(a, b, 1.9)],
    "piecewise_envelope": lambda a, b: [
        part for loss in (Hinge(), Absolute(), Linear()) for part in loss.moreau_envelope(a, b, 0.7)
    ],
}


@precisions
@pytest.mark.parametrize("name", ENTRYWISE)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_entrywise_kernel_equals_the_array_code(cuda, name, layout, dtype):
    for shape in [(2, 3, 0), (2, 19, 7)]:
        arrays = np.random.default_rng(0).normal(size=shape).astype(dtype)
        found = ENTRYWISE[name](*(LAYOUTS[layout](array, cuda.upload) for array in arrays))
        for part, expected in zip(found, ENTRYWISE[name](*arrays), strict=True):
            assert_close(part, expected)
    assert name in getattr(cuda, "launches", [name])


@pytest.mark.parametrize("name", ENTRYWISE)
def test_an_entrywise_kernel_keeps_a_nan(cuda, name):
    nan = cuda.upload(np.full(1, np.nan))
    assert all(np.isnan(to_host(part)) for part in ENTRYWISE[name](nan, nan))


@pytest.mark.parametrize("move", [np.ones(3), np.ones((2, 3), np.float32)], ids=["shape", "dtype"])
def test_arrays_that_differ_reach_no_kernel(cuda, move):
    base = np.arange(6.0).reshape(2, 3)
    assert_close(add_scaled(cuda.upload(base), 2.0, cuda.upload(move)), base + 2)
    (found,) = read_inners([(cuda.upload(base), cuda.upload(base.astype(np.float32)))])
    assert found == 55


@precisions
@pytest.mark.parametrize("layout", LAYOUTS)
def test_inner_products_equal_the_array_code(cuda, monkeypatch, layout, dtype):
    monkeypatch.setattr(linalg, "_MOST_WARPS", 5)
    rng, shapes = np.random.default_rng(0), [(3, 0), (1, 1), (3, 11), (50, 41)]
    pairs = [rng.integers(-9, 9, size=(2, *shape)).astype(dtype) for shape in shapes]
    found = read_inners([(LAYOUTS[layout](a, cuda.upload), cuda.upload(b)) for a, b in pairs])
    np.testing.assert_array_equal(found, [np.sum(a * b) for a, b in pairs])


@pytest.mark.parametrize(
    ("dtype", "size"), [("f4", 1e-25), ("f4", 1), ("f4", 1e25), ("f8", 1e-200), ("f8", 1e200)]
)
def test_a_spectrum_is_checked_at_any_scale(cuda, monkeypatch, dtype, size):
    matrix, true_eigh = (size * (np.eye(4) + 1)).astype(dtype), cuda.xp.linalg.eigh
    values, _ = read_eigh(cuda.upload(matrix))
    np.testing.assert_allclose(values, size * np.array([1, 1, 1, 5]), rtol=1e-5)
    assert not read_eigh(cuda.upload(0 * matrix)).values.any()
    for shares in [(0.99, 1), (1, 0.99)]:
        wrong = tuple(map(operator.mul, shares, true_eigh(cuda.upload(matrix))))
        monkeypatch.setattr(cuda.xp.linalg, "eigh", lambda _, wrong=wrong: wrong)
        with pytest.raises(np.linalg.LinAlgError, match="wrong result"):
            read_eigh(cuda.upload(matrix))


def test_narrow_types_are_promoted(cuda):
    pairs = np.array([[0, 1], [2, 1]], dtype=np.int32)
    w, E = np.array([0.5, 3.0]), np.arange(6.0).reshape(3, 2)
    graph = pair_graph(Backend(cuda.xp, cuda.where), pairs, 3)
    expected = PairGraph(PLAIN, pairs, 3).laplacian(w, E)
    for parts in ((w.astype(np.float32), E), (w, E.astype(np.float32))):
        assert_close(graph.laplacian(*map(cuda.upload, parts)), expected)


def test_arrays_that_are_too_short_reach_no_kernel(cuda):
    graph = pair_graph(Backend(cuda.xp, cuda.where), np.array([[0, 1], [2, 1]]), 3)
    with pytest.raises(ValueError, match="of 3 rows, not of 2"):
        graph.distances(cuda.upload(np.eye(2)))
    with pytest.raises(ValueError, match="2 pairs cannot have weights"):
        graph.laplacian(cuda.upload(np.ones(1)), cuda.upload(np.eye(3)))
    with pytest.raises(ValueError, match="2 pairs cannot have weights"):
        graph.degrees(cuda.upload(np.ones(1)))


def test_a_pair_of_no_weight_is_not_read_and_a_nan_weight_is(cuda):
    graph = pair_graph(Backend(cuda.xp, cuda.where), np.array([[0, 1], [1, 2], [3, 4]]), 5)
    weights, E = np.array([2, 0, np.nan]), np.array([[1], [4], [np.nan], [0], [0]])
    product = to_host(graph.laplacian(cuda.upload(weights), cuda.upload(E)))
    np.testing.assert_array_equal(product[:, 0], [-6, 6, 0, np.nan, np.nan])


def test_a_product_is_the_same_on_every_run(cuda):
    rng = np.random.default_rng(0)
    pairs, backend = rng.integers(50, size=(3000, 2)), Backend(cuda.xp, cuda.where)
    parts = [cuda.upload(rng.normal(size=size).astype(np.float32)) for size in (3000, (50, 40))]
    runs = {to_host(pair_graph(backend, pairs, 50).laplacian(*parts)).tobytes() for _ in range(3)}
    assert len(runs) == 1


def test_without_kernels_a_device_runs_the_array_code(simulated_cuda):
    backend = Backend(simulated_cuda.xp, simulated_cuda.where, has_kernels=False)
    pairs, w, E = np.array([[0, 1], [1, 0], [2, 2]]), np.array([1.0, 2, 3]), np.eye(3)
    product = pair_graph(backend, pairs, 3).laplacian(*map(simulated_cuda.upload, (w, E)))
    assert_close(product, PairGraph(PLAIN, pairs, 3).laplacian(w, E))
    assert simulated_cuda.launches == []


def test_a_slice_of_columns_is_not_copied():
    matrix = np.zeros((4, 10), dtype=np.float32)
    rows, stride = _cuda.row_major(matrix[:, 3:7])
    assert np.shares_memory(rows, matrix)
    assert stride == 10


@pytest.mark.skipif(sys.platform != "linux", reason="it needs memory that is mapped but not held")
def test_rows_may_lie_beyond_32_bit_offsets(simulated_cuda, tmp_path):
    stride = 2**30 + 1
    with (tmp_path / "holes").open("w+b") as file:
        file.truncate(4 * 3 * stride)
        memory = mmap.mmap(file.fileno(), 0)
    (tmp_path / "holes").unlink()
    rows = np.ndarray((3, 2), np.float32, memory, strides=(4 * stride, 4))
    rows[:] = [[1, 2], [0, 0], [4, 6]]
    embedding = simulated_cuda.upload(rows)
    assert _cuda.row_major(embedding)[1] == stride
    graph = pair_graph(Backend.of(embedding), np.array([[0, 2]]), 3)
    assert to_host(graph.distances(embedding)) == [25]
    product = graph.laplacian(simulated_cuda.upload(np.ones(1, np.float32)), embedding)
    np.testing.assert_array_equal(to_host(product), [[-3, -4], [0, 0], [3, 4]])
