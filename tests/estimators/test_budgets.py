"""Ctrl-C, max_time and memory. The clock and the free memory are made up, so nothing is timed."""

import signal
import threading
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from convexdml import PairClassifier, RetrievalAdapter, TripletClassifier, load, solve, storage
from convexdml._base import deadline, memory, threads
from convexdml._kernels import gallery, nearest
from convexdml._supervision import neighbors
from convexdml.estimators import _classifiers, _labels, _lrsml, _scaling
from convexdml.sampling import sample_pairs
from convexdml.solvers._driver.driver import Driver
from tests.estimators.catalogue import ALL, CONVEX, assert_same_metric, make
from tests.problems import blobs

X, Y = blobs(60, 5, separation=1.0)
TUPLES = ["PairClassifier", "TripletClassifier"]


def job(name, rows=X, y=Y, **options):
    """Return an estimator of any kind, and the arguments of its fit."""
    if name not in TUPLES:
        return make(name, **options), (rows, y)
    pairs = np.vstack(sample_pairs(y, len(y), len(y), random_state=0))
    if name == "PairClassifier":
        model = PairClassifier(estimator=make("MDML", **options), preprocessor=rows)
        return model, (pairs, np.repeat([1, -1], len(y)))
    triplets = np.column_stack([pairs[: len(y)], pairs[len(y) :, 1]])
    return TripletClassifier(preprocessor=rows, **options), (triplets,)


def press_ctrl_c(monkeypatch, when):
    """Raise once, at the first check of the gap that meets the condition."""
    review = Driver._review

    def interrupted(driver, *arguments):
        status = review(driver, *arguments)
        if when(driver, status):
            monkeypatch.setattr(Driver, "_review", review)
            signal.default_int_handler(signal.SIGINT, None)
        return status

    monkeypatch.setattr(Driver, "_review", interrupted)


MOMENTS = {"midway": lambda driver, _: driver.n_iter, "at the end": lambda _, status: status}


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("name", [*CONVEX, *TUPLES, "MetricLearnerCV"])
def test_ctrl_c_ends_every_fit_and_leaves_no_model(name, moment, monkeypatch):
    model, data = job(name)
    press_ctrl_c(monkeypatch, MOMENTS[moment])
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data)
    assert not model.__sklearn_is_fitted__()


def test_ctrl_c_ends_a_grid_search(monkeypatch):
    press_ctrl_c(monkeypatch, MOMENTS["midway"])
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(make("LRSML"), {"alpha_ratio": [0.1, 0.2]}).fit(X, Y)


def test_ctrl_c_keeps_the_checkpoint_and_solve_still_returns(monkeypatch, tmp_path):
    cold, model = make("MDML").fit(X, Y), make("MDML", checkpoint=tmp_path / "run")
    press_ctrl_c(monkeypatch, MOMENTS["midway"])
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y)
    assert model.fit(X, Y).result_.history[0].objective < cold.result_.history[0].objective
    press_ctrl_c(monkeypatch, MOMENTS["midway"])
    assert solve(cold.problem_).status == "interrupted"


def test_threads_drop_the_rest_of_their_work_after_ctrl_c(monkeypatch):
    monkeypatch.setattr(threads, "_count_threads", lambda: 2)
    monkeypatch.setattr(Future, "result", lambda *_: signal.default_int_handler(0, None))
    done, never = [], threading.Event()

    def work(part):
        never.wait(0.01)
        done.append(part)

    with pytest.raises(KeyboardInterrupt):
        threads.run_blocks(work, range(1000), 2**30)
    assert len(done) < 1000


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(deadline, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


def slow_down(monkeypatch, clock, owner, name, seconds):
    function = getattr(owner, name)

    def slow(*arguments, **options):
        clock.now += seconds
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, slow)


@pytest.mark.parametrize("name", [*CONVEX, *TUPLES])
def test_max_time_counts_from_the_start_of_fit(name, clock, monkeypatch):
    slow_down(monkeypatch, clock, _labels, "read_training_rows", 1000)
    slow_down(monkeypatch, clock, _classifiers, "read_tuples", 1000)
    model, data = job(name, max_time=1000)
    with pytest.warns(ConvergenceWarning, match="Ran out of time"):
        model.fit(*data)
    assert (model.result_.status, model.n_iter_) == ("max_time", 0)


@pytest.mark.parametrize("kind", ["dense", "sparse", "compiled"])
def test_the_search_for_neighbors_stops_when_the_time_is_up(kind, clock, monkeypatch, tmp_path):
    rows, y = blobs(3000, 4)
    if kind == "compiled":
        monkeypatch.setattr(nearest, "_PAIRS_A_NUMBER", 0)
    slow_down(monkeypatch, clock, gallery.LowerBounds, "side", 100)
    with pytest.warns(ConvergenceWarning, match="learned nothing.*Euclidean") as caught:
        model = make("LMNN", max_time=250).fit(
            scipy.sparse.csr_array(rows) if kind == "sparse" else rows, y
        )
    assert clock.now <= 250 + 100 * threads._count_threads()
    assert caught[0].filename == __file__
    model.save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert (model.result_.status, model.result_.gap) == ("max_time", np.inf)
    np.testing.assert_allclose(model.transform(rows), rows)
    with pytest.raises(ValueError, match="ran out of time"):
        storage.restore_problem(model, rows)


def test_a_warm_fit_that_runs_out_of_time_keeps_the_last_metric(clock, monkeypatch):
    model = make("LMNN", warm_start=True).fit(X, Y)
    slow_down(monkeypatch, clock, _labels, "read_training_rows", 1000)
    with pytest.warns(ConvergenceWarning, match="last fit's metric"):
        model.set_params(max_time=10).fit(X, Y)
    assert_same_metric(model, make("LMNN").fit(X, Y), 0)


def test_the_solvers_own_searches_are_not_cut_short(clock, monkeypatch):
    slow_down(monkeypatch, clock, Driver, "_spent_budget", 1000)
    assert make("LMNN", n_impostors=None, max_time=500).fit(X, Y).result_.status == "optimal"


@pytest.fixture
def no_work(monkeypatch):
    """Leave 100 MB, and fail if rows are scaled or searched."""
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**8)
    monkeypatch.setattr(neighbors.NeighborSearch, "nearest", lambda *_, **__: pytest.fail("work"))
    monkeypatch.setattr(_scaling, "standardizes", lambda _: pytest.fail("work"))


TOO_LARGE = {
    "sparse": lambda: scipy.sparse.eye_array(4000, 200_000, format="csr"),
    "dense": lambda: np.random.default_rng(0).random((4000, 1100), dtype=np.float32),
}


@pytest.mark.usefixtures("no_work")
@pytest.mark.parametrize("kind", TOO_LARGE)
@pytest.mark.parametrize("name", [*ALL, *TUPLES])
def test_a_job_that_cannot_fit_is_refused_before_its_set_up(name, kind):
    options = {"max_rows": None} if name == "LRSML" else {}
    model, data = job(name, TOO_LARGE[kind](), np.arange(4000) % 3, **options)
    with pytest.raises(MemoryError, match=r"needs about .* but 0\.10 GB is available"):
        model.fit(*data)


@pytest.mark.parametrize("has_label_sets", [False, True])
def test_lrsml_needs_no_room_for_an_array_of_all_pairs(has_label_sets, monkeypatch):
    y = np.arange(3000) % 50
    rows = np.random.default_rng(0).normal(size=(50, 8))[y]
    monkeypatch.setattr(memory, "available_bytes", lambda: 8 * len(y) ** 2 // 2)
    with pytest.warns(ConvergenceWarning):
        model = make("LRSML", max_rows=None, max_iter=2, tol=1e-9).fit(
            rows, np.eye(50, dtype=int)[y] if has_label_sets else y
        )
    assert model.result_.n_iter == 2


@pytest.mark.usefixtures("no_work")
def test_lrsml_on_label_sets_that_cannot_fit_is_refused_before_its_set_up(monkeypatch):
    monkeypatch.setattr(_lrsml, "feature_scales", lambda *_: pytest.fail("work"))
    rows, y = blobs(4000, 3)
    with pytest.raises(MemoryError, match="16,000,000 comparisons needs about"):
        make("LRSML", max_rows=None).fit(rows, np.c_[y == 0, y > 0, rows[:, 0] > 0])


@pytest.mark.usefixtures("no_work")
def test_an_adapter_that_cannot_fit_is_refused_before_its_set_up():
    rows = np.random.default_rng(0).random((4000, 2000), dtype=np.float32)
    with pytest.raises(MemoryError, match=r"needs about .* but 0\.10 GB is available"):
        RetrievalAdapter().fit(rows, rows, np.c_[:4000, :4000])


@pytest.mark.usefixtures("no_work")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MDML", {"n_pairs": 10**9}),
        ("GMML", {"n_pairs": 10**9, "class_weight": "balanced"}),
        ("LMNN", {"n_neighbors": 100, "n_impostors": 100}),
        ("MLR", {"n_triplets": 10**9}),
    ],
)
def test_too_many_comparisons_are_refused_before_they_are_drawn(name, options):
    with pytest.raises(MemoryError, match="needs about"):
        make(name, **options).fit(*blobs(4000, 3))


@pytest.mark.parametrize(("name", "count"), [("MDML", "n_pairs"), ("MLR", "n_triplets")])
def test_only_comparisons_that_exist_need_room(name, count):
    assert make(name, **{count: 10**12}).fit(X[:20], Y[:20]).result_.status == "optimal"
