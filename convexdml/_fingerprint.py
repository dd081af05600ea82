"""A hash that tells one declared problem from another."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from convexdml._backend import blocks, is_sparse, to_host
from convexdml._stored import StoredRows, rows_at_a_time


def fingerprint(*parts: Any) -> str:
    """Return the SHA-256 of arrays, numbers, texts, sequences and objects made of those."""
    digest = hashlib.sha256()
    for chunk in _chunks(parts):
        digest.update(chunk)
    return digest.hexdigest()


def _chunks(item: Any) -> Iterator[Any]:
    if item is None or isinstance(item, str | int | float):
        yield f"{item!r};".encode()
    elif isinstance(item, tuple | list):
        yield f"{len(item)} items;".encode()
        for part in item:
            yield from _chunks(part)
    elif is_sparse(item):
        item = to_host(item)
        yield from _chunks((item.shape, item.indptr, item.indices, item.data))
    elif hasattr(item, "shape") and hasattr(item, "dtype"):
        yield from _array_chunks(item)
    else:
        yield from _chunks((type(item).__name__, _declared(item)))


def _array_chunks(array: Any) -> Iterator[Any]:
    # Every array counts as float64, so that it does not matter where or how the rows are held.
    yield f"array {tuple(array.shape)};".encode()
    array = array if isinstance(array, StoredRows) else np.atleast_1d(to_host(array))
    for block in blocks(len(array), rows_at_a_time(max(array.size // max(len(array), 1), 1))):
        yield np.ascontiguousarray(array[block], dtype="<f8").data


def _declared(item: Any) -> list[tuple[str, Any]]:
    """Return the attributes that an object was made with, without those that it has cached."""
    return [
        (name, value)
        for name, value in sorted(vars(item).items())
        if not isinstance(getattr(type(item), name, None), cached_property)
    ]
