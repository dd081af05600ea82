"""The inner loops: in plain array code, compiled for the CPU, and fused for the GPU."""

from convexdml._base.backend import Backend, Indices
from convexdml._kernels.compiled_graph import CompiledPairGraph, gather_vectors
from convexdml._kernels.cuda_graph import CudaPairGraph
from convexdml._kernels.graph import PairGraph

__all__ = ["PairGraph", "gather_vectors", "pair_graph"]


def pair_graph(backend: Backend, pairs: Indices, n_rows: int) -> PairGraph:
    """Return the fastest graph of the (m, 2) `pairs` that the backend allows."""
    if backend.is_host and backend.has_kernels:
        return CompiledPairGraph(backend, pairs, n_rows)
    if backend.is_cuda and backend.has_kernels:
        return CudaPairGraph(backend, pairs, n_rows)
    return PairGraph(backend, pairs, n_rows)
