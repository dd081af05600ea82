"""The inner loops: in plain array code, compiled for the CPU, and fused for the GPU."""

from convexdml._backend import Backend, Indices
from convexdml._kernels.graph import PairGraph

__all__ = ["PairGraph", "pair_graph"]


def pair_graph(backend: Backend, pairs: Indices, n_rows: int) -> PairGraph:
    """Return the fastest graph of the (m, 2) `pairs` that the backend allows."""
    return PairGraph(backend, pairs, n_rows)
