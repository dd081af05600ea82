"""Letting a Dask worker reuse the memory that it frees."""

import ctypes
import os
import platform
from functools import cache

from convexdml._base.memory import reuse_temporaries

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_worker_allocator() -> None:
    """Do as `reuse_temporaries` on a worker, unless Dask's configuration turns that off.

    Dask sets a variable that makes glibc return freed memory at once, so that a pass takes several
    times as long. With the limits raised, each thread may keep some tens of megabytes.
    """
    import dask

    if dask.config.get("convexdml.tune-allocator", True):
        _raise_limits()


@cache
def _raise_limits() -> None:
    reuse_temporaries()
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_MMAP_THRESHOLD, 2**24)
        set_option(_M_TRIM_THRESHOLD, 2**25)
