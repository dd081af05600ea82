"""Turn class labels of any kind into integer codes or a sparse indicator."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse


def encode_labels(y: Any) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Replace each label by the position of its class.

    Parameters
    ----------
    y : array-like of shape (n,) or (n, 1)
        Strings, booleans, numbers, hashable objects or pandas categories.

    Returns
    -------
    classes : ndarray of shape (n_classes,)
        The distinct labels: sorted, or in order of appearance if they cannot be compared.
    codes : int64 ndarray of shape (n,)
        ``classes[codes]`` equals ``y``.

    Raises
    ------
    ValueError
        If ``y`` is empty or not one-dimensional, or a label is missing or infinite.
    """
    labels = _as_vector(y)
    if labels.dtype == object:
        return _encode_objects(labels)
    if labels.dtype.kind in "fcmM":
        finite = np.isfinite(labels)
        if not finite.all():
            raise _missing_label(labels, int(finite.argmin()))
    classes, codes = np.unique(labels, return_inverse=True)
    return classes, codes.astype(np.int64, copy=False)


def is_multilabel(y: Any) -> bool:
    """Tell whether ``y`` has one column for each label, rather than one label for each row."""
    if sparse.issparse(y):
        return True
    shape = label_array(y).shape
    return len(shape) == 2 and shape[1] > 1


def check_indicator(y: Any) -> sparse.csr_array:
    """Copy a dense or sparse 0/1 matrix of shape (n, n_labels) to canonical boolean CSR."""
    if not sparse.issparse(y):
        y = label_array(y)
        if y.dtype.kind not in "biuf":
            try:
                y = y.astype(np.float64)
            except (TypeError, ValueError) as error:
                raise ValueError(f"A 2-D y must hold only 0 and 1: {error}.") from error
    if y.ndim != 2 or 0 in y.shape:
        raise ValueError(f"A multi-label y must have shape (n, n_labels); got {y.shape}.")
    indicator = sparse.csr_array(y, dtype=np.float64, copy=True)
    indicator.sum_duplicates()
    indicator.eliminate_zeros()
    wrong = np.flatnonzero(indicator.data != 1)
    if wrong.size:
        row = np.searchsorted(indicator.indptr, wrong[0], side="right") - 1
        raise ValueError(
            f"A 2-D y must hold only 0 and 1; row {row} holds {indicator.data[wrong[0]]}."
        )
    return indicator.astype(bool)


def encode_kept(labels: Any, kept: NDArray[np.bool_]) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Encode the `kept` labels. An error about a missing one names its row among all labels."""
    classes, codes = encode_labels(labels[np.where(kept, np.arange(len(kept)), kept.argmax())])
    return classes, codes[kept]


def label_array(y: Any) -> NDArray[Any]:
    """Return y as an array, without turning a number or a NaN among strings into a string."""
    try:
        labels = np.asarray(y)
    except ValueError as error:
        raise ValueError("The rows of y have different lengths.") from error
    if labels.dtype.kind not in "US" or isinstance(y, np.ndarray):
        return labels
    objects = np.asarray(y, dtype=object)
    return labels if all(isinstance(label, str) for label in objects.flat) else objects


def _as_vector(y: Any) -> NDArray[Any]:
    if y is None or sparse.issparse(y):
        raise ValueError(f"y should be a 1d array of class labels; got {type(y).__name__}.")
    labels = label_array(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"y should be a 1d array of class labels; got shape {labels.shape}.")
    if labels.size == 0:
        raise ValueError("y is empty.")
    # A list of strings gives its classes back as Python's own strings.
    return (
        labels if isinstance(y, np.ndarray) or labels.dtype.kind != "U" else labels.astype(object)
    )


def _encode_objects(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int64]]:
    seen: dict[Any, int] = {}
    try:
        codes = np.fromiter((seen.setdefault(label, len(seen)) for label in labels), np.int64)
    except TypeError as error:
        raise ValueError(f"Labels must be hashable: {error}.") from error
    for label, code in seen.items():
        if is_missing(label):
            raise _missing_label(labels, int(np.argmax(codes == code)))
    classes = np.fromiter(seen, dtype=object)
    try:
        order = np.argsort(classes)
    except TypeError:
        return classes, codes
    return classes[order], np.argsort(order).astype(np.int64)[codes]


def is_missing(label: Any) -> bool:
    if isinstance(label, float | np.floating):
        return not np.isfinite(label)
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA has no truth value.
        return True


def _missing_label(labels: NDArray[Any], row: int) -> ValueError:
    return ValueError(
        f"The label of row {row} is {labels[row]}; labels cannot be None, NaN or infinity."
    )
