import numpy as np
import pytest
import scipy.sparse

from convexdml import RCA, closed_forms
from convexdml.closed_forms import gmml, kissme
from tests.problems import all_pairs, blobs

SHAPES = {"tall": (30, 5), "wide": (12, 40)}


def scatter(X, pairs):
    Z = X[pairs[:, 0]] - X[pairs[:, 1]]
    return Z.T @ Z


def power(matrix, exponent):
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values**exponent) @ vectors.T


def data(shape):
    X, y = blobs(*SHAPES[shape])
    return X * (np.random.default_rng(0).random(X.shape) < 0.7), *all_pairs(y)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("t", [0, 0.3, 0.5, 1])
def test_gmml_is_the_point_on_the_geodesic(shape, container, t):
    X, similar, dissimilar = data(shape)
    S, D = (scatter(X, pairs) + 0.2 * np.eye(X.shape[1]) for pairs in (similar, dissimilar))
    result = gmml(container(X), similar, dissimilar, ridge=0.2, t=t)
    M = result.metric.to_dense()
    expected = power(S, -0.5) @ power(power(S, 0.5) @ D @ power(S, 0.5), t) @ power(S, -0.5)
    np.testing.assert_allclose(M, expected, atol=1e-9)
    assert result.status == "closed_form"
    assert np.isnan(result.gap)


@pytest.mark.parametrize("extra", ["nothing", "a constant", "a copy"])
def test_gmml_without_a_ridge_solves_the_riccati_equation(extra):
    X, similar, dissimilar = data("tall")
    X = np.hstack(
        [X, {"nothing": X[:, :0], "a constant": X[:, :1] * 0 + 3, "a copy": X[:, :1]}[extra]]
    )
    M = gmml(X, similar, dissimilar, ridge=0, t=0.5).metric.to_dense()
    np.testing.assert_allclose(M @ scatter(X, similar) @ M, scatter(X, dissimilar), atol=1e-8)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("shape", "ridge"), [("tall", 0), ("tall", 0.01), ("wide", 0.01)])
def test_kissme_is_the_clipped_difference_of_inverses(shape, ridge, container):
    X, similar, dissimilar = data(shape)
    S, D = (scatter(X, p) / len(p) + ridge * np.eye(X.shape[1]) for p in (similar, dissimilar))
    values, vectors = np.linalg.eigh(np.linalg.inv(S) - np.linalg.inv(D))
    metric = kissme(container(X), similar, dissimilar, ridge=ridge).metric
    expected = (vectors * np.maximum(values, 0)) @ vectors.T
    np.testing.assert_allclose(metric.to_dense(), expected, atol=1e-8)
    assert metric.rank == np.sum(values > 1e-8)


@pytest.mark.parametrize("formula", [gmml, kissme])
def test_without_a_ridge_the_units_of_the_features_do_not_matter(formula):
    X, similar, dissimilar = data("tall")
    options = {"ridge": 0, "t": 0.5} if formula is gmml else {}
    M = formula(X, similar, dissimilar, **options).metric.to_dense()
    scaled = formula(1e4 * X, similar, dissimilar, **options).metric.to_dense()
    np.testing.assert_allclose(scaled * (1 if formula is gmml else 1e8), M, atol=1e-9)


def test_gmml_keeps_its_digits_on_badly_scaled_features():
    X, similar, dissimilar = data("tall")
    X *= np.logspace(-3, 3, 5)
    M = gmml(X, similar, dissimilar, ridge=0, t=0.5).metric.to_dense()
    D = scatter(X, dissimilar)
    units = np.sqrt(np.outer(np.diag(D), np.diag(D)))
    np.testing.assert_allclose(M @ scatter(X, similar) @ M / units, D / units, atol=1e-3)


@pytest.mark.parametrize("formula", [gmml, kissme])
def test_a_singular_scatter_asks_for_a_ridge(formula):
    with pytest.raises(ValueError, match=r"singular\. Raise ridge"):
        formula(*data("wide"), ridge=0)


def test_kissme_warns_of_a_zero_matrix():
    X, similar, _ = data("tall")
    with pytest.warns(UserWarning, match="M = 0"):
        assert kissme(X, similar, similar).metric.rank == 0


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="t must be at most 1"):
        gmml(*data("tall"), t=1.5)
    with pytest.raises(ValueError, match="ridge must not be negative"):
        kissme(*data("tall"), ridge=-1)


def test_rca_whitens_the_rows_within_their_chunks():
    rows = np.random.default_rng(0).normal(size=(14, 3))
    chunks = np.array([0, 0, 0, 5, 5, 2, 2, 2, 2, -1, -1, -1, -1, 9])
    centered = np.vstack([rows[chunks == c] - rows[chunks == c].mean(axis=0) for c in (0, 5, 2)])
    M = closed_forms.rca(rows, chunks).metric.to_dense()
    np.testing.assert_allclose(M, np.linalg.inv(centered.T @ centered / 9))
    fitted = RCA(ridge=0, scale=None).fit(rows, chunks).get_mahalanobis_matrix()
    np.testing.assert_allclose(fitted, M)
    with pytest.raises(ValueError, match="No two rows share a chunk"):
        closed_forms.rca(rows, np.full(14, -1))
    with pytest.raises(ValueError, match=r"singular\. Raise ridge"):
        closed_forms.rca(rows, [0, 0, *range(1, 13)])


@pytest.mark.parametrize("n_features", [3, 30])
def test_lfda_is_its_sums_over_pairs(n_features):
    rows = np.random.default_rng(0).normal(size=(17, n_features))
    y = np.repeat([0, 1, 2], [9, 5, 3])
    sizes, is_same = np.bincount(y)[y], y[:, None] == y
    differences = rows[:, None] - rows
    squares = np.sum(differences**2, axis=2)
    ranked = np.sort(np.where(is_same, squares, np.inf))
    widths = np.sqrt(ranked[np.arange(17), np.minimum(3, sizes - 1)])
    affinity = np.exp(-squares / np.outer(widths, widths))
    weights = is_same * affinity / sizes, np.where(is_same, affinity * (1 / 17 - 1 / sizes), 1 / 17)
    W, B = (np.einsum("ij,ijk,ijl->kl", w, differences, differences) / 34 for w in weights)
    inverse = np.linalg.inv(W + 0.1 * np.eye(n_features))
    M = closed_forms.lfda(rows, y, n_neighbors=3, ridge=0.1).metric.to_dense()
    np.testing.assert_allclose(M, inverse @ B @ inverse, atol=1e-9)
