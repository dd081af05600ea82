"""Pictures of a fit. They need matplotlib, which the extra ``plot`` installs.

Each function draws on the `figure` or subfigure that it is given, or else on a new pyplot figure,
and returns it.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from importlib import import_module
from itertools import cycle
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from convexdml._base.backend import Data, Floats, cast, to_dense, to_host
from convexdml._problem.result import Result
from convexdml._supervision.labels import check_indicator, is_missing, is_multilabel
from convexdml.estimators._base import MetricEstimator, Model, mapping_of, require_transformer
from convexdml.estimators._comparison import scoring_of, standardizing_factors
from convexdml.estimators._inputs import read_rows
from convexdml.estimators._mapping import scale_features
from convexdml.estimators._targets import marks_unlabeled
from convexdml.evaluation._outcomes import SCORE_OF
from convexdml.selection._verdict import TITLES, is_standardizing_best, number_ranges

__all__ = ["before_after", "convergence", "spectrum", "weight_path"]

_COLORS = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"),
    *("#56b4e9", "#7a4fb5", "#8c564b", "#b5b520", "#222222"),
)
_RISING_COLORS = ("#440154", "#3b528b", "#21918c", "#5ec962", "#e3c800")
_GREY = "#9aa0a6"
_MOST_POINTS = 2000
_MOST_MAPPED_NUMBERS = 2**25
_LONGEST_LABEL = 30


def convergence(
    fit: Result | Model | Sequence[Result | Model] | Mapping[str, Result | Model],
    *,
    figure: Any = None,
) -> Any:
    """Draw the objective and its lower bound closing in, and the duality gap between them.

    Parameters
    ----------
    fit : Result or fitted estimator, or a list or a dict of them
        Several are drawn together, as each one's gap against time, under the dict's keys or the
        solvers' names. A closed form or the Euclidean metric has no iterations, and raises a
        ValueError.
    figure : matplotlib Figure or SubFigure, optional
        Where to draw.

    Returns
    -------
    figure
    """
    if isinstance(fit, Mapping):
        return _race(list(map(str, fit)), list(map(_run_of, fit.values())), figure)
    if isinstance(fit, Sequence):
        results = list(map(_run_of, fit))
        return _race([result.solver for result in results], results, figure)
    result = _run_of(fit)
    steps, _, objectives, bounds, gaps = np.array(result.history, dtype=float).T
    figure, (left, right) = _panels(figure, 2)
    style = {"marker": "o", "markersize": 3}
    left.plot(steps, objectives, color=_COLORS[0], label="objective", **style)
    left.plot(steps, bounds, color=_COLORS[1], label="lower bound", **style)
    left.set(title="The optimum lies between these", xlabel="iteration")
    left.legend(frameon=False)
    # A gap of zero has no place on a logarithmic axis.
    right.semilogy(steps, np.maximum(gaps, 1e-16), color=_COLORS[2], **style)
    right.set(title=f"Relative gap: {result.gap:.1e} ({result.status})", xlabel="iteration")
    for axes in (left, right):
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    return figure


def _run_of(fit: Result | Model) -> Result:
    if not isinstance(fit, Result):
        mapping_of(fit)
    result = fit if isinstance(fit, Result) else fit.result_
    if result is None or not result.history:
        raise ValueError("There is no convergence to draw: no solver ran for this metric.")
    return result


def _race(names: Sequence[str], results: Sequence[Result], figure: Any) -> Any:
    figure, (axes,) = _panels(figure, 1, width=7.0)
    marks = []
    for result, color in zip(results, cycle(_COLORS)):
        _, seconds, _, _, gaps = np.array(result.history, dtype=float).T
        # Zero has no place on a logarithmic axis, and an infinite gap is left out.
        points = np.maximum(seconds, 1e-4), np.maximum(gaps, 1e-16)
        marks += axes.plot(*points, "o-", color=color, markersize=3, drawstyle="steps-post")
    axes.set(xlabel="seconds", ylabel="relative duality gap", xscale="log")
    if any(np.isfinite(record.gap) for result in results for record in result.history):
        axes.set_yscale("log")
    _legend(axes, marks, names)
    return figure


def spectrum(fit: Result | Model, *, figure: Any = None) -> Any:
    """Draw the eigenvalues of the learned matrix, in the scaled units that it was learned in.

    Parameters
    ----------
    fit : Result or fitted estimator
        Of an estimator, it draws the metric in use: that after `n_components`.
    figure : matplotlib Figure or SubFigure, optional
        Where to draw.

    Returns
    -------
    figure
    """
    metric = fit.metric if isinstance(fit, Result) else mapping_of(fit).metric
    values = metric.eigenvalues[metric.eigenvalues > 0]
    figure, (axes,) = _panels(figure, 1)
    size = 5 if len(values) < 60 else 2
    axes.plot(np.arange(1, len(values) + 1), values, "o-", color=_COLORS[0], markersize=size)
    if metric.rest_value:
        label = f"the other {metric.n_features - len(metric.eigenvalues):,} directions"
        axes.axhline(metric.rest_value, color=_GREY, linestyle="--", label=label)
        axes.legend(frameon=False)
    if len(values) and values[0] > 100 * values[-1]:
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, 1.08 * max(values.max(initial=0), metric.rest_value) or 1)
    axes.set(title=f"Rank {metric.rank:,} of {metric.n_features:,}")
    axes.set(xlabel="direction", ylabel="eigenvalue")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    return figure


def before_after(
    estimator: MetricEstimator,
    X: Any,
    y: Any = None,
    *,
    standardize: bool | None = None,
    figure: Any = None,
) -> Any:
    """Draw the rows before and after `transform`, each on its two principal components.

    Both axes of a panel have one scale, so that distances on the page are true ones.

    Parameters
    ----------
    estimator : fitted estimator
        The metric.
    X : array-like, DataFrame or sparse matrix of shape (n, d)
        The rows. At most 2,000 are drawn, the same ones each time.
    y : array-like of shape (n,), or 0/1 matrix of shape (n, n_labels), optional
        The ten commonest labels get a colour, and other rows are grey. Numbers to predict are
        coloured by their fifth.
    standardize : bool, optional
        Whether "before" shows standardised columns. By default it does if a `MetricLearnerCV`
        found that to be the best plain metric.
    figure : matplotlib Figure or SubFigure, optional
        Where to draw.

    Returns
    -------
    figure
    """
    require_transformer(estimator, "before_after")
    mapping = mapping_of(estimator)
    rows = read_rows(estimator, X)
    n_points = min(_MOST_POINTS, max(_MOST_MAPPED_NUMBERS // mapping.width, 50))
    # The shuffle also keeps one class from lying on top of all the others.
    chosen = np.random.default_rng(0).permutation(rows.shape[0])[:n_points]
    is_number = y is not None and scoring_of(estimator) == "r2"
    color = _range_codes if is_number else _color_codes
    names, codes = color(y, rows.shape[0], getattr(estimator, "unlabeled", None))
    rows = cast(rows[chosen], "float64")
    mapped = mapping.transform(rows)
    if standardize is None:
        standardize = is_standardizing_best(getattr(estimator, "held_out_", {}))
    if standardize:
        rows = scale_features(rows, standardizing_factors(estimator, rows))
    if getattr(estimator, "similarity", None) == "cosine":
        rows, mapped = normalize(rows), normalize(mapped)
    figure, panels = _panels(figure, 2)
    palette = np.array([*(_RISING_COLORS if is_number else _COLORS), _GREY])
    style = {"s": np.clip(5000 / len(chosen), 6, 24), "alpha": 0.8, "linewidths": 0}
    titles = "Before (standardised)" if standardize else "Before", "After"
    for axes, title, points in zip(panels, titles, (rows, mapped), strict=True):
        plane, shares = _principal_plane(points)
        axes.scatter(*plane.T, c=palette[codes[chosen]], rasterized=len(chosen) > 500, **style)
        axes.set(title=title, xticks=[], yticks=[], ylabel=f"second component, {shares[1]:.1%}")
        axes.set_xlabel(f"first component, {shares[0]:.1%} of the variance")
        axes.set_aspect("equal", adjustable="datalim")
    if y is not None:
        line = import_module("matplotlib.lines").Line2D
        marks = [line([], [], color=palette[code], marker="o", linestyle="") for code in names]
        _legend(panels[1], marks, list(names.values()))
    return figure


def weight_path(estimator: MetricEstimator, *, figure: Any = None) -> Any:
    """Draw the held-out score of each candidate of a `MetricLearnerCV`, beside the Euclidean.

    Parameters
    ----------
    estimator : fitted MetricLearnerCV
        The search.
    figure : matplotlib Figure or SubFigure, optional
        Where to draw.

    Returns
    -------
    figure
    """
    mapping_of(estimator)
    if not hasattr(estimator, "cv_results_"):
        raise ValueError(f"Only MetricLearnerCV has a weight path, not {type(estimator).__name__}.")
    if np.isnan(estimator.best_score_):
        raise ValueError("There is no weight path to draw: the data gave no fold to score.")
    results = estimator.cv_results_
    paths: dict[str, list[tuple[Any, float]]] = defaultdict(list)
    for params, score in zip(results["params"], results["mean_test_score"], strict=True):
        paths[_path_name(params)].append((params.get("weight"), score))
    figure, (axes,) = _panels(figure, 1, width=7.0)
    colors, dashes = iter(_COLORS * len(paths)), iter(("--", ":", "-.") * len(paths))
    marks = [
        axes.axhline(points[0][1], color=_GREY, linestyle=next(dashes))
        if points[0][0] is None
        else axes.plot(*np.array(sorted(points)).T, "o-", color=next(colors), markersize=4)[0]
        for points in paths.values()
    ]
    names, best = list(paths), estimator.best_params_
    if best.get("weight") is None:
        place = names.index(_path_name(best))
        names[place] += " (chosen)"
        marks[place].set_color("black")
    else:
        score = results["mean_test_score"][estimator.best_index_]
        marks += axes.plot(best["weight"], score, "ko", markersize=12, fillstyle="none")
        names.append("chosen")
    axes.set(xscale="log", xlabel="weight of the regulariser", title="Held-out score")
    axes.set_ylabel(TITLES[SCORE_OF[scoring_of(estimator)]])
    _legend(axes, marks, names)
    return figure


def import_matplotlib(module: str) -> Any:
    """Return a module of matplotlib, or raise an error that says how to install it."""
    try:
        return import_module(f"matplotlib.{module}")
    except ImportError as error:
        raise ImportError("Pictures need matplotlib. Install it, or the extra 'plot'.") from error


def _panels(figure: Any, count: int, width: float = 4.5) -> tuple[Any, Sequence[Any]]:
    if figure is None:
        figure = import_matplotlib("pyplot").figure(
            figsize=(count * width, 3.6), layout="constrained"
        )
    panels = figure.subplots(1, count, squeeze=False, gridspec_kw={"wspace": 0.06})[0]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _legend(axes: Any, marks: Sequence[Any], names: Sequence[str]) -> None:
    # matplotlib drops a name that starts with an underscore, and reads "$x$" as a formula.
    legend = axes.legend(
        marks, ["-"] * len(marks), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for entry, name in zip(legend.get_texts(), names, strict=True):
        printable = "".join(letter if letter.isprintable() else " " for letter in name)
        entry.set(text=printable, parse_math=False, usetex=False, fontsize="small")


def _path_name(params: dict[str, Any]) -> str:
    others = {name: value for name, value in params.items() if name != "weight" and value}
    return ", ".join(str(v) if name == "objective" else f"{name}={v}" for name, v in others.items())


def _color_codes(y: Any, n_rows: int, unlabeled: Any) -> tuple[dict[int, str], Any]:
    """Return the name of each colour, and each row's colour. Grey is -1."""
    if y is None:
        return {}, np.zeros(n_rows, dtype=int)
    y = to_host(y)
    labels: list[Any]
    if is_multilabel(y):
        labels = ["+".join(map(str, row)) or None for row in check_indicator(y).tolil().rows]
    else:
        values = np.ravel(y if isinstance(y, np.ndarray) else np.asarray(y, dtype=object))
        marker = None if is_missing(unlabeled) else unlabeled
        labels = [None if is_missing(v) or v == marker else v for v in values]
    if len(labels) != n_rows:
        raise ValueError(f"y has {len(labels)} labels, but X has {n_rows} rows.")
    counts = Counter(label for label in labels if label is not None)
    common = [label for label, _ in counts.most_common(len(_COLORS))]
    try:
        common = sorted(common)
    except TypeError:
        common.sort(key=str)
    code_of = {label: code for code, label in enumerate(common)}
    codes = np.array([code_of.get(label, -1) for label in labels])
    names = {code: _shorten(str(label)) for label, code in code_of.items()}
    if codes.min() < 0:
        names[-1] = "(others)" if len(counts) > len(common) else "(no label)"
    return names, codes


def _range_codes(y: Any, n_rows: int, unlabeled: Any) -> tuple[dict[int, str], Any]:
    """Do as `_color_codes` for numbers, by the range that each is in."""
    numbers = np.ravel(to_host(y)).astype(np.float64)
    if len(numbers) != n_rows:
        raise ValueError(f"y has {len(numbers)} labels, but X has {n_rows} rows.")
    is_known = np.isfinite(numbers) & ~marks_unlabeled(numbers, unlabeled)
    codes = np.full(n_rows, -1)
    codes[is_known], names = number_ranges(numbers[is_known])
    return dict(enumerate(names)), codes


def _shorten(name: str) -> str:
    return name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"


def _principal_plane(rows: Data) -> tuple[Floats, Floats]:
    """Return the rows' two principal components, and each one's share of the variance."""
    plane, shares = np.zeros((rows.shape[0], 2)), np.zeros(2)
    # ARPACK takes sparse rows as they are, but needs more than two rows and columns.
    count, is_large = min(2, *rows.shape), min(rows.shape) > 2
    if to_dense(rows.max(axis=0) != rows.min(axis=0)).any():
        pca = PCA(count, svd_solver="arpack" if is_large else "full", random_state=0)
        pca.set_output(transform="default")
        plane[:, :count] = pca.fit_transform(rows if is_large else to_dense(rows))
        shares[:count] = pca.explained_variance_ratio_
    return plane, shares
