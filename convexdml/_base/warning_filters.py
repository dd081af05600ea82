"""Keeping the process's warning filters whole when fits run on several threads.

`warnings.catch_warnings` saves the filters and puts them back. If two threads overlap in it, the
last to leave restores the other's filter, which then stays for good. Much of scikit-learn uses it
too, through ``check_array``, and so do pandas and Numba's compiler.
"""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

filters_lock = threading.RLock()
"""Held around any call that changes the filters for a while."""

if hasattr(os, "register_at_fork"):
    # A child would inherit a lock that nobody releases, and a filter that nobody removes.
    os.register_at_fork(
        before=filters_lock.acquire,
        after_in_parent=filters_lock.release,
        after_in_child=filters_lock.release,
    )


@contextmanager
def holding_filters() -> Iterator[None]:
    """Hold the lock. As a decorator, it suits a function that is mostly calls to pandas."""
    with filters_lock:
        yield


@contextmanager
def ignoring(message: str) -> Iterator[None]:
    """Hide the warnings whose start matches the regular expression `message`."""
    with filters_lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message)
        yield
