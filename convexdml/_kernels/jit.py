"""Compiling a loop with Numba. Import this, and the modules that use it, only for a large job.

Numba's own thread pools are unsafe under users' threads or after a fork. So a kernel is a serial
loop over a range that releases the interpreter's lock, and `_threads` shares the ranges out.
"""

import os
from collections.abc import Callable
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from convexdml._base.warning_filters import filters_lock

# Reordering lets a sum vectorise. Infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}}

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    # The last to be registered is taken first, which is the order of `kernel` too.
    for lock in (global_compiler_lock, filters_lock):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )


def kernel(loop: Callable[..., Any]) -> Any:
    """Compile `loop` on its first call, and keep the machine code on disk where that is allowed."""
    try:
        dispatcher = numba.njit(loop, cache=True, **_OPTIONS)
    except RuntimeError:
        # Neither the installation nor the user's cache folder can be written to.
        dispatcher = numba.njit(loop, **_OPTIONS)
    compile_for = dispatcher.compile

    def compile_alone(signature: Any) -> Any:
        with filters_lock:
            try:
                return compile_for(signature)
            except OSError:
                # The disk is full, or the cache cannot be read. What was compiled is still held.
                dispatcher._cache.disable()
                return compile_for(signature)

    dispatcher.compile = compile_alone
    return dispatcher
