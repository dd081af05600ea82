"""Rows that a search by matrix products gets wrong, and a search that uses no such product."""

import numpy as np

KINDS = [
    "plain",
    "ties",
    "near ties",
    "copies",
    "equal",
    "offset",
    "far clusters",
    "mixed columns",
    "mixed rows",
    "huge",
    "tiny",
    "sorted",
]


def awkward_rows(kind, rng, shape):
    X = rng.normal(size=shape)
    copies = X[rng.integers(5, size=len(X))]
    return {
        "plain": X,
        "ties": rng.integers(4, size=shape).astype(float),
        # Float32 cannot tell these apart, nor the rows of one cluster.
        "near ties": copies + 1e-9 * X,
        "far clusters": X + 1e8 * rng.integers(2, size=(len(X), 1)),
        "copies": copies,
        "equal": np.ones(shape),
        "offset": X + 1e8,
        "mixed columns": X * 10.0 ** rng.integers(-3, 4, size=shape[1]),
        "mixed rows": X * 10.0 ** rng.integers(-60, 60, size=(len(X), 1)),
        "huge": 1e148 * X,
        "tiny": 1e-148 * X,
        "sorted": np.sort(X, axis=0),
    }[kind]


def all_distances(queries, rows, metric="euclidean"):
    """Return every distance, and how far another order of its sum could move it."""
    queries, rows = np.float64(queries), np.float64(rows)
    if metric == "cosine":
        lengths = (np.linalg.norm(X, axis=1, keepdims=True) for X in (queries, rows))
        queries, rows = (
            X / np.where(n, n, 1) for X, n in zip((queries, rows), lengths, strict=True)
        )
    terms = (queries[:, None] - rows) ** 2 if metric == "euclidean" else -queries[:, None] * rows
    return terms.sum(axis=2), 1e-14 * np.abs(terms).sum(axis=2)


def assert_nearest(found, distances, rounding, rows):
    """Check a search against all `distances`, in which a row that it may not find is infinite."""
    count = found.rows.shape[1]
    order = np.argsort(distances, axis=1, stable=True)[:, :count]
    assert np.all(found.distances[:, order.shape[1] :] == np.inf)
    places, values = (part[:, : order.shape[1]] for part in found)
    expected = np.take_along_axis(distances, order, axis=1)
    is_found = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(values), is_found)
    asking, places, order = np.nonzero(is_found)[0], places[is_found], order[is_found]
    assert len(set(zip(asking, places, strict=True))) == len(places)
    allowed = rounding[asking, places] + rounding[asking, order]
    assert np.all(np.abs(values[is_found] - expected[is_found]) <= allowed)
    assert np.all(np.abs(distances[asking, places] - expected[is_found]) <= allowed)
    # Copies of a row tie under any rounding, so the lower one must be there, and come first.
    is_copy = np.all(rows[:, None] == rows, axis=2)
    for query in range(len(distances)):
        open_rows = np.isfinite(distances[query])
        for row in places[asking == query]:
            assert not np.any(is_copy[row, :row] & open_rows[:row])
            open_rows[row] = False


def assert_exact_on(search, kind, metric, seed=0):
    """Hold ``search(rows, queries, metric, count, own)`` to the brute-force answer."""
    rng = np.random.default_rng(seed)
    for n_rows, width, count in [(7, 1, 9), (70, 3, 1), (301, 33, 6)]:
        X = awkward_rows(kind, rng, (n_rows + 20, width))
        rows = X[:n_rows]
        for queries, own in ((X[n_rows:], None), (rows[::3], np.arange(n_rows)[::3])):
            distances, rounding = all_distances(queries, rows, metric)
            if own is not None:
                distances[np.arange(len(own)), own] = np.inf
            found = search(rows, queries, metric, count, own)
            assert_nearest(found, distances, rounding, rows)
            if kind in ("ties", "equal") and metric != "cosine":
                # Whole numbers are not rounded at all.
                order = np.argsort(distances, axis=1, stable=True)[:, : min(count, n_rows - 1)]
                np.testing.assert_array_equal(found.rows[:, : order.shape[1]], order)
