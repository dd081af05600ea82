"""A plot as an image inside the page."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

from convexdml._base.html import Markup, text
from convexdml.plots import import_matplotlib

# Letters stay letters, so that the browser's fonts draw labels in any script.
_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "convexdml", "font.size": 9.5}
_MISSING_LETTERS = "Glyph .* missing from|Matplotlib currently does not"


def picture(draw: Callable[..., Any], *data: Any, size: tuple[float, float], about: str) -> Markup:
    """Return the image that ``draw(*data, figure=...)`` makes. It leaves pyplot alone."""
    style, svg = import_matplotlib("style"), io.BytesIO()
    with warnings.catch_warnings(), style.context(["default", _SETTINGS]):
        warnings.filterwarnings("ignore", _MISSING_LETTERS)
        figure = import_matplotlib("figure").Figure(figsize=size, layout="constrained")
        draw(*data, figure=figure)
        figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None})
    encoded = base64.b64encode(svg.getvalue()).decode()
    return Markup(f'<img alt="{text(about)}" src="data:image/svg+xml;base64,{encoded}">')
