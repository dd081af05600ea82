"""The code of a cluster's workers, on blocks that are on a device."""

from concurrent.futures import Future
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from convexdml import LMNN, MDML, solve, verify
from convexdml._base import cuda as _cuda
from convexdml._base.stored import StoredRows
from convexdml._cluster import Cluster
from convexdml._cluster import dealing as _dealing
from convexdml._problem.problem import place
from tests.gpu.family import FAMILY, X
from tests.problems import blobs

da = pytest.importorskip("dask.array")


def resolve(argument):
    if isinstance(argument, list):
        return list(map(resolve, argument))
    return argument.result() if isinstance(argument, Future) else argument


def submit(function, *arguments, **_):
    future = Future()
    future.set_result(function(*resolve(list(arguments))))
    return future


@pytest.fixture
def inline(monkeypatch):
    """A client that runs each task at once, since a simulated device lives in this process."""
    client = SimpleNamespace(
        submit=submit,
        map=lambda function, *lists, **_: [submit(function, *r) for r in zip(*lists, strict=True)],
        compute=lambda blocks: [submit(block.compute) for block in blocks],
        persist=list,
        gather=resolve,
        nthreads=dict,
    )
    monkeypatch.setattr(Cluster, "current", lambda: Cluster(client))
    monkeypatch.setattr("dask.delayed", lambda function: partial(submit, function))
    monkeypatch.setattr(da, "from_delayed", lambda future, *_: da.from_array(future.result()))


@pytest.mark.parametrize("holds_blocks", [True, False])
@pytest.mark.parametrize("model", [MDML(n_pairs=400), LMNN(n_impostors=2)], ids=["mdml", "lmnn"])
def test_workers_compute_on_their_device(cuda, inline, monkeypatch, model, holds_blocks):
    rows, y = blobs(520, 4)
    rows = da.from_array(rows.astype(np.float32), chunks=(260, 4))
    model.set_params(scale="features", n_components=3, tol=1e-5, random_state=0, device="cpu")
    expected = model.fit(rows, y).result_
    if holds_blocks:
        cut = _dealing._cut
        monkeypatch.setattr(_dealing, "_cut", lambda block, *rest: cut(cuda.upload(block), *rest))
    model.set_params(device="cpu" if holds_blocks else "cuda").fit(rows, y)
    for shard in resolve(model.problem_.shards.shards):
        assert _cuda.owns(shard._blocks[-1].vectors("float32"))
    assert model.result_.objective == pytest.approx(expected.objective, rel=2e-5)
    assert verify(model.problem_, model.result_, tol=1e-5, reference=False).passed


@pytest.mark.parametrize("name", ["mdml-CVND", "mdml-none", "prior", "mlr", "composed"])
def test_stored_rows_go_to_the_device_block_by_block(cuda, monkeypatch, name):
    monkeypatch.setattr("convexdml._problem.problem.LARGEST_LOADED", 0)
    problem = FAMILY[name](StoredRows(X))
    assert place(problem).is_in_parts
    result = solve(problem, tol=1e-5, device="cuda")
    assert verify(FAMILY[name](X), result, tol=1e-5, reference=False).passed
