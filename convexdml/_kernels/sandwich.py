"""The symmetric product X' S X, for a symmetric S that can only be applied."""

from collections.abc import Callable

from convexdml._base.backend import Array, Backend, Data, blocks, is_on_host, is_sparse, to_dense
from convexdml._base.linalg import symmetrize

STRIP = 128
"""The fewest columns with which a matrix product runs at full speed."""


def sandwich(X: Data, apply: Callable[[Array], Array]) -> Array:
    """Return ``X' apply(X)``, by blocks of columns."""
    backend, (n_rows, order) = Backend.of(X), X.shape
    product = backend.xp.zeros((order, order), dtype=X.dtype, device=backend.device)
    for columns in blocks(order, max(backend.memory_block // n_rows, STRIP)):
        applied = apply(to_dense(X[:, columns]))
        if has_cheap_slices(X):
            fill_strips(product, X, applied, columns.start)
        else:
            product[:, columns] = X.T @ applied
    return symmetrize(product)


def fill_strips(product: Array, X: Array, applied: Array, first_column: int = 0) -> None:
    """Write ``X' applied`` from `first_column` on, computing only what lies below the diagonal."""
    for part in blocks(applied.shape[1], STRIP):
        start, stop = first_column + part.start, first_column + part.stop
        product[start:, start:stop] = X[:, start:].T @ applied[:, part]
        product[start:stop, stop:] = product[stop:, start:stop].T


def has_cheap_slices(X: Data) -> bool:
    """Return whether a product can read some columns in place. CuPy would copy them first."""
    return is_on_host(X) and not is_sparse(X)
