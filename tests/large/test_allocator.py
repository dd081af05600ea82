import os
import platform
import subprocess
import sys

import pytest

pytest.importorskip("dask")

# glibc's own counter says whether a block of 8 MB got a mapping of its own, as it does by default.
WORKER = """
import ctypes
import numpy as np
from convexdml._cluster.allocator import tune_worker_allocator

class Counters(ctypes.Structure):
    _fields_ = [("values", ctypes.c_int * 10)]

mallinfo = ctypes.CDLL(None).mallinfo
mallinfo.restype = Counters
tune_worker_allocator()
before = mallinfo().values[3]
block = np.empty(2**20)
print(mallinfo().values[3] - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is tuned.")
@pytest.mark.parametrize(
    ("setting", "n_mapped"), [({}, 0), ({"DASK_CONVEXDML__TUNE_ALLOCATOR": "False"}, 1)]
)
def test_a_workers_allocator_is_tuned_unless_that_is_turned_off(setting, n_mapped):
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"} | setting
    assert int(subprocess.check_output([sys.executable, "-c", WORKER], env=environment)) == n_mapped
