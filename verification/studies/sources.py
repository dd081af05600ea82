"""Whole data sets: from the user's folders, from a public source, or shipped with scikit-learn."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.datasets import fetch_20newsgroups, fetch_openml, load_digits
from sklearn.feature_extraction.text import CountVectorizer

from solvers import datasets

_TEST_SHARE = 0.3
_HAR_TRAINING_ROWS, _FASHION_TRAINING_ROWS = 7352, 60_000


@dataclass(frozen=True, eq=False)
class Source:
    """A labelled data set.

    Attributes
    ----------
    rows : ndarray or sparse matrix of shape (n, d)
        Sparse rows are term counts.
    labels : ndarray of shape (n,)
    is_test : ndarray of shape (n,)
        The rows that test rows are drawn from. No split of any study trains or tunes on them.
    is_sequence : bool
        Whether rows near each other are alike, as in recordings of one person after another.
    """

    rows: Any
    labels: NDArray[Any]
    is_test: NDArray[np.bool_]
    is_sequence: bool = False

    @cached_property
    def digest(self) -> str:
        """A fingerprint of the content."""
        rows = self.rows
        parts = (rows.data, rows.indices, rows.indptr) if sparse.issparse(rows) else (rows,)
        digest = hashlib.sha256()
        for part in (*parts, np.unique(self.labels, return_inverse=True)[1], self.is_test):
            digest.update(np.ascontiguousarray(part, dtype=np.float64).data)
        return digest.hexdigest()[:16]


def load_sources(names: Sequence[str], folders: Sequence[Path]) -> dict[str, Source]:
    """Read each named data set from the first folder that has its file, or else fetch it."""
    found = {name: _find(_ORIGINS[name], folders) for name in names}
    sources = {}
    for name, folder in found.items():
        origin = _ORIGINS[name]
        if folder is not None:
            sources[name] = origin.read(folder)
            continue
        assert origin.fetch is not None
        if origin.file is not None:
            click.echo(f"No folder has {origin.file}, so scikit-learn fetches {name}.", err=True)
        try:
            sources[name] = origin.fetch()
        except OSError as error:
            raise ValueError(
                f"Cannot fetch {name} ({error}). Name a folder that has {origin.file} with --data."
            ) from error
    return sources


class _Origin(NamedTuple):
    file: str | None
    read: Callable[[Path], Source]
    fetch: Callable[[], Source] | None


def _find(origin: _Origin, folders: Sequence[Path]) -> Path | None:
    for folder in folders:
        if origin.file is not None and (folder / origin.file).exists():
            return folder
    if origin.fetch is None:
        raise ValueError(
            f"No folder has {origin.file}, and scikit-learn cannot fetch it. Name its folder with "
            "--data, or choose the other data sets with --only."
        )
    return None


def _with_fixed_test_rows(rows: Any, labels: NDArray[Any]) -> Source:
    everything = np.arange(len(labels))
    test = datasets.draw_by_class(everything, labels, lambda size: round(_TEST_SHARE * size), 0)
    return Source(rows, labels, np.isin(everything, test))


def _joined(split: datasets.Split, *, is_sequence: bool = False) -> Source:
    assert split.test is not None
    assert split.test_labels is not None
    labels = np.concatenate([split.train_labels, split.test_labels])
    is_test = np.arange(len(labels)) >= len(split.train_labels)
    return Source(np.vstack([split.train, split.test]), labels, is_test, is_sequence)


def _read_reuters(folder: Path) -> Source:
    counts, labels, _ = datasets.read_counts(folder / "reuters.npz")
    return _with_fixed_test_rows(counts, labels)


def _read_news(folder: Path) -> Source:
    counts, labels, arrays = datasets.read_counts(folder / "news20.npz", "is_test")
    return Source(counts, labels, arrays["is_test"].astype(bool))


def _fetch_news() -> Source:
    train, test = (fetch_20newsgroups(subset=part) for part in ("train", "test"))
    words = CountVectorizer(stop_words="english", min_df=3, dtype=np.float64).fit(train.data)
    labels = np.concatenate([train.target, test.target])
    counts = sparse.csr_array(words.transform([*train.data, *test.data]))
    return Source(counts, labels, np.arange(len(labels)) >= len(train.target))


def _fetch_openml(name: str, n_train: int, *, unit: float = 1, is_sequence: bool = False) -> Source:
    rows, labels = fetch_openml(name, version=1, return_X_y=True, as_frame=False)
    is_test = np.arange(len(labels)) >= n_train
    return Source(rows / unit, labels.astype(np.int64), is_test, is_sequence)


def _uneven_digits() -> Source:
    pixels, labels = load_digits(return_X_y=True)
    places = np.cumsum(np.eye(10, dtype=int)[labels], axis=0).max(axis=1)
    kept = (labels < 5) & ((labels < 2) | (places <= 40))
    return _with_fixed_test_rows(pixels[kept] / 16, labels[kept])


_ORIGINS = {
    "reuters": _Origin("reuters.npz", _read_reuters, None),
    "news": _Origin("news20.npz", _read_news, _fetch_news),
    "har": _Origin(
        "har.npz",
        lambda folder: _joined(datasets.har(folder), is_sequence=True),
        lambda: _fetch_openml("har", _HAR_TRAINING_ROWS, is_sequence=True),
    ),
    "fashion": _Origin(
        "train-images-idx3-ubyte.gz",
        lambda folder: _joined(datasets.fashion(folder)),
        lambda: _fetch_openml("Fashion-MNIST", _FASHION_TRAINING_ROWS, unit=255),
    ),
    "digits": _Origin(None, lambda folder: _uneven_digits(), _uneven_digits),
}
