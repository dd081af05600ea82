"""What goes into the report. `templates/page.html` lays it out."""

import base64
import io
import math
import reprlib
import warnings
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

from convexdml import plots
from convexdml._base.atomic import FilePath, replacing
from convexdml._base.html import render
from convexdml.estimators._base import MetricEstimator, mapping_of, require_transformer
from convexdml.estimators._comparison import scoring_of
from convexdml.estimators._inputs import read_rows
from convexdml.report._findings import Shown, error_rows
from convexdml.selection._verdict import is_standardizing_best, score_table
from convexdml.verification import Report

# Letters stay letters, so that the browser's fonts draw labels in any script.
_SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "convexdml", "font.size": 9.5}
_MISSING_LETTERS = "Glyph .* missing from|Matplotlib currently does not"
_OWN_FOLDS = "the held-out folds that also chose the metric, which flatters it a little"
_SHOWN_ROWS = (
    "the rows shown, each searching the others. If the model was fitted on them, that flatters it"
)


def write_report(
    path: FilePath,
    estimator: MetricEstimator,
    X: Any,
    y: Any,
    *,
    verification: Report | None = None,
    title: str = "Learned metric",
) -> None:
    """Write one self-contained HTML page: the verdict, errors, neighbours and leading columns.

    The solver's diagnostics and the verification table are folded away below those. A
    `MetricLearnerCV` brings its own held-out scores. Any other estimator is scored on X, so give
    it rows that it was not fitted on.

    Parameters
    ----------
    path : str or path-like
        Where to write. An earlier file stays whole until the new one is.
    estimator : fitted convexdml estimator
        Fresh from `fit`, or loaded.
    X : array-like, DataFrame or sparse matrix of shape (n, d)
        The rows to draw.
    y : array-like of shape (n,), 0/1 matrix of shape (n, n_labels), or None
        Their classes or numbers.
    verification : Report, optional
        What `verify` returned. Without it, the page says that nothing was verified.
    title : str, default="Learned metric"
        The heading.

    Raises
    ------
    ImportError
        Without matplotlib, which the extra ``convexdml[plot]`` installs.
    """
    plots.import_matplotlib("figure")
    if verification is not None and not isinstance(verification, Report):
        raise ValueError(
            f"verification must be a Report from verify, not {type(verification).__name__}."
        )
    require_transformer(estimator, "The report")
    rows = read_rows(estimator, X)
    row_names = X.index if hasattr(X, "columns") else range(rows.shape[0])
    write_page(path, Shown(estimator, X, rows, y, row_names), verification, title)


def write_page(
    path: FilePath,
    shown: Shown,
    verification: Report | None,
    title: str,
    scored: tuple[dict[str, Any], str] | None = None,
) -> None:
    """Write the page. `scored` is held-out findings, with what they were measured on."""
    estimator = shown.estimator
    if scored is None and hasattr(estimator, "held_out_"):
        scored = estimator.held_out_, _OWN_FOLDS
    findings, scored_on = scored or (shown.scores(), _SHOWN_ROWS)
    findings, scoring = findings or {}, scoring_of(estimator)
    page = render(
        "report/templates/page.html",
        title=title,
        estimator=estimator,
        kind=type(estimator).__name__,
        width=mapping_of(estimator).width,
        shown=shown,
        findings=findings,
        scoring=scoring,
        scored_on=scored_on,
        scores=_score_rows(findings),
        errors=error_rows(findings.get("errors") or {}, is_number=scoring == "r2"),
        pictures=_pictures(shown, findings),
        verification=verification,
        parameters=_parameters(estimator),
        version=version("convexdml"),
    )
    with replacing(path) as file:
        file.write(f"{page}\n".encode(errors="replace"))


def _score_rows(findings: dict[str, Any]) -> list[tuple[str, ...]]:
    """Return the header and the rows. With a column for each score, the table fits a phone."""
    if not findings.get("scores"):
        return []
    titles, scores = score_table(findings)
    return list(zip(("", *titles[1:]), *scores, strict=True))


def _parameters(estimator: MetricEstimator) -> dict[str, str]:
    short = reprlib.Repr()
    short.maxother = short.maxstring = 120
    settings = estimator.get_params(deep=False)
    if settings.get("preprocessor") is not None:
        # Its repr would show rows of the data.
        del settings["preprocessor"]
    chosen = getattr(estimator, "best_params_", {})
    settings |= {f"chosen {name}": value for name, value in chosen.items()}
    return {name: short.repr(value) for name, value in settings.items()}


def _pictures(shown: Shown, findings: dict[str, Any]) -> dict[str, str]:
    estimator, standardize = shown.estimator, is_standardizing_best(findings)
    scatter = partial(plots.before_after, estimator, shown.X, shown.y, standardize=standardize)
    pictures = {
        "before_after": _svg(scatter, height=3.7),
        "spectrum": _svg(partial(plots.spectrum, estimator)),
    }
    if not math.isnan(getattr(estimator, "best_score_", math.nan)):
        pictures["weight_path"] = _svg(partial(plots.weight_path, estimator))
    if estimator.result_ is not None and estimator.result_.history:
        pictures["convergence"] = _svg(partial(plots.convergence, estimator))
    return pictures


def _svg(draw: Callable[..., Any], height: float = 2.9) -> str:
    """Return in Base64 the image that ``draw(figure=...)`` makes. It leaves pyplot alone."""
    style, svg = plots.import_matplotlib("style"), io.BytesIO()
    with warnings.catch_warnings(), style.context(["default", _SVG_SETTINGS]):
        warnings.filterwarnings("ignore", _MISSING_LETTERS)
        figure = plots.import_matplotlib("figure").Figure(figsize=(9, height), layout="constrained")
        draw(figure=figure)
        figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None})
    return base64.b64encode(svg.getvalue()).decode()
