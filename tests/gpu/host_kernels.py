"""Compile the package's CUDA source for the host, and launch it on NumPy arrays."""

import ctypes
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np

from convexdml._base import cuda as _cuda

COMPILER = shutil.which(os.environ.get("CXX", "c++"))

_LETTERS = {"float32": "f", "float64": "d", "int64": "i"}
_STATUSES = ("fine", "the arguments do not fit the kernel", "some lanes missed a shuffle")


def kernel_names(source):
    return re.findall(r"__global__ void (\w+)", source)


def build(precision, folder):
    source = _cuda.kernel_source(precision)
    source += "".join(f"EXPORT({name})\n" for name in kernel_names(source))
    library, header = folder / f"{precision}.so", Path(__file__).with_suffix(".h")
    options = ["-std=c++17", "-O1", "-shared", "-fPIC", "-include", header, "-o", library]
    subprocess.run([COMPILER, *options, "-x", "c++", "-"], input=source, text=True, check=True)
    return ctypes.CDLL(str(library))


def run(library, name, grid, block, arguments):
    """Do as a call of CuPy's RawKernel, and check what a card would not."""
    (n_blocks,), (n_threads,) = grid, block
    assert n_blocks > 0
    assert n_threads % 32 == 0
    words, letters = zip(*map(_word_and_letter, arguments), strict=True)
    words = (ctypes.c_longlong * len(words))(*words)
    status = library[f"run_{name}"](n_blocks, n_threads, words, "".join(letters).encode())
    assert status == 0, f"{name}: {_STATUSES[status]}"


def _word_and_letter(argument):
    if isinstance(argument, np.int64):
        return int(argument), "n"
    if isinstance(argument, np.float64):
        return int(argument.view(np.int64)), "r"
    assert argument.ndim == 2 or argument.flags.c_contiguous
    return argument.ctypes.data, _LETTERS[argument.dtype.name]
