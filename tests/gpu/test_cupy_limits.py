"""What the adapter makes of CuPy's version, its memory pool and its errors."""

import sys
from contextlib import nullcontext
from unittest.mock import MagicMock

import numpy as np
import pytest

from convexdml import solve
from convexdml._base import cuda as _cuda
from convexdml._base.backend import Backend
from convexdml._base.memory import require_memory
from tests.gpu.family import FAMILY, X


@pytest.fixture
def mock_cupy(monkeypatch):
    cupy = MagicMock(__version__="14.1.0")
    cupy.cuda.memory.OutOfMemoryError = type("OutOfMemoryError", (MemoryError,), {})
    cupy.cuda.runtime.getDeviceCount.return_value = 1
    for name in ("cupy", "cupyx", "array_api_compat.cupy"):
        monkeypatch.setitem(sys.modules, name, cupy)
    return cupy


@pytest.mark.parametrize("version", ["13.6.0", "14.0.1"])
def test_a_cupy_that_may_sort_wrongly_is_refused(mock_cupy, version):
    mock_cupy.__version__ = version
    with pytest.raises(ImportError, match=f"CuPy 14.1 or newer, not {version}"):
        solve(FAMILY["lrsml"](X), device="cuda")
    with pytest.raises(ImportError, match="or newer"), _cuda.session(nullcontext()):
        pass


@pytest.mark.parametrize("version", ["14.1.0", "14.10.2", "15.0.0a1"])
def test_a_later_cupy_is_taken(mock_cupy, version):
    mock_cupy.__version__ = version
    assert _cuda.open_device(0)[1] is mock_cupy.cuda.Device(0)


@pytest.mark.usefixtures("mock_cupy")
def test_a_plain_memory_error_from_cupy_gets_advice_once():
    session = _cuda.session
    with pytest.raises(MemoryError) as caught, session(nullcontext()), session(nullcontext()):
        exec("raise MemoryError('std::bad_alloc')", {"__name__": "cupy.cuda.thrust"})
    assert str(caught.value).startswith("The GPU ran out of memory (std::bad_alloc). Free it")


@pytest.mark.usefixtures("mock_cupy")
def test_the_hosts_lack_of_memory_is_not_put_down_to_the_gpu():
    with pytest.raises(MemoryError, match=r"^A job needs"), _cuda.session(nullcontext()):
        require_memory(1e18, "A job", "")
    with pytest.raises(MemoryError, match=r"^Unable to allocate"), _cuda.session(nullcontext()):
        np.empty(2**58)


@pytest.mark.parametrize(("limit", "free"), [(0, 1020), (500, 470), (5000, 1020), (10, 0)])
def test_free_memory_is_within_the_pools_cap(mock_cupy, limit, free):
    mock_cupy.cuda.runtime.memGetInfo.return_value = 1000, 2000
    pool = mock_cupy.get_default_memory_pool()
    pool.free_bytes.return_value, pool.used_bytes.return_value = 20, 30
    pool.get_limit.return_value = limit
    assert _cuda.free_bytes(nullcontext()) == free


def test_a_cap_on_the_real_pool_sizes_blocks_and_refusals(gpu):
    pool, backend = sys.modules["cupy"].get_default_memory_pool(), Backend(gpu.xp, gpu.where)
    earlier = pool.get_limit()
    pool.set_limit(size=pool.used_bytes() + 2**24)
    try:
        assert 8 * backend.memory_block < 2**24
        with pytest.raises(MemoryError, match=r"but 0\.02 GB is available"):
            require_memory(2**24, "A job", "", backend)
    finally:
        pool.set_limit(size=earlier)
