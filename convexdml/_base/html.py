"""HTML from the package's templates, for notebooks and for the report. Every value is escaped."""

from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import jinja2


def render(template: str, **values: Any) -> str:
    """Fill in the template at this path below the package."""
    return _environment().get_template(template).render(values)


def result_table(result: Any) -> str:
    """Return a `Result` as a table."""
    return render("_base/templates/result.html", result=result)


def report_table(report: Any) -> str:
    """Return a verification `Report` as its verdict and a table of its checks."""
    return render("_base/templates/checks.html", report=report)


@cache
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("convexdml", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # As in {{ gap | format(".1e") }}. Jinja's own filter of this name has no thousands marks.
    environment.filters["format"] = format
    return environment
