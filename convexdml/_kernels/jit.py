"""Compiling a loop with Numba. Import this, and the modules that use it, only for a large job.

Numba's own thread pools are unsafe under users' threads or after a fork. So a kernel is a serial
loop over a range that releases the interpreter's lock, and `run_blocks` shares the ranges out.
"""

from collections.abc import Callable
from typing import Any

import numba

# Reordering lets a sum vectorise. Infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}}

inner_kernel: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(**_OPTIONS)
"""Compiles a function that only other kernels call."""


def kernel(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `loop` on its first call, and keep the machine code on disk where that works."""
    in_memory = inner_kernel(loop)
    try:
        compiled = numba.njit(loop, cache=True, **_OPTIONS)
    except RuntimeError:
        # Neither the installation nor the user's cache folder can be written to.
        compiled = in_memory

    def run(*arguments: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*arguments)
        except OSError:
            # The disk is full, or the cache cannot be read. The loop has not started.
            compiled = in_memory
            return compiled(*arguments)

    return run
