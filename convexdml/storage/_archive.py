"""The container: a zip of one JSON document and the arrays that it refers to."""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexdml._base.atomic import FilePath, replacing
from convexdml._base.memory import require_memory

FORMAT = 1
PLAIN_KINDS = "biufcmMSU"

_DOCUMENT = "convexdml.json"
_MAX_DEFLATE_RATIO = 1032
_SHORTEST_CODED = 1024
_SAMPLE_BYTES = 2**16


class UnreadableError(ValueError):
    """A file is not damaged, but is foreign or from a later version. The message says which."""


class Writer:
    """Collects arrays, and writes them with the document."""

    def __init__(self) -> None:
        self._arrays: dict[str, NDArray[Any]] = {}

    def add(self, array: NDArray[Any]) -> dict[str, str]:
        """Return the names of the members that will hold `array`, as `Reader.array` takes them."""
        names = {}
        for role, part in _split(array).items():
            names[role] = f"arrays/{len(self._arrays)}.npy"
            self._arrays[names[role]] = part
        return names

    def write(self, path: FilePath, content: dict[str, Any]) -> None:
        document = {"format": FORMAT, "written_by": version("convexdml"), **content}
        text = json.dumps(document, indent=1, allow_nan=False)
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_entry(_DOCUMENT, deflate=True), text)
            for name, array in self._arrays.items():
                entry = _entry(name, deflate=_is_worth_deflating(array))
                with archive.open(entry, "w", force_zip64=array.nbytes > 2**30) as member:
                    np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


class Reader:
    """Reads members, trusting no size that the file declares."""

    def __init__(self, archive: zipfile.ZipFile, file_size: int) -> None:
        self._archive = archive
        self._arrays: dict[tuple[str, str | None], NDArray[Any]] = {}
        if _DOCUMENT not in archive.namelist():
            raise UnreadableError(f"is not a convexdml model: it is a zip without {_DOCUMENT}.")
        if sum(entry.file_size for entry in archive.infolist()) > _MAX_DEFLATE_RATIO * file_size:
            raise ValueError("it declares more data than it can hold")
        self.document: dict[str, Any] = json.loads(self._read(_DOCUMENT))
        found = self.document["format"]
        if type(found) is not int or found < 1:
            raise ValueError("it has no valid format number")
        if found > FORMAT:
            raise UnreadableError(
                f"has format {found}, but this version of convexdml reads formats up to {FORMAT}. "
                "Upgrade convexdml."
            )
        if not isinstance(self.document["metadata"], dict):
            raise ValueError("its metadata is not a JSON object")

    def array(self, data: str, codes: str | None = None) -> NDArray[Any]:
        """Return the member `data`, or its entries at the positions in the member `codes`."""
        if (data, codes) not in self._arrays:
            array = self._read_array(data)
            if codes is not None:
                positions = self._read_array(codes)
                if array.ndim != 1 or array.itemsize != 8 or positions.dtype.kind != "u":
                    raise ValueError(f"{data} and {codes} are not numbers and their codes")
                _require_bytes(8 * positions.size)
                array = array[positions]
            self._arrays[data, codes] = array
        return self._arrays[data, codes]

    def _read(self, name: str) -> bytes:
        entry = self._archive.NameToInfo[name]
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} has an unknown compression")
        _require_bytes(2 * entry.file_size)
        # With a size, no more than that is unpacked. Reaching the end checks the CRC.
        with self._archive.open(entry) as member:
            return member.read(entry.file_size + 1)

    def _read_array(self, name: str) -> NDArray[Any]:
        data = self._read(name)
        header = io.BytesIO(data)
        if np.lib.format.read_magic(header) != (1, 0):
            raise ValueError(f"{name} has an unknown header")
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(header)
        if dtype.kind not in PLAIN_KINDS or not dtype.itemsize:
            raise ValueError(f"{name} does not hold plain values")
        if math.prod(shape) * dtype.itemsize != len(data) - header.tell():
            raise ValueError(f"{name} declares a shape that its data does not have")
        flat = np.frombuffer(data, dtype, offset=header.tell()).astype(dtype.newbyteorder("="))
        return flat.reshape(shape, order="F" if is_fortran else "C")


@contextmanager
def reading(path: FilePath) -> Iterator[Reader]:
    """Open a model file. Whatever is wrong with its content becomes a ValueError that names it."""
    name = os.fspath(path)
    with open(name, "rb") as file:
        if (start := file.read(2)) != b"PK":
            cause = {b"": "it is empty", b"\x80": "it looks like a pickle, which is never read"}
            raise ValueError(
                f"{name} is not a convexdml model: {cause.get(start[:1], 'it is not a zip file')}."
            )
        try:
            with zipfile.ZipFile(file) as archive:
                yield Reader(archive, os.fstat(file.fileno()).st_size)
        except UnreadableError as error:
            raise ValueError(f"{name} {error}") from None
        except MemoryError:
            raise
        except Exception as error:
            # zipfile, zlib, json and NumPy each have their own errors for a bad byte.
            cause_text = f"{error} is missing" if type(error) is KeyError else str(error)
            raise ValueError(
                f"{name} is damaged or incomplete ({cause_text[:200].rstrip('.')}). "
                "Copy it again, or save the model again."
            ) from error


def _require_bytes(n_bytes: int) -> None:
    require_memory(n_bytes // 8, "Loading the model", "Load it on a machine with more.")


def _entry(name: str, *, deflate: bool) -> zipfile.ZipInfo:
    # The default date is fixed, so that one model always gives the same bytes.
    entry = zipfile.ZipInfo(name)
    entry.compress_type = zipfile.ZIP_DEFLATED if deflate else zipfile.ZIP_STORED
    entry.external_attr = 0o644 << 16
    return entry


def _split(array: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Return the array, or where few values fill it, those values and a short code for each."""
    is_numbers = array.dtype.kind in "if" and array.itemsize == 8 and array.flags.c_contiguous
    if is_numbers and array.size >= _SHORTEST_CODED:
        # As bits, NaN equals itself and -0.0 keeps its sign.
        bits = array.view(np.uint64)
        ordered = np.sort(bits, axis=None)
        values = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        if len(values) <= array.size // 4:
            codes = np.searchsorted(values, bits).astype(np.min_scalar_type(len(values) - 1))
            return {"data": values.view(array.dtype), "codes": codes}
    return {"data": array}


def _is_worth_deflating(array: NDArray[Any]) -> bool:
    # A large basis would take long, and shrink by a few percent.
    if array.dtype.kind != "f" or array.nbytes <= _SAMPLE_BYTES:
        return True
    sample = array.flat[:: array.nbytes // _SAMPLE_BYTES]
    return len(np.unique(sample)) < 0.9 * len(sample)
