"""Where arrays live. All numerical code reaches its array library through this module."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

import array_api_compat
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from convexdml._base import cuda

Array: TypeAlias = Any
"""An array of any library that follows the array API standard."""
Data: TypeAlias = Any
"""An `Array` or a sparse matrix, with one sample a row."""
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]

_CACHE_BLOCK = 2**16
_MEMORY_BLOCK = 2**22
_LARGEST_DEVICE_BLOCK = 2**27


def is_sparse(data: Data) -> bool:
    """Return whether `data` is a sparse matrix."""
    return bool(scipy.sparse.issparse(data)) or cuda.is_sparse(data)


def is_dask(data: Any) -> bool:
    """Return whether `data` is a Dask collection, without importing Dask."""
    return hasattr(type(data), "__dask_graph__")


def refuse_dask(data: Any) -> None:
    """Raise where a Dask collection would be loaded whole."""
    if is_dask(data):
        raise ValueError(
            "A Dask collection cannot be used here. MDML and LMNN fit on one, and every estimator "
            "transforms one. For anything else, pass a sample of its rows after .compute()."
        )


def is_on_host(data: Data) -> bool:
    """Return whether NumPy can read `data` without a transfer."""
    if isinstance(data, np.ndarray | np.generic):
        return True
    return not (array_api_compat.is_array_api_obj(data) or cuda.is_sparse(data))


def namespace(data: Data) -> Any:
    """Return the array library that `data` belongs to."""
    return np if is_on_host(data) else array_api_compat.array_namespace(data)


def to_host(data: Data) -> Any:
    """Return `data` as a NumPy array or a SciPy sparse matrix."""
    refuse_dask(data)
    if is_on_host(data):
        return data
    if cuda.owns(data):
        copy = cuda.download(data)
        return scipy.sparse.csr_array(copy) if is_sparse(copy) else copy
    host = namespace(data).__array_namespace_info__().default_device()
    return np.asarray(array_api_compat.to_device(data, host))


def fetch(data: Data) -> Any:
    """Do as `to_host`, and bring a Dask array here too."""
    return np.asarray(data) if is_dask(data) else to_host(data)


def to_dense(data: Data) -> Array:
    """Return `data` as a dense array on its own device."""
    return data.toarray() if is_sparse(data) else data


def cast(data: Data, dtype: str) -> Data:
    """Return `data` in the named precision, with no copy if it has that already."""
    if is_sparse(data):
        return data.astype(dtype, copy=False)
    xp = namespace(data)
    return xp.astype(data, getattr(xp, dtype), copy=False)


def take_rows(data: Data, rows: Array) -> Data:
    """Return the given rows of a dense or sparse matrix."""
    return data[rows] if is_sparse(data) else namespace(data).take(data, rows, axis=0)


def blocks(length: int, size: int) -> Iterator[slice]:
    """Cut ``range(length)`` into slices of at most `size` items, and of at least one."""
    size = max(size, 1)
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


@dataclass(frozen=True)
class Backend:
    """An array library and one of its devices.

    Without `has_kernels`, all work is done in plain array code, as an independent check needs.
    On the host, a pass over fewer than `least_compiled` numbers is too: loading Numba takes as long
    as a hundred such passes.
    """

    xp: Any = np
    device: Any = "cpu"
    has_kernels: bool = True
    least_compiled: float = 2**22

    @classmethod
    def of(cls, data: Data) -> "Backend":
        """Return the backend that holds `data`."""
        if is_on_host(data):
            return cls()
        array = data.data if cuda.is_sparse(data) else data
        return cls(namespace(array), array_api_compat.device(array))

    @classmethod
    def choose(cls, device: "str | Backend", data: Data) -> "Backend":
        """Return the named device. "cpu" moves nothing, so data on a device stays there."""
        if isinstance(device, Backend):
            return device
        named = re.fullmatch(r"cpu|cuda(?::(\d+))?", device) if isinstance(device, str) else None
        if named is None:
            raise ValueError(f"device must be 'cpu', 'cuda' or such as 'cuda:1', not {device!r}.")
        if is_dask(data):
            # Each worker chooses for its own blocks, and the client needs no device.
            return cls()
        home = cls.of(data)
        if device == "cpu" or (device == "cuda" and home.is_cuda):
            return home
        return cls(*cuda.open_device(int(named[1] or 0)))

    @property
    def is_host(self) -> bool:
        return self.xp is np

    @property
    def is_cuda(self) -> bool:
        return cuda.owns(self.device)

    @property
    def memory_block(self) -> int:
        """How many numbers a temporary may hold."""
        if not self.is_cuda:
            return _MEMORY_BLOCK
        # Several temporaries live at once. A power of two keeps the blocks, and so the rounding,
        # the same from run to run.
        room = max(cuda.free_bytes(self.device) // (8 * 16), 1)
        return min(1 << (room.bit_length() - 1), _LARGEST_DEVICE_BLOCK)

    @property
    def cache_block(self) -> int:
        """How many numbers a pass that is bound by memory traffic should take at a time."""
        return _CACHE_BLOCK if self.is_host else self.memory_block

    def session(self) -> AbstractContextManager[None]:
        """Return the context in which to compute on this device."""
        return cuda.session(self.device) if self.is_cuda else nullcontext()

    def upload(self, data: Data) -> Data:
        """Return `data` on this device, with its own dtype. Off the host it is dense."""
        if self.is_host:
            return to_host(data)
        if not is_sparse(data):
            return self.xp.asarray(data, device=self.device)
        data = to_host(data)
        dense = self.zeros(*data.shape, dtype=data.dtype.name)
        for rows in blocks(data.shape[0], _MEMORY_BLOCK // data.shape[1]):
            dense[rows, :] = self.upload(data[rows].toarray())
        return dense

    def zeros(self, *shape: int, dtype: str = "float64") -> Array:
        return self.xp.zeros(shape, dtype=getattr(self.xp, dtype), device=self.device)

    def eye(self, order: int, dtype: str = "float64") -> Array:
        return self.xp.eye(order, dtype=getattr(self.xp, dtype), device=self.device)
