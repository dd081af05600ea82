"""How evenly, and in how few dimensions, a metric serves large and small classes."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from convexdml._base.backend import blocks
from convexdml._base.validation import check_count, check_number
from convexdml._kernels.gallery import Gallery
from convexdml._kernels.nearest import nearest
from convexdml.evaluation._retrieval import float_rows, label_indicator


class FrequencySplit(NamedTuple):
    """The labels of the frequent classes and of the others."""

    frequent: NDArray[Any]
    infrequent: NDArray[Any]


def split_by_frequency(labels: Any, *, threshold: float = 1000) -> FrequencySplit:
    """Split the classes into those with more than ``threshold`` examples and the rest.

    Parameters
    ----------
    labels : array-like of shape (n,) or (n, n_labels)
        Classes, or a 0/1 indicator, whose classes are its column numbers.
    threshold : float, default=1000
        The largest size of an infrequent class.

    Returns
    -------
    FrequencySplit
        Two arrays of labels, each fit for the ``classes`` option of :func:`pair_auc`.
    """
    if not isinstance(threshold, Real) or not float(threshold) >= 0:
        raise ValueError(f"threshold must be a non-negative number; got {threshold!r}.")
    classes, indicator = label_indicator(labels)
    sizes = indicator.sum(axis=0)
    return FrequencySplit(classes[sizes > threshold], classes[sizes <= threshold])


def balance_score(*, frequent_auc: float, infrequent_auc: float) -> float:
    """Return ``|infrequent_auc / frequent_auc - 1|``, this package's definition of balance.

    Parameters
    ----------
    frequent_auc, infrequent_auc : float
        The same kind of area, for queries from frequent and from infrequent classes.

    Returns
    -------
    float
        Zero when both kinds of class are served equally well.
    """
    check_number(frequent_auc, "frequent_auc", minimum=0, maximum=1)
    check_number(infrequent_auc, "infrequent_auc", minimum=0, maximum=1)
    if frequent_auc == 0:
        raise ValueError("frequent_auc is 0, so the ratio is undefined.")
    return float(abs(infrequent_auc / frequent_auc - 1))


def compactness(auc: float, n_components: int) -> float:
    """Return ``auc / n_components``, this package's definition of compactness.

    Parameters
    ----------
    auc : float
        An area from :func:`pair_auc`.
    n_components : int
        The number of projection vectors that reach it.

    Returns
    -------
    float
        Larger is more compact.
    """
    check_number(auc, "auc", minimum=0, maximum=1)
    return float(auc / check_count(n_components, "n_components"))


def imbalance_factor(rows: Any, labels: Any) -> float:
    """Return the largest squared distance between two class means over the smallest.

    Parameters
    ----------
    rows : array-like or sparse matrix of shape (n, d)
        Transformed rows.
    labels : array-like of shape (n,) or (n, n_labels)
        Classes, or a 0/1 indicator: a row then counts in the mean of each of its labels.

    Returns
    -------
    float
        At least 1, and infinite if two means coincide.
    """
    rows = float_rows(rows, "rows")
    _, indicator = label_indicator(labels, rows.shape[0])
    sizes = indicator.sum(axis=0)
    used = np.flatnonzero(sizes)
    if len(used) < 2:
        raise ValueError("The imbalance factor needs more than one class.")
    means = sparse.diags_array(1 / sizes[used]) @ (indicator.T.tocsr()[used] @ rows)
    gallery = Gallery(means)
    chunks = blocks(len(used), gallery.block_entries // len(used))
    largest = max(gallery.distances(means[chunk]).max() for chunk in chunks)
    smallest = nearest(gallery, means, 1, own=np.arange(len(used))).distances.min()
    return max(1.0, float(largest) / float(smallest)) if smallest > 0 else np.inf
