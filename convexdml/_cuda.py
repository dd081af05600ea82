"""The only module that imports CuPy. It does so on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def owns(data: Any) -> bool:
    """Return whether `data` is a CuPy array, sparse matrix or device, without importing CuPy."""
    return type(data).__module__.partition(".")[0] in ("cupy", "cupyx")


def is_sparse(data: Any) -> bool:
    """Return whether `data` is a CuPy sparse matrix."""
    return type(data).__module__.startswith("cupyx.scipy.sparse")


def open_device(index: int) -> tuple[Any, Any]:
    """Return the array namespace and the device of a GPU, or say what stands in the way."""
    try:
        import array_api_compat.cupy as xp
        import cupy
    except ImportError as error:
        raise ImportError(
            "A CUDA device needs CuPy. Install this package with the extra 'cuda12' or 'cuda13', "
            "to match the CUDA version that nvidia-smi shows, or use device='cpu'."
        ) from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"CuPy is installed, but finds no usable NVIDIA driver or GPU ({error}). Check that "
            "nvidia-smi works and shows a CUDA version no older than CuPy's, or use device='cpu'."
        ) from error
    if index >= count:
        names = ", ".join(f"'cuda:{other}'" for other in range(count))
        raise ValueError(f"There is no device 'cuda:{index}'. Use one of {names}, 'cpu'.")
    return xp, cupy.cuda.Device(index)


@contextmanager
def session(device: Any) -> Iterator[None]:
    """Make `device` current, and turn its failures into errors that say what happened."""
    import cupy
    import cupyx

    try:
        # Without this state, a failed eigh, svd, qr or cholesky returns garbage and no error.
        with device, cupyx.errstate(linalg="raise"):
            yield
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise MemoryError(
            f"The GPU ran out of memory ({error}). Free it of other work, use fewer rows, "
            "comparisons or features, or use device='cpu'."
        ) from error


def free_bytes(device: Any) -> int:
    """Return how much can be allocated, counting what CuPy's pool holds for reuse."""
    import cupy

    with device:
        free, _ = cupy.cuda.runtime.memGetInfo()
        return int(free + cupy.get_default_memory_pool().free_bytes())


def card_name(device: Any) -> str:
    """Return the model of the card."""
    import cupy

    return str(cupy.cuda.runtime.getDeviceProperties(device.id)["name"].decode())


def download(data: Any) -> Any:
    """Return a NumPy array or a SciPy sparse matrix."""
    return data.get()


def csr_matrix(entries: Any, columns: Any, starts: Any, shape: tuple[int, int]) -> Any:
    """Return a sparse matrix whose columns are sorted and distinct in each row.

    Building one synchronises, so callers keep it and replace its `data`.
    """
    import cupyx.scipy.sparse

    matrix = cupyx.scipy.sparse.csr_matrix((entries, columns, starts), shape=shape)
    matrix.has_canonical_format = True
    return matrix
