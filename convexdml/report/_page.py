"""The sections of the report, in order."""

import math
import reprlib
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

from convexdml import plots
from convexdml._base.atomic import FilePath, replacing
from convexdml._base.html import outcome, report_table, result_table, table, text
from convexdml.estimators._base import MetricEstimator, mapping_of, require_transformer
from convexdml.estimators._comparison import scoring_of
from convexdml.estimators._inputs import read_rows
from convexdml.evaluation._verdict import is_standardizing_best, score_table
from convexdml.report._findings import Shown, error_table
from convexdml.report._pictures import picture
from convexdml.report._style import STYLE
from convexdml.verification import Report

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_OPTIMAL = (
    "The status “optimal” means that the training problem was solved to its tolerance, with a "
    "proof. It does not mean that the metric is good on new rows: the verdict above judges that."
)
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
    page = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{text(title)}</title>\n<style>{STYLE}</style>\n<h1>{text(title)}</h1>",
        f"<p>{text(type(estimator).__name__)}, shown on {shown.rows.shape[0]:,} rows of "
        f"{estimator.n_features_in_:,} features</p>",
        *(_verdict(findings, scored_on) if findings else ()),
        *_uses(shown, findings or {}),
        f"<h2>The solver</h2>\n<p>{_OPTIMAL}</p>",
        f"<details><summary>Diagnostics{_status_line(estimator, verification)}</summary>",
        _headline(estimator, verification),
        *_diagnostics(estimator),
        _verification_section(estimator, verification),
        _details(estimator),
        f"</details>\n<footer>Made by convexdml {version('convexdml')}</footer>\n</html>\n",
    ]
    with replacing(path) as file:
        file.write("\n".join(page).encode(errors="replace"))


def _is_solved(estimator: MetricEstimator) -> bool:
    return estimator.result_ is not None and estimator.result_.status != "closed_form"


def _was_searched(estimator: MetricEstimator) -> bool:
    return not math.isnan(getattr(estimator, "best_score_", math.nan))


def _headline(estimator: MetricEstimator, verification: Report | None) -> str:
    facts, result = {}, estimator.result_
    facts["Dimensions"] = f"{estimator.n_features_in_:,} → {mapping_of(estimator).width:,}"
    facts["Status"] = "Euclidean" if result is None else outcome(result.status)
    if result is not None and _is_solved(estimator):
        facts["Duality gap"] = f"{result.gap:.1e}"
    if verification is not None:
        facts["Verification"] = outcome(verification.verdict)
    cards = (f"<div><dt>{name}</dt><dd>{text(fact)}</dd></div>" for name, fact in facts.items())
    return f"<dl>{''.join(cards)}</dl>"


def _verdict(findings: dict[str, Any], scored_on: str) -> Iterator[str]:
    kind = "verdict helped" if findings["helped"] else "verdict"
    yield f'<p class="{kind}">{text(findings["verdict"])}</p>'
    if findings["scores"]:
        titles, scores = score_table(findings)
        # With a column for each score, the table fits a phone.
        header, *rows = zip(("", *titles[1:]), *scores, strict=True)
        caption = f"Measured on {text(scored_on)}. The gain is over the best plain metric."
        yield _section("Scores", caption, table(rows, header))


def _uses(shown: Shown, findings: dict[str, Any]) -> Iterator[str]:
    estimator, scoring = shown.estimator, scoring_of(shown.estimator)
    if findings.get("errors"):
        heading, caption = {
            "knn": ("Errors by class", "The share of each class that its neighbours get wrong."),
            "map": ("Errors by class", "One minus each class's mean average precision."),
            "r2": ("Errors by range", "The root mean squared error, in the target's own unit."),
        }[scoring]
        yield _section(heading, caption, error_table(findings["errors"], is_number=scoring == "r2"))
    yield _section(
        "Example neighbours",
        f"A row in bold, and then its nearest among {len(shown.sample):,} of the rows shown. Rows "
        "that the model was fitted on agree more than new ones will.",
        f'<div class="examples">{shown.examples()}</div>',
    )
    if shown.importances is not None:
        score = "R2" if scoring == "r2" else "share of neighbours in the right class"
        yield _section(
            "The columns that matter",
            f"How far the {score} falls when a column is shuffled. One near zero can be dropped, "
            "unless it is one of several that stand in for each other.",
            shown.column_table(),
        )
    draw = partial(plots.before_after, standardize=is_standardizing_best(findings))
    yield _section(
        "The data before and after",
        "Before is the best plain metric. Each panel shows its own two principal components, with "
        "distances true to scale. Training rows look better separated than new ones will.",
        picture(draw, estimator, shown.X, shown.y, size=(9, 3.7), about="Two scatter plots"),
    )


def _status_line(estimator: MetricEstimator, verification: Report | None) -> str:
    status = (
        "nothing was solved" if estimator.result_ is None else outcome(estimator.result_.status)
    )
    checked = "" if verification is None else f", verification {outcome(verification.verdict)}"
    return f": {status}{checked}"


def _diagnostics(estimator: MetricEstimator) -> Iterator[str]:
    if _was_searched(estimator):
        yield _section(
            "Choosing the weight",
            "Each candidate's mean score on rows that it was not fitted on.",
            picture(plots.weight_path, estimator, size=(9, 3), about="Score against weight"),
        )
    yield _section(
        "Spectrum",
        "How much the metric stretches each of its directions, in the scaled units.",
        picture(plots.spectrum, estimator, size=(9, 2.9), about="The eigenvalues"),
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
    lead = f"<h2>{heading}</h2>\n{caption and f'<p>{caption}</p>'}"
    return f'<section>{lead}\n<div class="scroll">{content}</div></section>'


def _pair(left: str, right: str) -> str:
    return f'<div class="pair">{left}\n{right}</div>'
