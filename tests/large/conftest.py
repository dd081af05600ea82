import numpy as np
import pytest

from convexdml._base import stored as _stored
from convexdml._problem import problem as _problem


@pytest.fixture
def mapped(tmp_path):
    """Return a read-only memory map of an array."""

    def save(array, name="X.npy"):
        np.save(tmp_path / name, array)
        return np.load(tmp_path / name, mmap_mode="r")

    return save


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Make every memory map count as large, and cut it into many blocks."""
    monkeypatch.setattr(_stored, "LARGEST_LOADED", 0)
    monkeypatch.setattr(_problem, "LARGEST_LOADED", 0)
    monkeypatch.setattr(_stored, "_NUMBERS_AT_A_TIME", 0)
    monkeypatch.setattr(_stored, "_LEAST_ROWS", 29)
