"""The only module that imports CuPy. It does so on first use."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

# Before this release, a sort that runs out of memory returns a wrong order and no error.
_OLDEST_CUPY = (14, 1)
_WARP = 32
_THREADS_A_BLOCK = 128
_C_TYPES = {"float32": "float", "float64": "double"}
# Asking a dtype for its name takes a third as long as all the rest of `launch`.
_PRECISIONS = {"f": "float32", "d": "float64"}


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
    _require_recent(cupy.__version__)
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


def _require_recent(version: str) -> None:
    # CuPy may have been installed without the extra that asks for this version.
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_CUPY:
        raise ImportError(
            f"A CUDA device needs CuPy 14.1 or newer, not {version}. Upgrade it, "
            "or use device='cpu'."
        )


@contextmanager
def session(device: Any) -> Iterator[None]:
    """Make `device` current, and turn its failures into errors that say what happened."""
    import cupy
    import cupyx

    _require_recent(cupy.__version__)
    try:
        # Without this state, a failed eigh, svd, qr or cholesky returns garbage and no error.
        with device, cupyx.errstate(linalg="raise"):
            yield
    except MemoryError as error:
        # A sort raises a plain MemoryError. So do the host and our refusals, from other modules.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        is_from_cupy = frame.f_globals.get("__name__", "").startswith("cupy")
        if not (is_from_cupy or isinstance(error, cupy.cuda.memory.OutOfMemoryError)):
            raise
        raise MemoryError(
            f"The GPU ran out of memory ({error}). Free it of other work, use fewer rows, "
            "comparisons or features, or use device='cpu'."
        ) from error


@contextmanager
def linalg_errors() -> Iterator[None]:
    """Raise a bad status of cuSOLVER as the error that NumPy has for a failed decomposition."""
    try:
        yield
    except RuntimeError as error:
        # Importing the class would load cuSOLVER, which a solve on the CPU must not need.
        if type(error).__name__ != "CUSOLVERError":
            raise
        raise np.linalg.LinAlgError(f"cuSOLVER failed with {error}") from error


def free_bytes(device: Any) -> int:
    """Return how much can be allocated, counting what CuPy's pool holds for reuse."""
    import cupy

    with device:
        pool = cupy.get_default_memory_pool()
        free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        # CUPY_GPU_MEMORY_LIMIT and `set_limit` cap the pool. Zero stands for no cap.
        if limit := pool.get_limit():
            free = min(free, max(limit - pool.used_bytes(), 0))
        return int(free)


def synchronize(device: Any) -> None:
    """Wait until the device has done all that it was given."""
    device.synchronize()


def card_name(device: Any) -> str:
    """Return the model of the card."""
    import cupy

    return str(cupy.cuda.runtime.getDeviceProperties(device.id)["name"].decode())


def download(data: Any) -> Any:
    """Return a NumPy array or a SciPy sparse matrix."""
    return data.get()


def packed(array: Any) -> Any:
    """Return the array in C order with no gaps, which is a copy only if it must be."""
    return array if array.flags.c_contiguous else array.copy(order="C")


def row_major(matrix: Any) -> tuple[Any, int]:
    """Return the matrix with each row in one piece, and how many numbers apart the rows start.

    A slice of the columns of a matrix in C order needs no copy.
    """
    if matrix.shape[1] > 1 and matrix.strides[1] != matrix.itemsize:
        matrix = matrix.copy(order="C")
    return matrix, matrix.strides[0] // matrix.itemsize


def lanes_for(n_parts: float) -> int:
    """Return how many threads should share an item of so many parts: a power of two, to a warp."""
    lanes = 1
    while lanes < min(n_parts, _WARP):
        lanes *= 2
    return lanes


def launch(name: str, arguments: Sequence[Any], n_items: int, lanes: int = 1) -> None:
    """Start a kernel with `lanes` threads an item, in its first array's precision."""
    # CUDA refuses an empty grid.
    if n_items:
        n_blocks = -(-n_items * lanes // _THREADS_A_BLOCK)
        values = [*arguments, lanes.bit_length() - 1]
        typed = tuple(map(_typed, values))
        kernel = _kernel(name, _PRECISIONS[arguments[0].dtype.char])
        kernel((n_blocks,), (_THREADS_A_BLOCK,), typed)


def _typed(value: Any) -> Any:
    """Return a number as the `int64` or the `double` that a kernel declares it as."""
    if isinstance(value, int | np.integer):
        return np.int64(value)
    return np.float64(value) if isinstance(value, float) else value


def kernel_source(precision: str) -> str:
    """Return the source of all kernels, in "float32" or "float64"."""
    folder = files("convexdml._base") / "cuda_source"
    names = ["common.cuh", *sorted(f.name for f in folder.iterdir() if f.name.endswith(".cu"))]
    parts = [(folder / name).read_text(encoding="utf-8") for name in names]
    return "\n".join([f"typedef {_C_TYPES[precision]} real;", *parts])


@cache
def _kernel(name: str, precision: str) -> Any:
    import cupy

    return cupy.RawKernel(kernel_source(precision), name)
