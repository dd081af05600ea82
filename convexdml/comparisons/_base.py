"""What every kind of comparison provides."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convexdml._base.backend import Array, Backend, Data, Indices, take_rows, to_dense
from convexdml._base.validation import check_indices
from convexdml._kernels import pair_graph
from convexdml._kernels.sandwich import sandwich


class Operator(ABC):
    """Comparisons on a device, evaluated through the embedding ``E = X F`` of ``M = F F'``.

    Each comparison is ``<L_i, E E'>`` for a symmetric n x n matrix ``L_i`` that is never stored.
    """

    @abstractmethod
    def measure(self, embedding: Array) -> Array:
        """Return the value of each comparison."""

    @abstractmethod
    def pull_back(self, coefficients: Array, embedding: Array) -> Array:
        """Return ``(sum_i coefficients_i L_i) E``."""

    @abstractmethod
    def sides(self, rows: Data, positions: Array) -> tuple[Data, Data]:
        """Return the vectors (left, right) of the comparisons at `positions`, one a row."""

    def spread(self, coefficients: Array, embedding: Array) -> Array:
        """Like `pull_back`, with each ``L_i`` replaced by a semidefinite bound on its size."""
        return self.pull_back(coefficients, embedding)

    def adjoint(self, coefficients: Array, X: Data) -> Array:
        """Return X' times `pull_back` of X: the gradient in M of the weighted comparisons."""
        return sandwich(X, partial(self.pull_back, coefficients))

    def scatter(self, coefficients: Array, X: Data) -> Array:
        """Return X' times `spread` of X."""
        return sandwich(X, partial(self.spread, coefficients))


class Comparisons(ABC):
    """A linear map from M to m numbers, each of the form ``left' M right``.

    Comparisons hold row indices only. The rows come from the problem that they are part of, so
    nothing stores a vector for each pair. The set of kinds is closed, and the methods of this
    class are internal.
    """

    is_translation_invariant: ClassVar[bool] = True
    is_nonnegative: ClassVar[bool] = False
    is_selectable: ClassVar[bool] = False

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of comparisons."""

    @abstractmethod
    def check_n_rows(self, n_rows: int) -> None:
        """Raise unless the comparisons fit data of `n_rows` rows."""

    @abstractmethod
    def operator_on(self, backend: Backend, n_rows: int) -> Operator:
        """Move the comparisons to a device."""

    def select(self, positions: Indices) -> "Listed":
        """Return the comparisons at `positions`, for a kind that `is_selectable`."""
        raise NotImplementedError

    def total_share(self) -> float:
        """Return how many comparisons a term's weight is spread over."""
        return len(self)

    def to_cvxpy(self, X: Data, matrix: Any) -> Any:
        """Return the comparisons as an expression in the CVXPY variable `matrix`."""
        import cvxpy as cp

        sides = self.operator_on(Backend(), X.shape[0]).sides(X, np.arange(len(self)))
        left, right = map(to_dense, sides)
        return cp.sum(cp.multiply(left @ matrix, right), axis=1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(<{len(self)} comparisons>)"


class RowGather(NamedTuple):
    """Comparisons of the vectors ``X[first] - X[second]``, or with no second, ``X[first]``."""

    first: Indices
    second: Indices | None
    comparisons: Comparisons


class Listed(Comparisons):
    """One comparison for each row of an array of row indices, so that they can be shared out."""

    is_selectable = True

    @abstractmethod
    def __init__(self, indices: Any, /) -> None: ...

    @property
    @abstractmethod
    def row_indices(self) -> Indices:
        """The (m, k) row indices."""

    def __len__(self) -> int:
        return len(self.row_indices)

    def select(self, positions: Indices) -> "Listed":
        return type(self)(self.row_indices[positions])

    def gather(self, positions: slice | Indices) -> RowGather:
        """Return the cheapest way to some of the comparisons, if few of them share a row."""
        return self.gather_rows(positions)

    def gather_rows(self, positions: slice | Indices) -> RowGather:
        """Return some of the comparisons, on the rows that they name."""
        rows, places = np.unique(self.row_indices[positions], return_inverse=True)
        # Any one row serves as the origin, and takes a common offset out.
        origin = rows[[len(rows) // 2]] if self.is_translation_invariant else None
        return RowGather(rows, origin, type(self)(places))


class ListedPairs(Listed):
    """One comparison for each row of an (m, 2) array of row indices."""

    def __init__(self, pairs: ArrayLike) -> None:
        self.pairs = check_indices(pairs, "pairs", 2)

    @property
    def row_indices(self) -> Indices:
        return self.pairs

    def check_n_rows(self, n_rows: int) -> None:
        check_indices(self.pairs, "pairs", 2, n_rows)


class PairOperator(Operator):
    """Measures along the edges of the pairs' graph, and pulls back through one of its matrices."""

    def __init__(self, backend: Backend, pairs: Indices, n_rows: int) -> None:
        self._graph = pair_graph(backend, pairs, n_rows)

    def _ends(self, rows: Data, positions: Array) -> tuple[Data, Data]:
        first, second = (take_rows(rows, take_rows(end, positions)) for end in self._graph.ends)
        return first, second
