"""The settings of the site that ``make docs`` builds."""

from importlib.metadata import version as installed_version
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx

project = "convexdml"
release = installed_version(project)
html_title = f"{project} {release}"
html_theme = "furo"
html_show_copyright = html_show_sourcelink = False
html_math_renderer = "mathml"

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autosummary", "sphinx_click"]
templates_path = ["_templates"]
default_role = "code"
smartquotes = False
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autosummary_ignore_module_all = False
autodoc_typehints = "none"
numpydoc_show_class_members = False

# The solvers call further members of an objective's parts, which are not public.
_PUBLIC_MEMBERS = {
    "convexdml.comparisons": "",
    "convexdml.constraints": "",
    "convexdml.losses": "value subgradient prox conjugate to_cvxpy total gradient expression",
    "convexdml.regularizers": (
        "value subgradient prox conjugate to_cvxpy rest_value "
        "penalty slope inverse_slope shrink expression"
    ),
    "convexdml.solvers": "refusal iterate value gradient prox project",
}
autosummary_context = {"public_members": _PUBLIC_MEMBERS}


def _write_mathml(writer: Any, node: nodes.Element) -> None:
    if isinstance(node, nodes.math_block):
        mathml = convert(node.astext(), display="block")
        writer.body.append(f'<div class="math-wrapper" style="padding: 0.6em 0">{mathml}</div>')
    else:
        writer.body.append(convert(node.astext()))
    raise nodes.SkipNode


def _skip_routing(app: Sphinx, what: str, name: str, *details: Any) -> bool | None:
    """Leave out the methods that scikit-learn generates for metadata routing."""
    return True if name.startswith("set_") and name.endswith("_request") else None


def setup(app: Sphinx) -> None:
    """Write formulas as MathML, which a browser shows with no script and no network."""
    app.add_html_math_renderer("mathml", (_write_mathml, None), (_write_mathml, None))
    app.connect("autodoc-skip-member", _skip_routing)
