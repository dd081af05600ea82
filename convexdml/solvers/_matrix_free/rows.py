"""The rows as the matrix-free solver sees them: by their products alone."""

from typing import Any, NamedTuple, Self

from convexdml._base.backend import Backend, Data, cast, is_sparse
from convexdml._base.sparse import multiplier_on


class Rows(NamedTuple):
    """X and its transpose on a device. Each can multiply a dense matrix there."""

    matrix: Any
    transpose: Any

    @classmethod
    def on(cls, backend: Backend, X: Data, dtype: str) -> Self:
        X = cast(X, dtype)
        matrix = multiplier_on(backend, X)
        return cls(matrix, multiplier_on(backend, X.T) if is_sparse(X) else matrix.T)
