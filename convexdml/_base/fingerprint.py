"""Telling one declared problem from another, without minding the last digits.

Scales and weights that are derived from the data round differently on another machine, or when
the rows are summed in another order. So whole numbers and names are hashed, and each column of
floats is reduced to one random combination of its entries, which is compared with a tolerance.

Checkpoints hold fingerprints, so what is hashed must never change. A public class is read by its
name and its attributes. Any other spells out its `stored_form`, and can then be renamed.
"""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from convexdml._base.backend import Floats, blocks, is_sparse, to_host
from convexdml._base.stored import StoredRows, rows_at_a_time

_TOLERANCE = 1e-10

StoredForm: TypeAlias = tuple[str, list[tuple[str, Any]]]


def stored_form(name: str, item: Any, *attributes: str, **others: Any) -> StoredForm:
    """Return what is hashed of an object: a fixed name, some attributes and any other values."""
    return name, sorted(({key: getattr(item, key) for key in attributes} | others).items())


class Fingerprint(NamedTuple):
    """A SHA-256, and for each column of floats a row with its combination and its norm."""

    sha256: str
    sketch: Floats

    @classmethod
    def of(cls, *parts: Any) -> "Fingerprint":
        """Take arrays, numbers, texts, fingerprints, and sequences and objects made of those."""
        digest, sketches = hashlib.sha256(), [np.zeros((0, 2))]
        for piece in _pieces(parts):
            if isinstance(piece, bytes):
                digest.update(piece)
            else:
                sketches.append(piece)
        return cls(digest.hexdigest(), np.concatenate(sketches))

    def matches(self, other: "Fingerprint") -> bool:
        if (self.sha256, self.sketch.shape) != (other.sha256, other.sketch.shape):
            return False
        return bool(np.all(np.abs(self.sketch - other.sketch) <= _TOLERANCE * self.sketch[:, 1:]))


def _pieces(item: Any) -> Iterator[bytes | Floats]:
    if isinstance(item, Fingerprint):
        yield from (item.sha256.encode(), item.sketch)
    elif item is None or isinstance(item, str | int):
        yield f"{item!r};".encode()
    elif isinstance(item, tuple | list):
        yield f"{len(item)} items;".encode()
        for part in item:
            yield from _pieces(part)
    elif is_sparse(item):
        item = to_host(item)
        yield from _pieces((item.shape, item.indptr, item.indices, item.data))
    elif isinstance(item, float) or (hasattr(item, "shape") and hasattr(item, "dtype")):
        yield from _array_pieces(item)
    else:
        own_form = getattr(item, "_stored_form", None)
        yield from _pieces(own_form() if own_form else (type(item).__name__, _declared(item)))


def _array_pieces(array: Any) -> Iterator[bytes | Floats]:
    if not isinstance(array, StoredRows):
        array = np.atleast_1d(to_host(array))
        array = array[:, None] if array.ndim == 1 else array
    yield f"array {array.shape};".encode()
    ranges = blocks(len(array), rows_at_a_time(max(array.shape[1], 1)))
    if array.dtype.kind != "f":
        yield from (array[rows].astype("<i8").tobytes() for rows in ranges)
        return
    # Unlike a Generator's, this stream is the same in every version of NumPy.
    stream = np.random.PCG64(0)
    combinations, squares = np.zeros((2, array.shape[1]))
    for rows in ranges:
        block = np.asarray(array[rows], dtype=np.float64)
        if not np.isfinite(block).all():
            # A missing bound is infinite.
            yield np.isinf(block).tobytes()
            block = np.nan_to_num(block, posinf=0, neginf=0)
        combinations += (stream.random_raw(len(block)) / 2.0**63 - 1) @ block
        squares += np.einsum("ij,ij->j", block, block)
    yield np.column_stack([combinations, np.sqrt(squares)])


def _declared(item: Any) -> list[tuple[str, Any]]:
    """Return the attributes that an object was made with, without those that it has cached."""
    return [
        (name, value)
        for name, value in sorted(getattr(item, "__dict__", {}).items())
        if not isinstance(getattr(type(item), name, None), cached_property)
    ]
