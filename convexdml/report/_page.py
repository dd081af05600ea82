"""The sections of the report, in order."""

import math
import reprlib
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from convexdml import plots
from convexdml._base.atomic import FilePath, replacing
from convexdml._base.backend import Data
from convexdml._base.html import outcome, report_table, result_table, table, text
from convexdml.estimators._base import MetricEstimator, mapping_of, require_transformer
from convexdml.estimators._inputs import read_rows
from convexdml.report._features import feature_table
from convexdml.report._pictures import picture
from convexdml.report._style import STYLE
from convexdml.verification import Report

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_report(
    path: FilePath,
    estimator: MetricEstimator,
    X: Any,
    y: Any,
    *,
    verification: Report | None = None,
    title: str = "Learned metric",
) -> None:
    """Write one self-contained HTML page with the pictures and the verification table.

    Parameters
    ----------
    path : str or path-like
        Where to write. An earlier file stays whole until the new one is.
    estimator : fitted convexdml estimator
        Fresh from `fit`, or loaded.
    X : array-like, DataFrame or sparse matrix of shape (n, d)
        The rows to draw.
    y : array-like of shape (n,), 0/1 matrix of shape (n, n_labels), or None
        Their labels, for the colours.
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
    page = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{text(title)}</title>\n<style>{STYLE}</style>\n<h1>{text(title)}</h1>",
        f"<p>{text(type(estimator).__name__)}, shown on {rows.shape[0]:,} rows of "
        f"{rows.shape[1]:,} features</p>",
        _headline(estimator, verification),
        *_picture_sections(estimator, X, y, rows),
        _verification_section(estimator, verification),
        _details(estimator),
        f"<footer>Made by convexdml {version('convexdml')}</footer>\n</html>\n",
    ]
    with replacing(path) as file:
        file.write("\n".join(page).encode(errors="replace"))


def _is_solved(estimator: MetricEstimator) -> bool:
    return estimator.result_ is not None and estimator.result_.status != "closed_form"


def _was_searched(estimator: MetricEstimator) -> bool:
    return not math.isnan(getattr(estimator, "best_score_", math.nan))


def _headline(estimator: MetricEstimator, verification: Report | None) -> str:
    facts, result = {}, estimator.result_
    if _was_searched(estimator):
        score = "k-NN" if estimator.scoring == "knn" else "mAP"
        facts[f"Held-out {score}"] = f"{estimator.best_score_:.3f}"
        facts[f"Euclidean {score}"] = f"{estimator.euclidean_score_:.3f}"
    facts["Dimensions"] = f"{estimator.n_features_in_:,} → {mapping_of(estimator).width:,}"
    facts["Status"] = "Euclidean" if result is None else outcome(result.status)
    if result is not None and _is_solved(estimator):
        facts["Duality gap"] = f"{result.gap:.1e}"
    if verification is not None:
        facts["Verification"] = outcome(verification.verdict)
    cards = (f"<div><dt>{name}</dt><dd>{text(fact)}</dd></div>" for name, fact in facts.items())
    return f"<dl>{''.join(cards)}</dl>"


def _picture_sections(estimator: MetricEstimator, X: Any, y: Any, rows: Data) -> Iterator[str]:
    yield _section(
        "The data before and after",
        "Each panel shows its own two principal components, with distances true to scale. Rows "
        "that the model was fitted on look better separated than new ones will.",
        picture(plots.before_after, estimator, X, y, size=(9, 3.7), about="Two scatter plots"),
    )
    if _was_searched(estimator):
        yield _section(
            "Choosing the weight",
            "Each candidate's mean score on rows that it was not fitted on.",
            picture(plots.weight_path, estimator, size=(9, 3), about="Score against weight"),
        )
    yield _pair(
        _section(
            "Spectrum",
            "How much the metric stretches each of its directions, in the scaled units.",
            picture(plots.spectrum, estimator, size=(4.3, 3.1), about="The eigenvalues"),
        ),
        _section(
            "Leading features",
            "Each feature's share of the squared distances, leaving correlations aside.",
            feature_table(estimator, rows),
        ),
    )
    if estimator.result_ is not None and estimator.result_.history:
        yield _section(
            "Convergence",
            "The gap is the most by which the answer can miss the optimum.",
            picture(plots.convergence, estimator, size=(9, 2.9), about="Bounds and gap"),
        )


def _verification_section(estimator: MetricEstimator, verification: Report | None) -> str:
    if verification is not None:
        return _section("Verification", "", report_table(verification))
    if _is_solved(estimator):
        return _section("Verification", "Not run: the gap is the solver's own figure.", "")
    return _section("Verification", "Nothing to verify: no solver ran for this metric.", "")


def _details(estimator: MetricEstimator) -> str:
    short = reprlib.Repr()
    short.maxother = short.maxstring = 120
    settings = estimator.get_params(deep=False)
    if settings.get("preprocessor") is not None:
        # Its repr would show rows of the data.
        del settings["preprocessor"]
    rows = [(name, short.repr(value)) for name, value in settings.items()]
    chosen = getattr(estimator, "best_params_", {})
    rows += [(f"chosen {name}", short.repr(value)) for name, value in chosen.items()]
    parameters = _section("Parameters", "", table(rows))
    if estimator.result_ is None:
        return parameters
    return _pair(_section("Result", "", result_table(estimator.result_)), parameters)


def _section(heading: str, caption: str, content: str) -> str:
    return f"<section><h2>{heading}</h2>\n{caption and f'<p>{caption}</p>'}\n{content}</section>"


def _pair(left: str, right: str) -> str:
    return f'<div class="pair">{left}\n{right}</div>'
