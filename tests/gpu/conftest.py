"""Each test that takes `device` runs on a simulated device, and on a GPU if there is one."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

from convexdml import _cuda


@pytest.fixture
def strict():
    """A device that refuses NumPy operands, silent copies and shapes that depend on data."""
    xp = pytest.importorskip("array_api_strict")
    where = xp.Device("device1")
    with xp.ArrayAPIStrictFlags(boolean_indexing=False, data_dependent_shapes=False):
        yield SimpleNamespace(xp=xp, where=where, upload=lambda a: xp.asarray(a, device=where))


@pytest.fixture
def gpu():
    cupy = pytest.importorskip("cupy", reason="no GPU: CuPy is not installed")
    try:
        xp, where = _cuda.open_device(0)
    except RuntimeError:
        pytest.skip("no GPU: CuPy finds no driver or device")
    return SimpleNamespace(xp=xp, where=where, upload=cupy.asarray)


@pytest.fixture(params=["strict", "gpu"])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def simulated_cuda(strict, monkeypatch):
    """The strict device behind the adapter's functions, so that device="cuda" reaches it."""
    xp, host = strict.xp, strict.xp.Device("CPU_DEVICE")
    array_type = type(strict.upload(0))
    strict.free_bytes, strict.downloads = 2**30, []

    def fetch(array):
        return np.asarray(array.to_device(host))

    def download(array):
        strict.downloads.append(array.shape)
        return fetch(array)

    class Rows:
        def __init__(self, entries, columns, starts, shape):
            self.data, self.pattern, self.shape = entries, (fetch(columns), fetch(starts)), shape

        def __matmul__(self, operand):
            matrix = scipy.sparse.csr_array((fetch(self.data), *self.pattern), shape=self.shape)
            assert matrix.has_canonical_format
            assert operand.shape[1] > 0
            assert matrix.dtype == fetch(operand).dtype
            return strict.upload(np.asfortranarray(matrix @ fetch(operand)))

    def owns(thing):
        return isinstance(thing, array_type | xp.Device)

    monkeypatch.setattr(_cuda, "owns", owns)
    monkeypatch.setattr(_cuda, "open_device", lambda index: (xp, strict.where))
    monkeypatch.setattr(_cuda, "session", lambda where: nullcontext())
    monkeypatch.setattr(_cuda, "free_bytes", lambda where: strict.free_bytes)
    monkeypatch.setattr(_cuda, "download", download)
    monkeypatch.setattr(_cuda, "csr_matrix", Rows)
    return strict


@pytest.fixture(params=["simulated_cuda", "gpu"])
def cuda(request):
    return request.getfixturevalue(request.param)
