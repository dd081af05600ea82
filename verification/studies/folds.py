"""Seeded training, validation and test rows, prepared from the training rows alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from solvers.datasets import draw_by_class, sparse_pca
from verification.studies.sources import Source

_N_TERMS = 5000
_LEAST_CLASS_SIZE = 3
_MOST_CLASSES = 28


class Part(NamedTuple):
    """Rows of shape (n, d), and their labels."""

    rows: Any
    labels: NDArray[Any]


class Fold(NamedTuple):
    """One split of a data set."""

    train: Part
    validation: Part
    test: Part

    def leading(self, n_columns: int) -> "Fold":
        """Keep the first columns: after PCA, the strongest components."""
        return Fold(*(Part(np.ascontiguousarray(rows[:, :n_columns]), y) for rows, y in self))


def principal_fold(source: Source, sizes: tuple[int, int, int], dimension: int, seed: int) -> Fold:
    """Draw at most `sizes` rows from classes of three or more, and take principal components.

    Text is first cut to its 5,000 commonest terms, weighted by tf-idf and scaled to unit norm.
    """
    rng = np.random.default_rng(seed)
    _, codes, class_sizes = np.unique(source.labels, return_inverse=True, return_counts=True)
    is_kept = class_sizes[codes] >= _LEAST_CLASS_SIZE
    pool = np.flatnonzero(is_kept & ~source.is_test)
    # Shuffled recordings would put a validation row's near copies among the training rows.
    pool = np.roll(pool, rng.integers(len(pool))) if source.is_sequence else rng.permutation(pool)
    n_train, n_validation, n_test = sizes
    train = rng.permutation(pool[n_validation:])[:n_train]
    test = rng.permutation(np.flatnonzero(is_kept & source.is_test))[:n_test]
    parts = train, pool[:n_validation], test
    rows = _weighted(source, parts, _N_TERMS)
    if dimension >= min(rows[0].shape):
        raise ValueError(
            f"{dimension} principal components need more training rows and features than that, "
            f"but there are {rows[0].shape[0]} and {rows[0].shape[1]}."
        )
    if sparse.issparse(source.rows):
        projected, held_out = sparse_pca(rows[0], sparse.vstack(rows[1:]), dimension)
        rows = [projected, *np.split(held_out, [n_validation])]
    else:
        pca = PCA(dimension, svd_solver="covariance_eigh").fit(rows[0])
        rows = [pca.transform(part) for part in rows]
    return Fold(*map(Part, rows, (source.labels[part] for part in parts)))


def few_shot_fold(source: Source, per_class: int, n_held_out: int, seed: int) -> Fold:
    """Draw a few training rows from each of the 28 largest classes, and scale rows to unit norm.

    A class gives at most three quarters of its rows outside the test pool. The validation and the
    test part have at most `n_held_out` rows each. Text is weighted by tf-idf, and stays sparse.
    """
    classes, class_sizes = np.unique(source.labels, return_counts=True)
    largest = classes[np.argsort(-class_sizes, kind="stable")[:_MOST_CLASSES]]
    is_kept = np.isin(source.labels, largest)
    pool = np.flatnonzero(is_kept & ~source.is_test)
    train = draw_by_class(pool, source.labels, lambda size: min(per_class, 3 * size // 4), seed)
    rng = np.random.default_rng([seed, per_class])
    held_out = np.setdiff1d(pool, train), np.flatnonzero(is_kept & source.is_test)
    parts = train, *(rng.permutation(rows)[:n_held_out] for rows in held_out)
    rows = map(normalize, _weighted(source, parts, None))
    return Fold(*map(Part, rows, (source.labels[part] for part in parts)))


def _weighted(source: Source, parts: Sequence[NDArray[Any]], n_terms: int | None) -> list[Any]:
    """Return each part's rows. Text takes its vocabulary and its tf-idf from the first part."""
    rows = [source.rows[part] for part in parts]
    if not sparse.issparse(source.rows):
        return rows
    totals = rows[0].sum(axis=0)
    terms = np.sort(np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)][:n_terms])
    tfidf = TfidfTransformer().fit(rows[0][:, terms])
    return [_with_short_indices(tfidf.transform(counts[:, terms])) for counts in rows]


def _with_short_indices(rows: Any) -> Any:
    # The linear SVM takes 32-bit indices only.
    parts = rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return sparse.csr_array(parts, shape=rows.shape)
