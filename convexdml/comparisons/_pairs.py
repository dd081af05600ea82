"""What the comparisons of listed pairs share."""

from numpy.typing import ArrayLike

from convexdml._base.backend import Array, Backend, Data, Indices, take_rows
from convexdml._base.validation import check_indices
from convexdml._kernels import pair_graph
from convexdml.comparisons._base import Listed, Operator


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
