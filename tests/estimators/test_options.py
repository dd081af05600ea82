import pickle

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import pdist
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

import convexdml
from convexdml import Metric, closed_forms, objectives, solve
from convexdml.estimators._mapping import Mapping
from convexdml.regularizers import CVND, Frobenius, Trace
from tests.estimators.catalogue import CONVEX, SINGLE, assert_same_metric, assert_sound, make
from tests.objectives.plain import label_sets
from tests.problems import all_pairs, blobs

X, Y = blobs(36, 5)
X = X * [1, 3, 10, 2, 5] + 1
WIDE, WIDE_Y = blobs(18, 40)
every_estimator = pytest.mark.parametrize("name", SINGLE)


@pytest.mark.parametrize(
    ("rows", "y", "scale"),
    [(X, Y, "features"), (WIDE, WIDE_Y, "global"), (scipy.sparse.csr_array(WIDE), WIDE_Y, None)],
    ids=["tall", "wide", "sparse"],
)
@every_estimator
def test_all_views_of_the_metric_agree_in_the_units_of_the_input(name, rows, y, scale):
    model = make(name, scale=scale).fit(rows, y)
    pairs = np.random.default_rng(0).normal(size=(7, 2, rows.shape[1]))
    first, second = pairs[:, 0], pairs[:, 1]
    L, M = model.components_, model.get_mahalanobis_matrix()
    np.testing.assert_allclose(model.transform(first), first @ L.T, atol=1e-9)
    np.testing.assert_allclose(L.T @ L, M, atol=1e-9)
    solved = model.result_.metric.to_dense()
    solved = model.basis_.T @ solved @ model.basis_ if name == "SCML" else solved
    np.testing.assert_allclose(solved * np.outer(model.scale_, model.scale_), M)
    expected = np.linalg.norm((first - second) @ L.T, axis=1)
    np.testing.assert_allclose(model.pair_distance(pairs), expected)
    for others in (second, scipy.sparse.csr_matrix(second)):
        np.testing.assert_allclose(
            model.pair_distance(scipy.sparse.coo_array(first), others), expected
        )
    distance = model.get_metric()
    np.testing.assert_allclose([distance(*pair) for pair in pairs], expected)
    assert distance(*pairs[0].tolist(), squared=True) == pytest.approx(expected[0] ** 2)
    if name != "LRSML":
        np.testing.assert_allclose(model.pair_score(pairs), -expected)


def test_pairs_of_the_wrong_shape_are_refused():
    model = make("MDML").fit(X, Y)
    with pytest.raises(ValueError, match=r"shape \(m, 2, 5\)"):
        model.pair_distance(X)
    with pytest.raises(ValueError, match="pairs is ragged"):
        model.pair_distance([[X[0], X[1, :3]]])
    with pytest.raises(ValueError, match="Or pass the first and the second rows"):
        model.pair_distance(scipy.sparse.csr_array(X))
    with pytest.raises(ValueError, match="3 rows"):
        model.pair_distance(X[:3], X[:4])
    for u, v in [(X[0], X[1, :1]), (X[0, :1], X[1, :1]), (X[:2], X[:2])]:
        with pytest.raises(ValueError, match="two vectors of 5 features"):
            model.get_metric()(u, v)


@pytest.mark.parametrize("method", ["get_metric", "get_mahalanobis_matrix"])
def test_an_unfitted_model_says_so(method):
    with pytest.raises(NotFittedError):
        getattr(make("MDML"), method)()


@pytest.mark.parametrize(("rows", "y"), [(X, Y), (WIDE, WIDE_Y)], ids=["tall", "wide"])
@pytest.mark.parametrize("name", ["MDML", "LMNN", "ITML", "GMML"])
def test_truncation_keeps_the_principal_components_and_reports_its_cost(name, rows, y):
    full, cut = make(name).fit(rows, y), make(name, n_components=1).fit(rows, y)
    assert cut.components_.shape == (1, rows.shape[1])
    principal = PCA(1).fit_transform(full.transform(rows))
    np.testing.assert_allclose(pdist(cut.transform(rows)), pdist(principal), atol=1e-8)
    assert full.truncation_cost_ == 0
    np.testing.assert_array_equal(cut.result_.metric.eigenvalues, full.result_.metric.eigenvalues)
    if name == "GMML":
        assert np.isnan(cut.truncation_cost_)
    elif name == "ITML":
        assert cut.truncation_cost_ == np.inf
    else:
        M = cut.get_mahalanobis_matrix() / np.outer(cut.scale_, cut.scale_)
        assert cut.truncation_cost_ > 0
        assert cut.truncation_cost_ == pytest.approx(cut.problem_.value(M) - cut.result_.objective)


@pytest.mark.parametrize("rows", [X, WIDE, scipy.sparse.csr_array(WIDE)], ids=range(3))
def test_truncating_the_euclidean_metric_is_pca(rows):
    order = rows.shape[1]
    euclidean = Mapping.of(np.ones(order), Metric(np.zeros((order, 0)), [], 1.0))
    mapped = euclidean.truncate(rows, 2, center=True).transform(rows)
    np.testing.assert_allclose(pdist(mapped), pdist(PCA(2).fit_transform(rows)))


def test_more_components_than_the_rank_are_zero_columns_at_no_cost():
    model = make("MDML", regularizer="trace", n_components=5).fit(X, Y)
    assert model.result_.metric.rank < 5
    assert model.transform(X).shape == (36, 5)
    assert not model.components_[-1].any()
    assert model.truncation_cost_ == 0
    with pytest.raises(ValueError, match="more than the 5 feature"):
        make("MDML", n_components=6).fit(X, Y)


# A warm NCA goes on to its next convex problem, which test_nca.py checks.
@pytest.mark.parametrize("name", [name for name in CONVEX if name != "NCA"])
def test_a_warm_start_is_quicker_and_ends_at_the_same_optimum(name):
    model = make(name, warm_start=True, scale="features").fit(X, Y)
    cold = model.result_
    model = pickle.loads(pickle.dumps(model)).fit(X, Y)
    assert model.n_iter_ < cold.n_iter
    assert model.result_.objective == pytest.approx(cold.objective, rel=1e-3)
    assert_sound(model.fit(100 * X[:30], Y[:30]), X)


@pytest.mark.parametrize("name", ["MDML", "LMNN", "MLR", "LRSML"])
def test_balancing_gives_a_small_class_its_share(name):
    rows, y = blobs(40, 4)[0], np.repeat([0, 1], [34, 6])
    rows[y == 1] += 2
    shares = []
    for class_weight in (None, "balanced"):
        term = make(name, class_weight=class_weight).fit(rows, y).problem_.terms[0]
        if name == "LRSML":
            anchors = np.arange(1600) // 40
        else:
            anchors = getattr(term.comparisons, "indices" if name == "MLR" else "pairs")[:, 0]
        shares.append(np.average(y[anchors], weights=np.broadcast_to(term.weight, len(anchors))))
    assert shares[0] < 0.2
    assert shares[1] == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@every_estimator
def test_several_labels_a_row(name, class_weight):
    y = label_sets(36)
    rows = blobs(36, 5)[0] + np.pad(y, [(0, 0), (0, 1)])
    model = make(name, class_weight=class_weight).fit(rows, y)
    assert_sound(model, rows)
    sparse = make(name, class_weight=class_weight).fit(rows, scipy.sparse.csr_array(y))
    assert_same_metric(sparse, model, 0)


@pytest.mark.parametrize("name", ["MDML", "LMNN", "LRSML"])
def test_one_label_a_row_as_an_indicator_is_the_same_problem(name):
    options = {"n_pairs": 1000} if name == "MDML" else {}
    classes, indicator = (make(name, **options).fit(X, y).problem_ for y in (Y, np.eye(3)[Y]))
    M = 0.1 * np.eye(5)
    assert indicator.value(M) == pytest.approx(classes.value(M), rel=0.03 * (name == "LMNN") + 1e-9)


def test_scale_none_solves_the_raw_objective():
    rows, y = X[:15], Y[:15]
    pairs = rows, *all_pairs(y)
    raw = {"regularizer": None}
    cases = [
        (
            "MDML",
            {"weight": 0.1, "margin": 2},
            objectives.mdml(*pairs, regularizer=CVND(0.1), margin=2),
        ),
        ("LMNN", raw | {"n_impostors": None}, objectives.lmnn(rows, y)),
        ("ITML", {"gamma": 0.5}, objectives.itml(*pairs, gamma=0.5)),
        ("LDML", {"weight": 0.1}, objectives.ldml(*pairs, threshold=2, regularizer=CVND(10.5))),
        ("MMC", raw, objectives.mmc(*pairs)),
        ("OnlineReg", {"C": 5}, objectives.online_reg(*pairs, C=5)),
        ("MLR", {"C": 5}, objectives.mlr(rows, y, C=5)),
        ("LRSML", {"alpha": 3}, objectives.lrsml(rows, y, alpha=3)),
    ]
    for name, options, problem in cases:
        model = make(name, scale=None, **options).fit(rows, y)
        reached = problem.value(model.get_mahalanobis_matrix())
        assert reached == pytest.approx(model.result_.objective), name
        assert reached == pytest.approx(solve(problem).objective, rel=2e-3), name
    for name, formula in [("GMML", closed_forms.gmml), ("KISSME", closed_forms.kissme)]:
        M = make(name, scale=None, ridge=0.1).fit(rows, y).get_mahalanobis_matrix()
        np.testing.assert_allclose(M, formula(*pairs, ridge=0.1).metric.to_dense(), atol=1e-10)


@every_estimator
def test_standardising_takes_out_the_unit_of_each_feature(name):
    units = np.array([1e-5, 1, 1e3, 7, 1e6])
    first, second = (make(name, scale="features").fit_transform(r, Y) for r in (X, X * units))
    np.testing.assert_allclose(pdist(second), pdist(first), atol=1e-2 * pdist(first).max())


@pytest.mark.parametrize(
    "regularizer",
    [
        "csfn",
        "cldd",
        "trace",
        "frobenius",
        "logdet",
        "l1",
        "l21",
        None,
        Trace(0.01) + Frobenius(0.01),
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["MDML", "LMNN", "MMC"])
def test_every_regularizer(name, regularizer):
    assert_sound(make(name, regularizer=regularizer).fit(X[:18], Y[:18]), X)


@pytest.mark.parametrize(("most", "expected"), [(10**6, 20), (1080, 10), (1, 5)])
def test_lmnn_takes_fewer_impostors_to_bound_its_triplets(most, expected, monkeypatch):
    monkeypatch.setattr("convexdml.estimators._neighbors._MOST_TRIPLETS", most)
    push = make("LMNN").fit(X, Y).problem_.terms[1]
    assert len(push.comparisons) == 36 * 3 * expected


def test_weight_overrides_that_of_a_regularizer_object():
    for weight, expected in [("auto", 0.02), (0.5, 0.5)]:
        model = make("MDML", regularizer=CVND(0.02), weight=weight).fit(X, Y)
        assert model.problem_.regularizer == CVND(expected)


@pytest.mark.parametrize("name", SINGLE)
def test_a_failed_refit_leaves_the_earlier_fit_whole(name):
    model = make(name).fit(X, Y)
    before = dict(vars(model))
    with pytest.raises(ValueError, match="one class"):
        model.fit(X[:, :2], 0 * Y)
    if name in CONVEX:
        # Warnings are errors here, so this one fails after the solver has run.
        with pytest.raises(ConvergenceWarning):
            model.set_params(max_iter=1).fit(X[:, :2], Y)
        model.set_params(max_iter=None)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[key] is before[key] for key in before)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("name", "options"),
    [*((n, {}) for n in SINGLE), ("LRSML", {"solver": "linearized_admm", "tol": 0.1})],
)
def test_a_pickle_holds_no_training_rows(name, options, container):
    model = make(name, scale=None, **options).fit(container(WIDE), WIDE_Y)
    stored = pickle.dumps(model)
    assert not any(entry.tobytes() in stored for entry in WIDE[::5, ::7].flat)
    copy = pickle.loads(stored)
    assert copy.problem_ is None
    assert copy.result_.status == model.result_.status
    np.testing.assert_allclose(copy.transform(WIDE), model.transform(WIDE), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MDML", {"regularizer": "CVDN"}),
        ("MDML", {"weight": "big"}),
        ("MDML", {"scale": True}),
        ("MDML", {"class_weight": {0: 1}}),
        ("MDML", {"n_pairs": 0}),
        ("MDML", {"n_components": 0}),
        ("MDML", {"solver": "newton"}),
        ("LMNN", {"push_weight": 1.5}),
        ("LMNN", {"n_neighbors": 0}),
        ("LMNN", {"n_impostors": "all"}),
        ("MLR", {"n_triplets": 0.5}),
        ("LRSML", {"alpha_ratio": "best"}),
        ("LRSML", {"similarity": "dot"}),
        ("LRSML", {"max_rows": 1}),
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(name, options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must"):
        make(name, **options).fit(X, Y)


@every_estimator
def test_the_defaults_converge_and_classify_ordinary_data(name):
    rows, y = load_wine(return_X_y=True)
    rows = StandardScaler().fit(rows[::2]).transform(rows)
    model = getattr(convexdml, name)(random_state=0).fit(rows[::2], y[::2])
    assert_sound(model, rows)
    assert model.n_iter_ < 500
    mapped = model.transform(rows)
    assert KNeighborsClassifier(3).fit(mapped[::2], y[::2]).score(mapped[1::2], y[1::2]) > 0.85


@pytest.mark.parametrize("name", CONVEX)
def test_the_defaults_converge_on_features_of_very_different_sizes(name):
    rows, y = (part[::6] for part in load_breast_cancer(return_X_y=True))
    model = getattr(convexdml, name)(solver="factored", max_iter=400, random_state=0)
    assert_sound(model.fit(rows, y), rows)


@pytest.mark.parametrize("n_classes", [2, 10])
def test_lrsml_keeps_the_classes_of_uncentred_data(n_classes):
    rows, y = (part[:360] for part in load_digits(n_class=n_classes, return_X_y=True))
    model = convexdml.LRSML().fit(rows[:240], y[:240])
    assert model.result_.metric.rank >= max(n_classes - 1, 2)
    assert model.score(rows[240:], y[240:]) > 0.88


def test_lrsml_alpha_is_absolute_and_its_ratio_is_relative():
    sums = np.eye(3)[Y].T @ X
    descents = np.linalg.eigvalsh(sums @ sums.T)
    assert make("LRSML", alpha=2.5, alpha_ratio=0.5).fit(X, Y).alpha_ == 2.5
    halved = make("LRSML", alpha_ratio=0.5, scale=None).fit(X, Y)
    assert halved.alpha_ == pytest.approx(0.5 * descents[2])
    assert make("LRSML", scale=None).fit(X, Y).alpha_ == pytest.approx(0.1 * descents[1])
    plain, large = (make("LRSML", alpha=1, scale="global").fit(u * X, Y) for u in (1, 1e3))
    assert large.result_.objective == pytest.approx(plain.result_.objective, rel=1e-3)


@pytest.mark.parametrize("similarity", ["cosine", "inner"])
@pytest.mark.parametrize("y", [np.array(list("abc"))[Y], label_sets(36)], ids=["classes", "sets"])
def test_lrsml_predicts_by_the_most_similar_row(y, similarity):
    model = make("LRSML", similarity=similarity, max_rows=24).fit(X, y)
    assert model.problem_.X.shape[0] == 24
    M, queries = model.get_mahalanobis_matrix(), np.random.default_rng(0).normal(size=(36, 5))
    scores = queries @ M @ X.T
    if similarity == "cosine":
        scores /= np.sqrt(np.outer(np.diag(queries @ M @ queries.T), np.diag(X @ M @ X.T)))
    np.testing.assert_array_equal(model.predict(queries), y[scores.argmax(axis=1)])
    np.testing.assert_allclose(model.pair_score(queries, X), np.diag(scores))
    np.testing.assert_array_equal(model.pair_score(0 * queries, X), 0)


def test_lrsml_draws_rows_from_every_class():
    y = np.repeat([0, 1, 2], [2, 4, 30])
    for class_weight, expected in [(None, [2, 2, 8]), ("balanced", [2, 4, 6])]:
        drawn = (
            make("LRSML", max_rows=12, class_weight=class_weight, scale=None).fit(X, y).problem_.X
        )
        np.testing.assert_array_equal(np.bincount(y[np.isin(X[:, 0], drawn[:, 0])]), expected)


def test_itml_converges_where_most_constraints_cannot_be_met():
    rng = np.random.RandomState(0)
    rows = rng.uniform(size=(40, 3))
    rows[rows < 0.6] = 0
    model = convexdml.ITML(solver="factored", max_iter=200)
    with pytest.warns(UserWarning, match="ITML dropped"):
        model.fit(rows, (4 * rng.uniform(size=40)).astype(int))
    assert_sound(model, rows)
