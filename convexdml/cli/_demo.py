"""A tour on data that scikit-learn ships."""

import time

from sklearn.datasets import load_digits, load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from convexdml import objectives, regularizers
from convexdml.cli._terminal import Printer
from convexdml.estimators import LMNN, MDML
from convexdml.evaluation import knn_accuracy, mean_average_precision
from convexdml.sampling import sample_pairs
from convexdml.solvers import solve

_TOLERANCE = 1e-6


def run_demo() -> bool:
    """Print both parts, and return whether the two solvers agreed."""
    printer = Printer()
    agreed = _compare_solvers(printer)
    _learn_digits(printer)
    return agreed


def _compare_solvers(printer: Printer) -> bool:
    X, y = load_wine(return_X_y=True)
    pairs = sample_pairs(y, 500, 500, random_state=0)
    problem = objectives.mdml(scale(X), *pairs, regularizer=regularizers.CVND(0.01))
    printer.say("1. One problem, two solvers")
    printer.say(f"MDML with CVND on wine: {len(X)} rows, {X.shape[1]} features, 500 + 500 pairs")
    header, rows = ("solver", "status", "objective", "lower bound", "gap", "seconds"), []
    results = []
    for solver in ("cvxpy", "factored"):
        result = solve(problem, solver, tol=_TOLERANCE)
        results.append(result)
        numbers = f"{result.objective:.8f}", f"{result.lower_bound:.8f}", f"{result.gap:.1e}"
        rows.append((solver, result.status, *numbers, f"{result.history[-1].seconds:.2f}"))
    printer.table(header, rows)
    difference = abs(results[1].objective / results[0].objective - 1)
    agreed = difference <= _TOLERANCE and all(result.status == "optimal" for result in results)
    verdict = "agree" if agreed else "DO NOT agree"
    printer.say(f"The solvers {verdict}: the objectives differ by {difference:.1e} (relative).\n")
    return agreed


def _learn_digits(printer: Printer) -> None:
    X, y = load_digits(return_X_y=True)
    train, test, y_train, y_test = train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
    printer.say("2. A metric for handwritten digits")
    printer.say(f"{len(train)} training rows, {len(test)} held-out rows, {X.shape[1]} features")
    header, rows = ("metric", "status", "gap", "seconds", "3-NN accuracy", "mAP"), []
    scores = knn_accuracy, mean_average_precision
    rows.append(
        ("Euclidean", "", "", "", *(f"{s(test, y_test, train, y_train):.3f}" for s in scores))
    )
    for model in (LMNN(), MDML(random_state=0)):
        started = time.perf_counter()
        result = model.fit(train, y_train).result_
        seconds = time.perf_counter() - started
        assert result is not None
        queries, gallery = model.transform(test), model.transform(train)
        learned = (f"{score(queries, y_test, gallery, y_train):.3f}" for score in scores)
        rows.append(
            (type(model).__name__, result.status, f"{result.gap:.1e}", f"{seconds:.2f}", *learned)
        )
    printer.table(header, rows)
    printer.say("mAP is the mean average precision of held-out rows querying the training rows.")
