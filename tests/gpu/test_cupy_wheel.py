"""What the real CuPy package can confirm without a GPU. `make test-cupy` runs these."""

import ast
import inspect
import operator
import re
from pathlib import Path
from unittest.mock import MagicMock

import pytest

import convexdml
from convexdml import solve
from convexdml._base import cuda as _cuda
from tests.gpu.family import FAMILY, SOLVERS, X
from tests.gpu.host_kernels import kernel_names

cupy = pytest.importorskip("cupy", reason="CuPy is not installed: make test-cupy runs these")
cupyx = pytest.importorskip("cupyx")
sparse = pytest.importorskip("cupyx.scipy.sparse")
xp = pytest.importorskip("array_api_compat.cupy")

PACKAGE = Path(convexdml.__file__).parent


def calls(path, roots):
    """Yield the root's name, the dotted path below it and the node, for each call on a root."""
    for node in ast.walk(ast.parse(path.read_text())):
        names, owner = [], getattr(node, "func", None)
        while isinstance(owner, ast.Attribute) and owner.attr not in roots:
            names.insert(0, owner.attr)
            owner = owner.value
        if isinstance(owner, ast.Call):
            root = "xp" if getattr(owner.func, "id", None) == "namespace" else None
        else:
            root = getattr(owner, "attr", None) or getattr(owner, "id", None)
        if names and root in roots:
            yield root, ".".join(names), node


def bind(function, node):
    if isinstance(function, cupy.ufunc):
        assert (len(node.args), node.keywords) == (function.nin, [])
    elif inspect.isbuiltin(function):
        # A compiled function states its signature in its docstring.
        declared = re.match(r"\w+\((.*?)\)", function.__doc__)[1]
        assert (len(node.args), node.keywords) == (len(declared.split(",")) if declared else 0, [])
    else:
        inspect.signature(function).bind(*node.args, **{word.arg: 0 for word in node.keywords})


def test_each_call_of_the_adapter_fits_cupy():
    roots = {"cupy": cupy, "cupyx": cupyx}
    found = list(calls(PACKAGE / "_base" / "cuda.py", roots))
    assert {"cuda.Device", "errstate", "RawKernel"} <= {name for _, name, _ in found}
    for root, name, node in found:
        function = operator.attrgetter(name)(roots[root])
        if name == "cuda.Device":
            # This compiled class has no signature, but a device can be named without a driver.
            assert function(3).id == 3
        elif name == "RawKernel":
            # Nor has this one. It compiles nothing before its first launch.
            kernel = _cuda._kernel("bin_sums", "float32")
            assert (kernel.name, kernel.code) == ("bin_sums", _cuda.kernel_source("float32"))
        else:
            bind(function, node)
    assert cupy.get_default_memory_pool().free_bytes.__doc__.startswith(
        "MemoryPool.free_bytes(self)"
    )
    assert "get(self, stream=None" in cupy.ndarray.get.__doc__
    inspect.signature(sparse.csr_matrix.get).bind("self")


def test_each_array_call_of_the_package_fits_cupy():
    found = [call for path in PACKAGE.rglob("*.py") for call in calls(path, {"xp"})]
    assert {"take", "linalg.eigh", "argsort"} <= {name for _, name, _ in found}
    for _, name, node in found:
        bind(operator.attrgetter(name)(xp), node)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_nvrtc_compiles_the_kernels_for_sm_90(precision):
    nvrtc, source = cupy.cuda.nvrtc, _cuda.kernel_source(precision)
    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, ["--gpu-architecture=sm_90"])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    else:
        assert nvrtc.getProgramLog(program).strip("\0 \n") == ""
        machine_code = nvrtc.getCUBIN(program)
    finally:
        nvrtc.destroyProgram(program)
    names = kernel_names(source)
    assert {"pair_distances", "laplacian_product"} <= set(names)
    assert all(f".text.{name}\0".encode() in machine_code for name in names)


def test_cupy_objects_are_recognised():
    assert _cuda.owns(cupy.cuda.Device(0))
    assert _cuda.owns(cupy.ndarray.__new__(cupy.ndarray, (0,), _no_init=True))
    for kind in (sparse.csr_matrix, sparse.csc_matrix, sparse.coo_matrix):
        assert _cuda.is_sparse(object.__new__(kind))
    assert not _cuda.owns(X)


@pytest.mark.skipif(cupy.is_available(), reason="there is a GPU")
def test_no_driver_becomes_advice():
    with pytest.raises(RuntimeError, match=r"no usable NVIDIA driver.*nvidia-smi") as caught:
        solve(FAMILY["lrsml"](X), device="cuda")
    assert isinstance(caught.value.__cause__, cupy.cuda.runtime.CUDARuntimeError)


def test_a_missing_device_lists_those_there_are(monkeypatch):
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 2)
    assert _cuda.open_device(1)[1].id == 1
    with pytest.raises(ValueError, match=r"no device 'cuda:2'.*'cuda:0', 'cuda:1', 'cpu'"):
        solve(FAMILY["lrsml"](X), device="cuda:2")


def test_a_session_makes_linear_algebra_raise_and_explains_out_of_memory():
    device = MagicMock()
    with _cuda.session(device):
        assert cupyx.geterr()["linalg"] == "raise"
    with pytest.raises(MemoryError, match="GPU ran out of memory"), _cuda.session(device):
        raise cupy.cuda.memory.OutOfMemoryError(2**40, 0)


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.name)
def test_the_cpu_solvers_run_beside_cupy(solver):
    assert solve(FAMILY["mdml-CVND"](X), solver, tol=1e-2, random_state=0).status == "optimal"
