"""A tour on data that scikit-learn ships."""

from sklearn.datasets import load_digits, load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import FunctionTransformer, StandardScaler, scale

from convexdml import objectives, regularizers
from convexdml._cross_check import cross_check
from convexdml.cli._terminal import Printer
from convexdml.estimators import MetricLearnerCV
from convexdml.evaluation import knn_accuracy, mean_average_precision
from convexdml.sampling import sample_pairs

_TOLERANCE = 1e-6
_SOURCES = {
    "cvxpy": "CVXPY with Clarabel",
    "factored": "ours",
    "prox_ssd": "Xie et al. 2018",
    "linearized_admm": "Liu et al. 2015",
}


def run_demo() -> bool:
    """Print both parts, and return whether the solvers agreed."""
    printer = Printer()
    _learn_digits(printer)
    return _compare_solvers(printer)


def _learn_digits(printer: Printer) -> None:
    X, y = load_digits(return_X_y=True)
    train, test, y_train, y_test = train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
    printer.say("1. Which handwritten digits are alike?")
    printer.say(f"Learning from {len(train)} images, which {len(test)} held-out ones then search.")
    metrics = {
        "Euclidean": FunctionTransformer(),
        "standardised": StandardScaler(),
        "learned": MetricLearnerCV(scoring="map", kernel="rbf", random_state=0),
    }
    rows = []
    for name, metric in metrics.items():
        metric.fit(train, y_train)
        search = metric.transform(test), y_test, metric.transform(train), y_train
        rows.append(
            (name, f"{mean_average_precision(*search):.3f}", f"{knn_accuracy(*search):.3f}")
        )
    printer.table(("metric", "mean average precision", "3-NN accuracy"), rows)
    printer.say("A mean average precision of 1 ranks every image of the same digit first.\n")


def _compare_solvers(printer: Printer) -> bool:
    X, y = load_wine(return_X_y=True)
    pairs = sample_pairs(y, 500, 500, random_state=0)
    problem = objectives.mdml(scale(X), *pairs, regularizer=regularizers.CVND(0.01))
    printer.say("2. Is the answer the optimum?")
    printer.say(f"Four solvers take one problem: MDML with CVND on {len(X)} wines and 1,000 pairs.")
    check = cross_check(problem, tol=_TOLERANCE)
    rows = [
        (
            name,
            _SOURCES[name],
            result.status,
            f"{result.objective:.7f}",
            f"{result.lower_bound:.7f}",
            f"{result.gap:.1e}",
            check.reports[name].verdict,
        )
        for name, result in check.results.items()
    ]
    printer.table(("solver", "from", "status", "objective", "lower bound", "gap", "verify"), rows)
    if not (check.passed and all(check.reports.values())):
        printer.say("\n".join(["The solvers DO NOT agree.", *check.mismatches]))
        return False
    printer.say(
        f"The solvers agree: the optimum is between {check.lower_bound:.7f} and "
        f"{check.objective:.7f}.\nEach lower bound is a proof, which verify recomputed on its own."
    )
    return True
