"""Convex distance and similarity metric learning, with a duality gap for every answer."""

from lazy_loader import attach_stub as _attach_stub

from convexdml._migrations import paths as _paths  # noqa: F401 - Old pickles need its finder.

# Each name in `__init__.pyi` loads on first use, so that the command starts at once.
_public_name, __dir__, __all__ = _attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    return _public_name(name)
