"""The package loads a library only when something needs it."""

import subprocess
import sys
from importlib.metadata import version

import pytest

import convexdml


def test_the_public_names_load_no_optional_or_slow_library():
    code = "import sys; from convexdml import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "convexdml.plots" in loaded
    assert not {"cupy", "cvxpy", "dask", "faiss", "jinja2", "matplotlib", "numba"} & set(loaded)


def test_the_version_is_a_name_and_a_typo_is_not():
    assert convexdml.__version__ == version("convexdml")
    with pytest.raises(AttributeError, match="MDMX"):
        convexdml.MDMX  # noqa: B018
