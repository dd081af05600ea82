"""Checks of what users pass in. Each error names the argument and the place."""

import math
from collections.abc import Iterable
from datetime import date, time, timedelta
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from convexdml._base.backend import (
    Backend,
    Data,
    Floats,
    Indices,
    blocks,
    cast,
    is_on_host,
    is_sparse,
    namespace,
    refuse_dask,
    to_host,
)
from convexdml._base.stored import as_stored, loaded

_ROWS_AT_A_TIME = 2**14
_COLUMNS_NAMED = 5
# Sums of squares of larger numbers overflow.
_LARGEST = 1e150


def check_number(
    value: Any,
    name: str,
    *,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    strict: bool = False,
) -> float:
    """Return `value` as a finite float within the limits. `strict` excludes the minimum itself."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}.")
    number = float(value)
    if number < minimum or (strict and number == minimum):
        if minimum == 0:
            rule = "be positive" if strict else "not be negative"
        else:
            rule = f"be {'above' if strict else 'at least'} {minimum:g}"
        raise ValueError(f"{name} must {rule}, but is {number:g}.")
    if number > maximum:
        raise ValueError(f"{name} must be at most {maximum:g}, but is {number:g}.")
    return number


def check_count(value: Any, name: str, *, minimum: int = 1) -> int:
    """Return `value` as an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def check_choice(value: Any, name: str, choices: tuple[Any, ...]) -> None:
    """Raise unless `value` is one of `choices`."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_rows(X: Any, name: str = "X") -> Data:
    """Do as `check_data`, but return a large memory map as `StoredRows`."""
    stored = as_stored(X)
    if stored is None:
        return check_data(X, name)
    if stored is not X:
        _check_finite(stored, name, stored.blocks())
    return stored


def check_data(X: Any, name: str = "X") -> Data:
    """Return a finite float32 or float64 matrix, dense or CSR, copying only if it must."""
    refuse_dask(X)
    X = loaded(X)
    if is_sparse(X) and not is_on_host(X):
        # It stays as it is, to say where the work should run.
        check_data(to_host(X), name)
        return X
    if not is_sparse(X) and is_on_host(X):
        X = _to_numeric_array(X, name)
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(
            f"{name} must be a matrix with one sample a row, but has shape {tuple(X.shape)}."
        )
    xp = namespace(X)
    if xp.isdtype(X.dtype, "complex floating"):
        raise ValueError(f"{name} must be real, but holds complex numbers.")
    with Backend.of(X).session():
        if X.dtype not in (xp.float32, xp.float64):
            X = cast(X, "float64")
        if is_sparse(X):
            X = _to_canonical_csr(X)
        _check_finite(X, name, blocks(X.shape[0], _ROWS_AT_A_TIME))
    return X


def check_coefficients(values: Any, name: str, size: int) -> float | Floats:
    """Return one finite number, or a read-only array with one for each comparison."""
    array = _to_numeric_array(to_host(values), name)
    if array.dtype.kind == "c":
        raise ValueError(f"{name} must be real, but holds complex numbers.")
    if array.ndim == 0:
        return check_number(array.item(), name)
    if array.shape != (size,):
        raise ValueError(
            f"{name} must be one number or one for each of the {size} comparisons, "
            f"but has shape {array.shape}."
        )
    if not np.isfinite(array).all():
        place = int(np.argmin(np.isfinite(array)))
        raise ValueError(f"{name} must be finite, but {name}[{place}] is {array[place]}.")
    return frozen(array.astype(np.float64))


def check_indices(indices: Any, name: str, width: int, n_rows: int | None = None) -> Indices:
    """Return a read-only (m, width) array of row indices, with m of at least one."""
    array = _to_numeric_array(to_host(indices), name)
    if array.size == 0:
        raise ValueError(f"{name} is empty, but at least one comparison is needed.")
    if array.ndim != 2 or array.shape[1] != width:
        raise ValueError(
            f"{name} must be an (m, {width}) array of row indices, but has shape {array.shape}."
        )
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must hold integer row indices, but has dtype {array.dtype}.")
    if array.dtype.kind == "f":
        _reject(array, array != np.floor(array), name, "is not an integer row index")
    _reject(array, array < 0, name, "is negative, and so out of range")
    limit = np.iinfo(np.int64).max if n_rows is None else n_rows
    _reject(array, array >= limit, name, f"is out of range for {limit} rows")
    # A read-only array that owns its data needs no copy, and there may be millions of rows.
    is_safe = array.flags.owndata and not array.flags.writeable
    return frozen(array.astype(np.int64, copy=not is_safe))


def check_random_state(random_state: Any) -> np.random.Generator:
    """Return a generator on the host, so that a seed means the same on every device."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "random_state must be None, a non-negative integer, a Generator or a RandomState, "
            f"not {random_state!r}."
        ) from error


def refuse_text(table: Any, name: str) -> None:
    """Raise if columns of a table hold text or dates, naming them and the way out."""
    cells = np.asarray(table, dtype=object)
    if cells.ndim != 2:
        return
    columns = getattr(table, "columns", range(cells.shape[1]))
    examples = (next(filter(_is_text, column), None) for column in cells.T)
    found = [(c, cell) for c, cell in zip(columns, examples, strict=True) if cell is not None]
    if not found:
        return
    (column, cell), *others = found
    more = ", ".join(repr(other) for other, _ in others[:_COLUMNS_NAMED])
    more += f" and {len(others) - _COLUMNS_NAMED} more" if len(others) > _COLUMNS_NAMED else ""
    raise ValueError(
        f"{name} must hold numbers only, but column {column!r} holds {str(cell)[:40]!r}. "
        + (f"Other columns of text or dates: {more}. " if more else "")
        + "Drop such columns, or turn them into numbers with convexdml.tables.TableEncoder."
    ) from None


def _is_text(cell: Any) -> bool:
    if not isinstance(cell, str | bytes | date | time | timedelta):
        return False
    try:
        float(cell)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return True
    return False


def _reject(array: Any, wrong: Any, name: str, fault: str) -> None:
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(f"{name}[{row}, {column}] = {array[row, column]} {fault}.")


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Make an array read-only, and return it."""
    array.flags.writeable = False
    return array


def _to_numeric_array(values: Any, name: str) -> Any:
    if np.ma.is_masked(values):
        place = tuple(int(index) for index in np.argwhere(np.ma.getmaskarray(values))[0])
        raise ValueError(f"{name} has a masked (missing) value at {place}.")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: {_describe_ragged(values)}.") from error
    if array.dtype.kind in "biufc":
        return array
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        refuse_text(values, name)
        raise ValueError(f"{name} must hold numbers only: {error}.") from error


def _describe_ragged(rows: Any) -> str:
    lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
    for place, length in enumerate(lengths):
        if length != lengths[0]:
            return f"row {place} has {length} entries and row 0 has {lengths[0]}"
    return "its entries differ in shape"


def _to_canonical_csr(X: Data) -> Data:
    X = scipy.sparse.csr_array(X)
    if not X.has_canonical_format:
        # SciPy sorts indices in place when it needs them sorted, which would touch the input.
        X = X.copy()
        X.sum_duplicates()
    return X


def _check_finite(X: Data, name: str, ranges: Iterable[slice]) -> None:
    xp = namespace(X)
    limit = min(_LARGEST, float(xp.finfo(X.dtype).max))
    for rows in ranges:
        block = X[rows, :]
        values = block.data if is_sparse(block) else block
        if bool(xp.all((values >= -limit) & (values <= limit))):
            continue
        entries = scipy.sparse.coo_array(to_host(block))
        place = int(np.argmin(np.abs(entries.data) <= limit))
        where = f"at row {rows.start + entries.row[place]}, column {entries.col[place]}"
        if np.isfinite(entries.data[place]):
            raise ValueError(f"{name} contains a number too large to square {where}. Rescale it.")
        found = "NaN" if np.isnan(entries.data[place]) else "infinity"
        raise ValueError(f"{name} contains {found} {where}. Remove or impute it first.")
