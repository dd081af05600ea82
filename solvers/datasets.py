"""Prepare the data of each benchmark workload from the files in a folder.

A dense ``.npz`` file holds ``X`` and ``y``. A sparse one holds raw term counts in CSR form as
``data``, ``indices``, ``indptr`` and ``shape``, and ``y``. ``is_test`` marks a standard split.
Every function takes the folder and a seed, needed or not, and fits on training rows only.
"""

import gzip
import math
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer

Rows: TypeAlias = NDArray[np.float64] | sparse.csr_array

_COUNT_KEYS = ("data", "indices", "indptr", "shape", "y")
_REUTERS_ROWS = (4152, 1779)
_REUTERS_TERMS = 5000
_REUTERS_COMPONENTS = 1000


@dataclass(frozen=True)
class Split:
    """Float64 rows of shape (n, d) with labels of shape (n,). ``test`` is None if none is held."""

    train: Rows
    train_labels: NDArray[Any]
    test: Rows | None
    test_labels: NDArray[Any] | None


def small(folder: Path, seed: int = 0) -> Split:
    """Prepare scikit-learn's 1,797 digits: PCA to 50, mean squared pair distance 1, no test."""
    pixels, labels = load_digits(return_X_y=True)
    rows = PCA(50, svd_solver="full").fit_transform(pixels / 16)
    # Over all pairs of different rows, the mean squared distance is twice the total variance.
    return Split(rows / np.sqrt(2 * rows.var(axis=0, ddof=1).sum()), labels, None, None)


def reuters_1000(folder: Path, seed: int = 0) -> Split:
    """Prepare 4,152 + 1,779 random Reuters documents, from classes of three or more.

    The 5,000 terms that occur most often in the training rows are weighted by tf-idf, scaled to
    unit norm and projected on 1,000 principal components.
    """
    counts, labels, _ = read_counts(folder / "reuters.npz")
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    eligible = np.random.default_rng(seed).permutation(np.flatnonzero(sizes[codes] >= 3))
    if len(eligible) < sum(_REUTERS_ROWS):
        raise ValueError(
            f"{folder / 'reuters.npz'} has {len(eligible)} documents in classes of three or "
            f"more; the workload needs {sum(_REUTERS_ROWS)}."
        )
    train, test, _ = map(np.sort, np.split(eligible, np.cumsum(_REUTERS_ROWS)))
    terms = np.argsort(-counts[train].sum(axis=0), kind="stable")[:_REUTERS_TERMS]
    text = _tfidf_split(counts[:, np.sort(terms)], labels, train, test)
    train_rows, test_rows = sparse_pca(text.train, text.test, _REUTERS_COMPONENTS)
    return Split(train_rows, labels[train], test_rows, labels[test])


def reuters_28(folder: Path, seed: int = 0) -> Split:
    """Prepare the 28 largest Reuters classes as sparse unit tf-idf rows, 766 x 18,933.

    Each class trains on 30 random documents, or three quarters of it if that is fewer.
    Its other documents are test rows.
    """
    counts, labels, _ = read_counts(folder / "reuters.npz")
    classes, sizes = np.unique(labels, return_counts=True)
    largest = classes[np.argsort(-sizes, kind="stable")[:28]]
    pool = np.flatnonzero(np.isin(labels, largest))
    train = draw_by_class(pool, labels, lambda size: min(30, 3 * size // 4), seed)
    return _tfidf_split(counts, labels, train, np.setdiff1d(pool, train))


def news_1500(folder: Path, seed: int = 0) -> Split:
    """Prepare 20 Newsgroups as sparse unit tf-idf rows, 1,500 x 31,053.

    Each class trains on 75 random documents of the standard training part.
    The test rows are the whole standard test part.
    """
    counts, labels, arrays = read_counts(folder / "news20.npz", "is_test")
    is_test = arrays["is_test"].astype(bool)
    train = draw_by_class(np.flatnonzero(~is_test), labels, lambda size: 75, seed)
    return _tfidf_split(counts, labels, train, np.flatnonzero(is_test))


def news_full(folder: Path, seed: int = 0) -> Split:
    """Prepare 20 Newsgroups in its standard split, as sparse unit tf-idf rows, 11,314 x 31,053."""
    counts, labels, arrays = read_counts(folder / "news20.npz", "is_test")
    is_test = arrays["is_test"].astype(bool)
    return _tfidf_split(counts, labels, np.flatnonzero(~is_test), np.flatnonzero(is_test))


def har(folder: Path, seed: int = 0) -> Split:
    """Prepare Human Activity Recognition, 7,352 x 561, in its standard split by subject."""
    return _standard_split(folder / "har.npz")


def letter(folder: Path, seed: int = 0) -> Split:
    """Prepare Letter Recognition, 16,000 x 16, with its standard 4,000 test rows."""
    return _standard_split(folder / "letter.npz")


def fashion(folder: Path, seed: int = 0) -> Split:
    """Prepare Fashion-MNIST / 255, 60,000 x 784, from its four gzipped idx files."""
    return Split(*_read_images(folder, "train"), *_read_images(folder, "t10k"))


def _standard_split(path: Path) -> Split:
    arrays = read_npz(path, "X", "y", "is_test")
    rows, labels = arrays["X"].astype(np.float64), arrays["y"]
    is_test = arrays["is_test"].astype(bool)
    return Split(rows[~is_test], labels[~is_test], rows[is_test], labels[is_test])


def draw_by_class(
    pool: NDArray[np.intp], labels: NDArray[Any], quota: Callable[[int], int], seed: int
) -> NDArray[np.intp]:
    """Return ``quota(size)`` random rows of each class in a pool of row numbers, sorted."""
    rng = np.random.default_rng(seed)
    classes = (pool[labels[pool] == label] for label in np.unique(labels[pool]))
    return np.sort(np.concatenate([rng.permutation(rows)[: quota(len(rows))] for rows in classes]))


def _tfidf_split(
    counts: sparse.csr_array, labels: NDArray[Any], train: NDArray[np.intp], test: NDArray[np.intp]
) -> Split:
    tfidf = TfidfTransformer().fit(counts[train])
    train_rows, test_rows = (sparse.csr_array(tfidf.transform(counts[i])) for i in (train, test))
    return Split(train_rows, labels[train], test_rows, labels[test])


def sparse_pca(
    train: sparse.csr_array, test: sparse.csr_array, n_components: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Project on exact principal axes. The Gram matrix takes less memory than a dense SVD."""
    n_rows = train.shape[0]
    gram = train @ train.T.toarray(order="C")
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    # The transpose is the same matrix in Fortran order, which LAPACK overwrites without a copy.
    values, vectors = linalg.eigh(
        gram.T, subset_by_index=(n_rows - n_components, n_rows - 1), overwrite_a=True
    )
    # The vectors sum to zero, so the rows need no centring here.
    axes = train.T @ (vectors / np.sqrt(values))[:, ::-1]
    # LAPACK builds differ in their choice of signs.
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(n_components)])
    center = train.mean(axis=0) @ axes
    return train @ axes - center, test @ axes - center


def read_counts(
    path: Path, *extra_keys: str
) -> tuple[sparse.csr_array, NDArray[Any], dict[str, NDArray[Any]]]:
    """Return a sparse file's (n, d) term counts, its labels, and all the arrays that were read."""
    arrays = read_npz(path, *_COUNT_KEYS, *extra_keys)
    parts = arrays["data"].astype(np.float64), arrays["indices"], arrays["indptr"]
    return sparse.csr_array(parts, shape=tuple(arrays["shape"])), arrays["y"], arrays


def read_npz(path: Path, *keys: str) -> dict[str, NDArray[Any]]:
    """Return the named arrays of an archive, or raise an error that says what was expected."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {key: archive[key] for key in keys}
    except (OSError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"Cannot read {path}: expected a NumPy archive with the arrays {', '.join(keys)} "
            f"({error})."
        ) from error


def _read_images(folder: Path, part: str) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    images = _read_idx(folder / f"{part}-images-idx3-ubyte.gz", n_axes=3)
    labels = _read_idx(folder / f"{part}-labels-idx1-ubyte.gz", n_axes=1)
    return images.reshape(len(images), -1) / 255, labels.astype(np.int64)


def _read_idx(path: Path, n_axes: int) -> NDArray[np.uint8]:
    advice = (
        f"Cannot read {path}: expected a gzipped idx file of bytes. The train- and t10k- "
        "images and labels are in Debian's package dataset-fashion-mnist"
    )
    try:
        content = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(content, ">u4", count=n_axes, offset=4).tolist()
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise ValueError(f"{advice} ({error}).") from error
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * n_axes)
    if content[:4] != bytes([0, 0, 8, n_axes]) or len(values) != math.prod(shape):
        raise ValueError(f"{advice} (wrong header).")
    return values.reshape(shape)
