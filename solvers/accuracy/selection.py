"""`MetricLearnerCV` beyond the panel."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from joblib import Parallel, delayed  # type: ignore[import-untyped,unused-ignore]
from sklearn.datasets import make_classification
from sklearn.preprocessing import MinMaxScaler

from convexdml import LMNN, MetricLearnerCV
from convexdml.evaluation import knn_accuracy, mean_average_precision
from solvers.measure import eigh_unit, peak_gigabytes, timed
from solvers.peers import boosting, tuned_svm
from solvers.terminal import Row, file_argument, print_table

_search = partial(MetricLearnerCV, random_state=0)


def _by_neighbors(model: Any, X: Any, y: Any, queries: Any, labels: Any) -> float:
    mapped = (lambda rows: rows) if model is None else model.transform
    return knn_accuracy(mapped(queries), labels, mapped(X), y)


TABLE_METHODS: dict[str, Callable[..., float]] = {
    "euclidean": partial(_by_neighbors, None),
    "linear": lambda X, y, *test: _by_neighbors(_search().fit(X, y), X, y, *test),
    "auto": lambda X, y, *test: _by_neighbors(_search(kernel="auto").fit(X, y), X, y, *test),
    "svm": lambda X, y, *test: tuned_svm(X, y).score(*test),
    "boosting": lambda X, y, *test: boosting(X, y).score(*test),
}


@click.group()
def main() -> None:
    """Measure the search on small tables, on embeddings, or on many rows."""


@main.command()
@file_argument
@click.option("--method", "methods", type=click.Choice(list(TABLE_METHODS)), multiple=True)
@click.option("--jobs", type=click.IntRange(1), default=1, help="How many processes.")
def tables(path: Path, methods: tuple[str, ...], jobs: int) -> None:
    """Print the accuracy over the given folds of each set. PATH has NAME.X, NAME.y, NAME.fold."""
    scores: dict[str, Any] = {}
    with np.load(path) as file, Parallel(jobs) as parallel:
        for name in sorted({key.rpartition(".")[0] for key in file}):
            X, y, folds = (file[f"{name}.{part}"] for part in ("X", "y", "fold"))
            X, tests = MinMaxScaler().fit_transform(X), [folds == f for f in np.unique(folds)]
            scores[name] = {
                method: np.mean(
                    parallel(
                        delayed(TABLE_METHODS[method])(X[~t], y[~t], X[t], y[t]) for t in tests
                    )
                )
                for method in methods or TABLE_METHODS
            }
    scores["mean"] = pd.DataFrame(scores).mean(axis=1).to_dict()
    print_table({"Set": name, **row} for name, row in scores.items())


@main.command()
@file_argument
def embeddings(path: Path) -> None:
    """Fit to few rows a class, and then for unseen classes. PATH has X, y and is_test."""
    with np.load(path) as file:
        rows, labels, is_test = file["X"].astype(np.float32), file["y"], file["is_test"]
    X, y, test = rows[~is_test], labels[~is_test], (rows[is_test], labels[is_test])
    print_table(_few_rows(X, y, test))
    click.echo()
    print_table(_unseen_classes(X, y, test))


def _few_rows(X: Any, y: Any, test: tuple[Any, Any]) -> Iterator[Row]:
    places = pd.Series(y).groupby(y).cumcount().to_numpy()
    for size in (5, 20):
        few = X[places < size], y[places < size]
        row: dict[str, object] = {
            "Rows a class": size,
            "Euclidean": _by_neighbors(None, *few, *test),
        }
        for model in (LMNN(random_state=0), _search()):
            seconds, _ = timed(partial(model.fit, *few))
            score, units = _by_neighbors(model, *few, *test), seconds / eigh_unit()
            row[type(model).__name__] = f"{score:.3f} in {units:.0f} eigh units"
        yield row


def _unseen_classes(X: Any, y: Any, test: tuple[Any, Any]) -> Iterator[Row]:
    classes = np.random.default_rng(0).permutation(np.unique(y))
    is_seen, is_new = np.isin(y, classes[::2]), np.isin(test[1], classes[1::2])
    new, names = test[0][is_new], test[1][is_new]
    yield {"Unseen classes": "Euclidean", **_among_themselves(new, names), "Chosen": ""}
    for scoring in ("knn", "map"):
        model = _search(scoring=scoring, kernel="auto").fit(X[is_seen], y[is_seen], y[is_seen])
        scores = _among_themselves(model.transform(new), names)
        yield {"Unseen classes": scoring, **scores, "Chosen": model.best_params_}


def _among_themselves(rows: Any, y: Any) -> Row:
    return {"3-NN": knn_accuracy(rows, y), "mAP": mean_average_precision(rows, y)}


@main.command()
@click.option("--rows", type=click.IntRange(1000), default=100_000)
def many(rows: int) -> None:
    """Fit a kernel to generated rows of 50 features, and map them all."""
    X, y = make_classification(rows + 2000, 50, n_informative=8, n_classes=5, random_state=0)
    train, test = (X[:rows], y[:rows]), (X[rows:], y[rows:])
    seconds, model = timed(lambda: _search(kernel="rbf").fit(*train))
    before, after = (_by_neighbors(metric, *train, *test) for metric in (None, model))
    costs = {"Time": f"{seconds:.0f} s", "Memory": f"{peak_gigabytes():.2f} GB"}
    print_table([{**costs, "3-NN before": before, "3-NN after": after}])
    click.echo(model.result_)
