"""The neighbour search on a device: its kernel, and the array code."""

from contextlib import contextmanager

import numpy as np
import pytest

from convexdml import evaluation, objectives, solve, verify
from convexdml._base import cuda as _cuda
from convexdml._base.backend import Backend
from convexdml._kernels import nearest as _nearest
from convexdml._kernels.gallery import Gallery
from convexdml._supervision.neighbors import NeighborSearch
from convexdml._supervision.relation import Relation
from tests.gpu.family import FAMILY, X, Y
from tests.nearest import KINDS, all_distances, assert_exact_on, assert_nearest


@pytest.fixture(autouse=True)
def _small_tiles(monkeypatch):
    monkeypatch.setattr(_nearest, "_LONGEST_TILE", 130)
    monkeypatch.setattr(Backend, "memory_block", 2**13)


def searcher(device, **options):
    backend = Backend(device.xp, device.where, **options)

    def search(rows, queries, metric, count, own):
        gallery = Gallery(device.upload(rows), metric, backend)
        return _nearest.nearest(gallery, device.upload(queries), count, own=own)

    return search


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_kernel_is_exact(cuda, kind, metric):
    assert_exact_on(searcher(cuda), kind, metric)


@pytest.mark.parametrize("metric", ["euclidean", "inner"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_array_code_is_exact(device, kind, metric):
    assert_exact_on(searcher(device, has_kernels=False), kind, metric)


@pytest.mark.parametrize("has_kernels", [True, False])
@pytest.mark.parametrize("similar", [True, False])
@pytest.mark.parametrize("n_labels", [0, 5, 130])
def test_labels_choose_the_rows(cuda, n_labels, similar, has_kernels):
    rng = np.random.default_rng(n_labels)
    X = np.float32(1e4 + rng.integers(3, size=(200, 4)))
    y = rng.random((200, n_labels)) < 2 / n_labels if n_labels else rng.geometric(0.3, size=200)
    is_similar = y @ y.T if n_labels else y[:, None] == y
    distances, rounding = all_distances(X, X)
    distances[(is_similar != similar) | np.eye(200, dtype=bool)] = np.inf
    backend = Backend(cuda.xp, cuda.where, has_kernels)
    found = NeighborSearch(X, Relation.from_labels(y), backend).nearest(5, similar=similar)
    assert_nearest(found, distances, rounding, X)


def test_no_block_passes_through_the_host(simulated_cuda, monkeypatch):
    X, uploads, upload = np.random.default_rng(0).normal(size=(400, 4)), [], Backend.upload

    def record(backend, data):
        if isinstance(data, np.ndarray):
            uploads.append(data.shape)
        return upload(backend, data)

    monkeypatch.setattr(Backend, "upload", record)
    relation = Relation.from_labels(np.arange(400) % 3)
    NeighborSearch(simulated_cuda.upload(X), relation).nearest(3, similar=False)
    assert simulated_cuda.launches.count("insert_nearest") > 20
    assert simulated_cuda.downloads == [(400, 3), (400, 3)]
    # Two columns of labels, the rows to skip, the two results and the kernel's constants.
    assert len(uploads) == 6


def use_every_entry(rows, declare):
    problem = declare(rows)
    result = solve(problem, tol=0.1, random_state=0)
    assert problem.value(result.metric) == pytest.approx(result.objective)
    assert problem.dual_value(result.dual) == pytest.approx(result.lower_bound)
    assert verify(problem, result, tol=0.1, reference=False).passed


ENTRIES = {
    **{name: FAMILY[name] for name in ("lmnn", "lrsml", "itml", "mmc", "softmax-all")},
    "listed impostors": lambda rows: objectives.lmnn(rows, Y, n_impostors=2),
}


@pytest.mark.parametrize("name", ENTRIES)
def test_no_array_is_made_while_another_device_may_be_current(simulated_cuda, monkeypatch, name):
    rows, sessions = simulated_cuda.upload(X), []
    make = type(rows)._new

    @contextmanager
    def session(where):
        sessions.append(where)
        yield
        sessions.pop()

    def make_in_session(array, /, device):
        assert device != simulated_cuda.where or sessions
        return make(array, device=device)

    monkeypatch.setattr(_cuda, "session", session)
    monkeypatch.setattr(type(rows), "_new", staticmethod(make_in_session))
    use_every_entry(rows, ENTRIES[name])
    assert evaluation.knn_accuracy(rows, Y) == evaluation.knn_accuracy(X, Y)


@pytest.mark.parametrize("name", ENTRIES)
def test_rows_on_a_second_card_work_while_the_first_is_current(gpu, name):
    try:
        _, second = _cuda.open_device(1)
    except ValueError:
        pytest.skip("there is only one GPU")
    with second:
        rows = gpu.upload(X)
    with gpu.where:
        use_every_entry(rows, ENTRIES[name])
