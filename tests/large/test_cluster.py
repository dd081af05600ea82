"""Fits on a real cluster of two worker processes, on loopback."""

import os
import pickle
import signal
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics import pairwise_distances_argmin

from convexdml import LMNN, MDML, Problem, objectives, solve, storage, verify
from convexdml._cluster import tasks as _tasks
from convexdml.estimators._shard_drawing import PairDrawing, TripletDrawing
from tests.estimators.catalogue import assert_same_metric, make
from tests.problems import blobs

X, Y = blobs(1200, 5, n_classes=4)
ORDER = np.argsort(Y, kind="stable")
X, Y = X[ORDER] * [1, 5, 1, 1, 0.2] + 3, Y[ORDER]
ROUGH = {"tol": 0.05, "random_state": 0}


@pytest.fixture(scope="module")
def workers():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    ) as cluster:
        yield cluster


@pytest.fixture
def client(workers):
    with Client(workers) as client:
        yield client


def in_blocks(array, size=300):
    """By default each block holds one class."""
    return da.from_array(array, chunks=(size, *array.shape[1:]))


def in_one_process(problem):
    return Problem(problem.X.compute(), problem.terms, regularizer=problem.regularizer)


def classes_of_pairs(model, y):
    """Return the classes of each term's pairs, finding the problem's rows in X."""
    rows = model.problem_.X.compute() / model.scale_
    classes = y[pairwise_distances_argmin(rows, X)]
    return [classes[term.comparisons.pairs] for term in model.problem_.terms]


def count_shards(dask_worker):
    return sum(type(value).__name__ == "Shard" for value in dask_worker.data.values())


@pytest.mark.parametrize(
    "model",
    [
        MDML(n_pairs=1500, scale="features"),
        MDML(n_pairs=1500, regularizer="trace", class_weight="balanced"),
        LMNN(n_impostors=3, class_weight="balanced"),
    ],
    ids=["mdml", "balanced-trace", "lmnn"],
)
def test_the_optimum_is_that_of_one_process(client, model):
    model.set_params(tol=3e-7, random_state=0).fit(in_blocks(X), in_blocks(Y))
    result, problem = model.result_, in_one_process(model.problem_)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(solve(problem, tol=3e-7).objective, rel=1e-6)
    assert problem.value(result.metric) == pytest.approx(result.objective, rel=1e-10)
    assert all(isinstance(part, da.Array) for part in result.dual.multipliers)
    assert verify(model.problem_, result, tol=1e-6, reference=False).passed
    assert ("fixed set of 10,800 triplets" in result.message) == isinstance(model, LMNN)
    assert all(client.run(count_shards).values())


def test_a_killed_worker_costs_only_time(client):
    model = MDML(n_pairs=1500, **ROUGH).fit(in_blocks(X), Y)
    killed = []

    def kill(record):
        if record.gap < 0.01 and not killed:
            killed.append(max((n, worker) for worker, n in client.run(count_shards).items())[1])
            os.kill(client.run(os.getpid, workers=killed)[killed[0]], signal.SIGKILL)

    result = solve(model.problem_, tol=1e-6, callback=kill)
    assert killed[0] not in client.nthreads()
    assert result.status == "optimal"
    assert verify(in_one_process(model.problem_), result, tol=1e-6, reference=False).passed
    client.wait_for_workers(2, timeout=120)


def test_a_fit_resumes_from_a_checkpoint_or_a_warm_start(workers, tmp_path):
    model = MDML(n_pairs=500, checkpoint=tmp_path / "run", **ROUGH)
    with Client(workers):
        assert model.fit(in_blocks(X), Y).n_iter_ > 0
    with Client(workers):
        assert model.fit(in_blocks(X), Y).n_iter_ == 0
        with pytest.raises(ValueError, match="another problem"):
            model.fit(in_blocks(X + np.eye(*X.shape)), Y)
        assert model.set_params(checkpoint=None, warm_start=True).fit(in_blocks(X), Y).n_iter_ == 0
    assert model.fit(X, Y).result_.status == "optimal"


def test_pairs_mix_sorted_classes_and_keep_small_ones_whole(client, monkeypatch):
    monkeypatch.setattr(_tasks, "_FAN_IN", 2)
    y = np.r_[Y[:1100], 10 + np.arange(100) // 2]
    y[::50] = -1
    model = MDML(n_pairs=10**7, unlabeled=-1, tol=10.0, random_state=0).fit(in_blocks(X), y)
    near, far = classes_of_pairs(model, y)
    assert_array_equal(near[:, 0], near[:, 1])
    assert set(near[:, 0]) == {c for c in y if c >= 0 and np.sum(y == c) > 1}
    assert (far[:, 0] != far[:, 1]).all()
    assert far.min() == 0
    assert len(np.unique(np.sort(far[far.max(axis=1) < 4], axis=1), axis=0)) == 6


@pytest.mark.parametrize(
    ("n_rows", "n_blocks", "for_pairs", "for_triplets"),
    [(100, 4, 1, 1), (1200, 10, 4, 4), (20_000, 20, 20, 5), (10**6, 2, 2, 20)],
)
def test_the_number_of_shards(n_rows, n_blocks, for_pairs, for_triplets):
    counts = [kind.shard_sizes.n_shards(n_rows, n_blocks) for kind in (PairDrawing, TripletDrawing)]
    assert counts == [for_pairs, for_triplets]


def test_a_rare_class_reaches_every_shard(client):
    model = LMNN(tol=10.0, random_state=0).fit(in_blocks(X), np.arange(1200) < 24)
    assert len(np.unique(model.problem_.terms[-1].comparisons.indices[:, 0])) > 1190


def test_labels_stay_with_their_rows_where_the_order_is_random(client):
    frame = pd.DataFrame(X, columns=list("abcde")).assign(kind=Y, key=np.arange(1200))
    data = dd.from_pandas(frame, npartitions=4)
    model = MDML(n_pairs=300, tol=10.0, random_state=0)
    for mixed in (
        data.shuffle("key", shuffle_method="disk"),
        data.map_partitions(pd.DataFrame.sample, frac=1, meta=frame),
    ):
        near, far = classes_of_pairs(model.fit(mixed[list("abcde")], mixed.kind), Y)
        assert_array_equal(near[:, 0], near[:, 1])
        assert (far[:, 0] != far[:, 1]).all()
    with pytest.raises(ValueError, match="same index in different orders"):
        model.fit(data[list("abcde")], mixed.kind)


def test_a_shard_may_lack_a_kind_of_comparison(client):
    y = np.arange(1200) < 6
    for model in (MDML(n_pairs=300), MDML(n_pairs=300, class_weight="balanced"), LMNN()):
        model.set_params(**ROUGH).fit(in_blocks(X), y)
        assert verify(model.problem_, model.result_, tol=0.05, reference=False).passed


def test_a_dataframe_with_text_labels_and_empty_partitions(client, tmp_path):
    frame = pd.DataFrame(X, columns=list("abcde")).assign(kind=np.array(list("wxyz"))[Y])
    data = dd.from_pandas(frame, npartitions=4)
    data = data[data.kind != "x"]
    features = data[list("abcde")]
    model = MDML(n_pairs=500, n_components=2, **ROUGH).fit(features, data.kind)
    assert list(model.feature_names_in_) == list("abcde")
    rows = features.compute()
    assert_allclose(model.transform(features).compute(), model.transform(rows))
    with pytest.raises(ValueError, match="feature names"):
        model.transform(data[list("edcba")])
    whole = type(model._mapping).of(model.scale_, model.result_.metric)
    expected = whole.truncate(rows.to_numpy() * model.scale_, 2, center=True)
    assert_allclose(model.get_mahalanobis_matrix(), expected.matrix(), atol=1e-9)

    model.save(tmp_path / "model")
    for copy in (storage.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_same_metric(model, copy, 1e-12)
        assert (copy.result_.gap, copy.result_.dual.multipliers) == (model.result_.gap, ())
        with pytest.raises(ValueError, match="fitted on a cluster"):
            storage.restore_problem(copy, rows)


def test_rows_with_no_label_are_left_out(client):
    y = np.where(np.arange(1200) % 50, Y, np.nan)
    model = MDML(tol=10.0, random_state=0).fit(in_blocks(X), y)
    assert all(np.isfinite(classes).all() for classes in classes_of_pairs(model, y))


def test_bad_input_is_named(client):
    holed = X.copy()
    holed[650, 1] = np.nan
    cases = [
        (MDML(), holed, Y, r"X\[600:900\] contains NaN at row 50, column 1"),
        (MDML(), X, np.where(np.arange(1200) == 310, np.inf, Y), r"y\[300:600\].*row 10 is inf"),
        (MDML(), X, Y[1:], "1199 labels, but X has 1200 rows"),
        (MDML(), X, 0 * Y, "only one class"),
        (MDML(), X, np.arange(1200), "No two rows share a class"),
        (MDML(), X, np.eye(4)[Y], "one label a row"),
        (MDML(), X, None, "y is None"),
        (MDML(), X[:, 0], Y, "one sample a row"),
        (MDML(margin=-1), X, Y, "margin must be positive"),
        (MDML(solver="cvxpy"), X, Y, "the solver is 'factored'"),
        (MDML(regularizer="l1"), X, Y, "must be a spectral one"),
        (LMNN(n_impostors=None), X, Y, "fixed set"),
        (make("ITML"), X, Y, "MDML and LMNN fit on one"),
        (make("MetricLearnerCV"), X, Y, "MDML and LMNN fit on one"),
    ]
    for model, rows, labels, message in cases:
        with pytest.raises(ValueError, match=message):
            model.fit(in_blocks(rows), labels)
        with pytest.raises(NotFittedError):
            model.transform(X)
    with pytest.raises(ValueError, match="MDML and LMNN fit on one"):
        objectives.lmnn(in_blocks(X), Y)


def test_model_selection_runs_on_the_workers(client):
    before = client.cluster.scheduler.n_tasks
    with joblib.parallel_config(backend="dask"):
        remote = make("MetricLearnerCV", n_jobs=2).fit(X[::10], Y[::10])
    assert client.cluster.scheduler.n_tasks > before
    local = make("MetricLearnerCV").fit(X[::10], Y[::10])
    assert_allclose(remote.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])


def test_transform_is_lazy_and_needs_no_cluster():
    model, seen = make("LMNN", n_components=2).fit(X[::10], in_blocks(Y[::10])), []
    rows = da.from_array(X.astype(np.float32), chunks=(500, 2))
    watched = rows.map_blocks(lambda block: seen.append(block.size) or block, meta=rows._meta)
    mapped = model.transform(watched)
    assert not any(seen)
    assert (mapped.shape, mapped.dtype) == ((1200, 2), np.float32)
    assert_allclose(mapped.compute(scheduler="sync"), model.transform(X), rtol=1e-4, atol=1e-4)
    with pytest.raises(ValueError, match="4 features"):
        model.transform(rows[:, :4])


def test_no_cluster_is_started_and_dask_is_not_imported_unasked():
    with pytest.raises(ValueError, match=r"needs a running distributed\.Client"):
        MDML().fit(in_blocks(X), Y)
    code = (
        "import sys, numpy, convexdml; convexdml.MDML().fit(numpy.eye(4), [0, 0, 1, 1]); "
        "assert not {'dask', 'distributed'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_measurement_is_warned_of(client):
    with pytest.raises(ValueError, match="regression"):
        MDML().fit(in_blocks(X), in_blocks(X[:, 0].round(1)))
