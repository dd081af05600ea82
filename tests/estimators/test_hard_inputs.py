"""Inputs that break other metric learning packages."""

import pickle
import re
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from convexdml import MetricLearnerCV
from convexdml._base import backend as _backend
from convexdml.estimators import _convex
from tests.estimators.catalogue import (
    ALL,
    CONVEX,
    SINGLE,
    assert_same_metric,
    assert_sound,
    make,
)
from tests.problems import blobs

X, Y = blobs(36, 5)
every_estimator = pytest.mark.parametrize("name", ALL)


def neighbors(model, rows, count=3):
    return NearestNeighbors(n_neighbors=count).fit(model.transform(rows)).kneighbors()[1]


def tfidf(n_rows, n_terms):
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % 3
    topics = rng.choice(n_terms, size=(3, 12))
    words = np.hstack(
        [
            topics[y[:, None], rng.integers(12, size=(n_rows, 6))],
            rng.integers(n_terms, size=(n_rows, 6)),
        ]
    )
    words = words[:-1]
    places = np.repeat(np.arange(n_rows - 1), 12), words.ravel()
    counts = scipy.sparse.csr_array((np.ones(words.size), places), shape=(n_rows, n_terms))
    return TfidfTransformer().fit_transform(counts), y


def peak_bytes(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", SINGLE)
def test_the_unit_does_not_change_the_neighbors(name):
    rows, y = (part[::3] for part in load_wine(return_X_y=True))
    first, *others = (neighbors(make(name).fit(rows * u, y), rows * u) for u in (1, 1e-4, 1e4))
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_the_default_selection_classifies_unscaled_wine_in_any_unit():
    rows, y = load_wine(return_X_y=True)
    train, test = train_test_split(np.arange(len(y)), test_size=0.3, random_state=0, stratify=y)
    found = []
    for unit in (1, 1e-4, 1e4):
        mapped = (
            MetricLearnerCV(random_state=0).fit(unit * rows[train], y[train]).transform(unit * rows)
        )
        knn = KNeighborsClassifier(3).fit(mapped[train], y[train])
        assert knn.score(mapped[test], y[test]) >= 0.93
        found.append(knn.kneighbors(mapped[test])[1])
        np.testing.assert_array_equal(found[-1], found[0])


@every_estimator
def test_sparse_text_with_an_empty_row_equals_the_dense_result(name):
    rows, y = tfidf(24, 80)
    # Two answers with a gap of 1e-3 can be over a hundredth apart.
    new = partial(make, name, tol=1e-4) if name in CONVEX else partial(make, name)
    csr, csc, coo = (new().fit(rows.asformat(form), y) for form in ("csr", "csc", "coo"))
    assert_sound(csr, rows)
    assert_same_metric(csr, csc, 0)
    assert_same_metric(csr, coo, 0)
    dense = new().fit(rows.toarray(), y)
    expected = pdist(dense.transform(rows.toarray()))
    np.testing.assert_allclose(pdist(csr.transform(rows)), expected, atol=0.01 * expected.max())


# SDML's matrix and SCML's basis are dense by their nature.
@pytest.mark.parametrize("name", [name for name in ALL if name not in ("SDML", "SCML")])
def test_sparse_rows_are_not_made_dense(name, monkeypatch):
    # Temporaries have a fixed size, which small data would fit into whole.
    monkeypatch.setattr(_backend, "_MEMORY_BLOCK", 2**16)
    rows, y = tfidf(40, 50_000)
    model = make(name, tol=1e-2) if name in CONVEX else make(name)
    peak = peak_bytes(lambda: model.fit(rows, y).pair_distance(rows[:20], rows[20:]))
    assert peak < 8 * rows.shape[0] * rows.shape[1] / 2


DEGENERATE = {
    "wide": blobs(30, 300),
    "constant column": (np.column_stack([X, np.full(36, 1e6 + 0.1), np.zeros(36)]), Y),
    "copied columns": (np.hstack([X, X]), Y),
    "every row four times": (np.repeat(X[:15], 4, axis=0), np.repeat(Y[:15], 4)),
    "equal rows with different labels": (np.vstack([X, X[:6]]), np.append(Y, Y[1:7])),
    "a class of one row": (X, np.append(Y[:-1], 9)),
    "classes of two rows": blobs(24, 5, n_classes=12, separation=2.0),
    "fewer triplets than features": blobs(4, 40, n_classes=2),
    "no impostor": blobs(24, 5, separation=100.0),
    "only copies are similar": (np.repeat(X[:6], 2, axis=0), np.repeat(np.arange(6), 2)),
}


# With two rows a class, holding one out leaves no similar pair, and the selection says so.
@pytest.mark.filterwarnings("ignore:ITML dropped", "ignore:No fold has both rows")
@pytest.mark.parametrize("case", DEGENERATE)
@every_estimator
def test_degenerate_data_gives_a_finite_certified_metric(name, case):
    rows, y = DEGENERATE[case]
    assert_sound(make(name).fit(rows, y), rows, may_stay_plain=name == "MetricLearnerCV")


@pytest.mark.parametrize("name", SINGLE)
def test_standardising_survives_a_constant_column(name):
    rows, y = DEGENERATE["constant column"]
    assert_sound(make(name, scale="features").fit(rows, y), rows)


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
def test_copies_do_not_crowd_out_real_neighbors(container):
    copied = make("LMNN").fit(container(np.repeat(X, 4, axis=0)), np.repeat(Y, 4))
    assert_same_metric(copied, make("LMNN").fit(container(X), Y), 1e-12)


def test_tied_neighbors_do_not_depend_on_the_unit():
    rows, y = load_digits(return_X_y=True)
    rows, y = rows[:90, 16:40] // 3, y[:90]
    plain, scaled = (make("LMNN").fit(unit * rows, y).problem_.terms for unit in (1.0, 1e-4 / 3))
    np.testing.assert_array_equal(scaled[0].comparisons.pairs, plain[0].comparisons.pairs)
    np.testing.assert_array_equal(scaled[1].comparisons.indices, plain[1].comparisons.indices)


@every_estimator
def test_labels_that_give_no_pairs_are_refused(name):
    with pytest.raises(ValueError, match="one class"):
        make(name).fit(X, np.zeros(36, dtype=int))
    with pytest.raises(ValueError, match="no similar pair"):
        make(name).fit(X[:12], np.arange(12))


@every_estimator
def test_any_kind_of_label_is_a_class(name):
    rows, y = blobs(20, 3, n_classes=2)
    words = np.array(["a", "b"])[y]
    expected = make(name).fit(rows, y)
    for labels in (words.tolist(), y > 0, 2 * y - 1, pd.Series(words, dtype="category")):
        assert_same_metric(make(name, unlabeled=None).fit(rows, labels), expected, 0)


@every_estimator
def test_unlabeled_rows_are_left_out_wherever_they_are(name):
    marked = np.isin(np.arange(36), [0, 1, 17, 35])
    expected = make(name).fit(X[~marked], Y[~marked])
    words = [np.nan if is_marked else "abc"[k] for is_marked, k in zip(marked, Y, strict=True)]
    for marker, y in [(-1, np.where(marked, -1, Y)), (np.nan, words)]:
        assert_same_metric(make(name, unlabeled=marker).fit(X, y), expected, 0)
    model = make(name).fit(X, words)
    assert_same_metric(model, expected, 0)
    assert model.n_unlabeled_ == 4


@every_estimator
def test_the_storage_of_the_rows_does_not_matter(name, tmp_path):
    rows = np.round(40 * X[:24] + 128)
    expected = make(name).fit(rows, Y[:24])
    np.save(tmp_path / "rows.npy", rows)
    kinds = [rows.astype(dtype) for dtype in (np.uint8, np.int64, np.float32)]
    for stored in [*kinds, np.asfortranarray(rows), np.load(tmp_path / "rows.npy", mmap_mode="r")]:
        stored.flags.writeable = False
        model = make(name).fit(stored, Y[:24])
        assert_same_metric(model, expected, 1e-9)
        is_single = stored.dtype == np.float32
        assert model.transform(stored).dtype == (np.float32 if is_single else np.float64)
        np.testing.assert_array_equal(stored, rows)


@pytest.mark.parametrize("scale", ["global", "features"])
@pytest.mark.parametrize("name", ["MDML", "LMNN", "LRSML"])
def test_sparse_input_is_untouched(name, scale):
    rows = scipy.sparse.csr_matrix(
        (X[:, ::-1].flatten(), np.tile(np.arange(5)[::-1], 36), 5 * np.arange(37))
    )
    before = pickle.dumps((rows.data, rows.indices))
    model = make(name, scale=scale).fit(rows, Y)
    assert_same_metric(model, make(name, scale=scale).fit(X, Y), 1e-2)
    assert pickle.dumps((rows.data, rows.indices)) == before


@every_estimator
def test_data_frames(name):
    frame = pd.DataFrame(X, columns=list("abcde"), index=np.arange(36) + 100)
    model = make(name, n_components=2).set_output(transform="pandas").fit(frame, Y)
    mapped = model.transform(frame)
    names = [f"{name.lower()}{k}" for k in range(2)]
    assert list(mapped.columns) == list(model.get_feature_names_out()) == names
    assert mapped.index.equals(frame.index)
    assert (mapped.std() > 0).iloc[0]
    pd.testing.assert_frame_equal(model.transform(frame[list("edcba")].assign(f="x")), mapped)


@every_estimator
def test_bad_entries_are_named_before_any_work(name, monkeypatch):
    monkeypatch.setattr(_convex, "solve_silently", None)
    for entry, word in [(np.nan, "NaN"), (-np.inf, "infinity")]:
        rows = X.copy()
        rows[7, 2] = entry
        for container in (np.asarray, scipy.sparse.csc_array):
            with pytest.raises(ValueError, match=f"{word} at row 7, column 2"):
                make(name).fit(container(rows), Y)
    with pytest.raises(ValueError, match="Row 7, column 2: '-inf' is not a finite number"):
        make(name).fit(pd.DataFrame(rows), Y)
    with pytest.raises(ValueError, match="row 35 has 2 entries and row 0 has 5"):
        make(name).fit([*X[:-1].tolist(), [1.0, 2.0]], Y)
    with pytest.raises(ValueError, match=r"masked \(missing\) value at \(7, 2\)"):
        make(name).fit(np.ma.masked_equal(X, X[7, 2]), Y)
    with pytest.raises(ValueError, match="35 labels, but X has 36 rows"):
        make(name).fit(X, Y[1:])


@pytest.mark.parametrize("name", SINGLE)
def test_text_is_a_feature_in_a_frame_and_is_named_in_an_array(name):
    frame = pd.DataFrame(X, columns=list("abcde"))
    towns = pd.Series([None, *["Ames"] * 35])
    for column in (towns, towns.astype("category"), pd.date_range("2020", periods=36)):
        assert make(name).fit(frame.assign(c=column), Y).encoder_.features_ == list("abcde")
    with pytest.raises(ValueError, match=r"column 1 holds 'Ames'\. Other.*: 3\. Drop"):
        make(name).fit(frame.assign(b=towns, d="x").to_numpy(), Y)


def test_numerals_are_numbers_and_text_is_named_in_transform_too():
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = make("GMML").fit(frame.astype({"a": str}), Y)
    assert_same_metric(model, make("GMML").fit(frame, Y), 1e-12)
    with pytest.raises(ValueError, match="column 'e': 'none yet' is not"):
        model.transform(frame.assign(e="none yet"))


@pytest.mark.parametrize("name", ["MDML", "LMNN", "LDML", "MMC"])
def test_a_negative_weight_is_named(name):
    with pytest.raises(ValueError, match="weight must not be negative, but is -1"):
        make(name, weight=-1).fit(X, Y)


@every_estimator
def test_many_rows_need_no_square_array(name, monkeypatch):
    monkeypatch.setattr("convexdml.selection._row_folds._MOST_TRAINING_ROWS", 100)
    monkeypatch.setattr("convexdml.selection._row_folds._MOST_QUERIES", 100)
    monkeypatch.setattr("convexdml.estimators._learner_cv.triplets._MOST_ANCHORS", 500)
    # The exact neighbour search takes time in n^2, so it gets fewer rows. NCA is slow too.
    n_rows = 6000 if name in ("LMNN", "NCA", "SCML", "LFDA", "MetricLearnerCV") else 65_000
    rows, y = blobs(n_rows, 20)
    model = make(name)
    options = {"tol": 0.1, "max_rows": 300, "n_impostors": 5}
    model.set_params(**{key: options[key] for key in options.keys() & model.get_params()})
    assert peak_bytes(lambda: model.fit(rows, y).transform(rows)) < 4 * 6000**2


@every_estimator
def test_pickle_clone_and_a_refit_on_fewer_columns(name):
    model = make(name).fit(X, Y)
    mapped = model.transform(X)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.transform(X), mapped)
    # A clone also has the same seed, which must give the same bits.
    np.testing.assert_array_equal(clone(copy).fit(X, Y).transform(X), mapped)

    knn = KNeighborsClassifier(3, metric=model.get_metric()).fit(X, Y)
    if name in CONVEX:
        model.set_params(warm_start=True)
    assert model.fit(X[:, :3], Y).components_.shape[1] == 3
    found = pickle.loads(pickle.dumps(knn)).kneighbors(X[:5] + 0.01)[0]
    expected = KNeighborsClassifier(3).fit(mapped, Y).kneighbors(copy.transform(X[:5] + 0.01))[0]
    np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize(("limit", "value"), [("max_iter", 3), ("max_time", 0)])
@pytest.mark.parametrize("name", CONVEX)
def test_a_limit_warns_with_the_gap_and_keeps_the_best_iterate(name, limit, value):
    with pytest.warns(ConvergenceWarning, match="gap") as caught:
        model = make(name, tol=1e-9, **{limit: value}).fit(X, Y)
    result = model.result_
    assert result.status == limit
    assert f"{result.gap:.1e}" in str(caught[0].message)
    assert result.objective == pytest.approx(min(record.objective for record in result.history))
    assert model.problem_.value(result.metric) == pytest.approx(result.objective)
    assert np.isfinite(model.transform(X)).all()


@pytest.mark.parametrize(
    ("name", "parameter", "options"),
    [
        ("MDML", "weight", {"regularizer": "trace"}),
        ("LDML", "weight", {"regularizer": "trace"}),
        ("LMNN", "weight", {"regularizer": "trace"}),
        ("LMNN", "weight", {"regularizer": "trace", "n_impostors": None}),
        ("LRSML", "alpha", {}),
        ("LRSML", "alpha_ratio", {}),
        ("MLR", "C", {}),
    ],
)
def test_a_zero_matrix_warns_with_the_limit_in_the_parameters_own_units(name, parameter, options):
    power = -1 if parameter == "C" else 1
    with pytest.warns(UserWarning, match="M = 0.*est useful") as caught:
        model = make(name, **{parameter: 1e4**power}, **options).fit(X, Y)
    assert len(caught) == 1
    np.testing.assert_array_equal(model.transform(X), np.zeros((36, 1)))
    limit = float(re.search(r"is (\S+)\.$", str(caught[0].message))[1])
    assert_sound(model.set_params(**{parameter: limit * 0.8**power}).fit(X, Y), X)
    with pytest.warns(UserWarning, match="M = 0"):
        model.set_params(**{parameter: limit * 1.01**power}).fit(X, Y)


def test_a_zero_matrix_within_the_tolerance_blames_the_tolerance():
    with pytest.warns(UserWarning, match="M = 0.*Lower tol"):
        make("LRSML", alpha_ratio=0.99, tol=0.5).fit(X, Y)


def test_lmnn_has_no_unit_when_every_impostor_is_a_copy():
    rows, labels = np.vstack([X, X]), np.concatenate([Y, Y + 10])
    first, second = (make("LMNN", n_impostors=1).fit(unit * rows, labels) for unit in (1, 1024))
    assert first.scale_ == pytest.approx(1024 * second.scale_)
