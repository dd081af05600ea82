"""A test that takes `backend` runs on each back end. `backend.upload` puts an array there.

`device` and `cuda` are the same fixture for a test that needs only some of them. pyproject.toml
loads this as a plugin, so that the check of a card has it without `tests/conftest.py`.
"""

from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from convexdml._base import cuda as _cuda
from tests.gpu import host_kernels


def _on_each(name, *backends):
    return pytest.fixture(name=name, params=backends)(
        lambda request: request.getfixturevalue(request.param)
    )


backend = _on_each("backend", "host", "strict", "simulated_cuda", "gpu")
device = _on_each("device", "strict", "gpu")
cuda = _on_each("cuda", "simulated_cuda", "gpu")


def pytest_itemcollected(item):
    # The check of a card leaves out the simulated device by this word.
    if "strict" in item.fixturenames:
        item.extra_keyword_matches.add("simulated")


@pytest.fixture
def host():
    return SimpleNamespace(xp=np, where="cpu", upload=np.asarray)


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


@pytest.fixture(scope="session")
def host_libraries(tmp_path_factory):
    if host_kernels.COMPILER is None:
        pytest.skip("no C++ compiler, which runs the CUDA source on the host")
    folder = tmp_path_factory.mktemp("kernels")
    return {name: host_kernels.build(name, folder) for name in ("float32", "float64")}


@pytest.fixture
def simulated_cuda(strict, host_libraries, monkeypatch):
    """The strict device behind the adapter's functions, so that device="cuda" reaches it.

    The kernels are the real source, compiled for the host.
    """
    xp, on_host = strict.xp, strict.xp.Device("CPU_DEVICE")
    array_type = type(strict.upload(0))
    strict.free_bytes, strict.downloads, strict.launches = 2**30, [], []

    def fetch(array):
        return np.asarray(array.to_device(on_host))

    def download(array):
        strict.downloads.append(array.shape)
        return fetch(array)

    def memory_of(value):
        """Return the NumPy array inside a strict one. Any public way to it makes a copy."""
        if isinstance(value, array_type):
            assert value.device == strict.where
            return value._array
        return value

    def launch(name, arguments, *sizes, real=_cuda.launch):
        strict.launches.append(name)
        real(name, [memory_of(argument) for argument in arguments], *sizes)

    def kernel(name, precision):
        return partial(host_kernels.run, host_libraries[precision], name)

    def owns(thing):
        return isinstance(thing, array_type | xp.Device)

    monkeypatch.setattr(_cuda, "owns", owns)
    monkeypatch.setattr(_cuda, "open_device", lambda index: (xp, strict.where))
    monkeypatch.setattr(_cuda, "session", lambda where: nullcontext())
    monkeypatch.setattr(_cuda, "free_bytes", lambda where: strict.free_bytes)
    monkeypatch.setattr(_cuda, "synchronize", lambda where: None)
    monkeypatch.setattr(_cuda, "download", download)
    monkeypatch.setattr(_cuda, "launch", launch)
    monkeypatch.setattr(_cuda, "_kernel", kernel)
    for name in ("packed", "row_major"):
        real = getattr(_cuda, name)
        monkeypatch.setattr(_cuda, name, lambda array, real=real: real(memory_of(array)))
    return strict
