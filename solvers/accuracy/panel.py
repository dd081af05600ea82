"""The panel, which shows whether the learned metric helps.

Eleven data sets are prepared by one rule, and every method runs at its defaults. Test rows query
the training rows, for 3-NN accuracy and mean average precision.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.preprocessing import StandardScaler

from convexdml.estimators import LFDA, MMC, NCA, RCA, SCML, SDML, MetricLearnerCV
from convexdml.evaluation import knn_accuracy, mean_average_precision
from solvers.datasets import Split, read_npz
from solvers.measure import timed
from solvers.peers import PEERS, Peer, PeerError, boosting, tuned_svm
from solvers.terminal import Row, data_option, print_table

_BUNDLED = {"wine": load_wine, "digits": load_digits}
_FILES = ("letter", "isolet1", "usps", "orl", "har", "scene15", "yale", "tox171", "cub10_googlenet")
SETS = (*_BUNDLED, *_FILES)

_STANDARDIZED = ("wine", "scene15", "tox171")
_MOST_TRAINING_ROWS = 1500
_MOST_TEST_ROWS = 2000
_MOST_FEATURES = 100


class Fit(NamedTuple):
    """A fitted map, the seconds that it took, and what the method chose.

    A `classifier` is scored by its own accuracy, and its class probabilities are its map.
    """

    transform: Callable[[Any], Any]
    seconds: float
    choice: str = ""
    classifier: Any = None


def prepare(name: str, folder: Path) -> Split:
    """Split, thin, standardise and project one set, fitting on its training rows only."""
    X, y, is_test = _read(name, folder)
    if is_test is None:
        train, test = train_test_split(np.arange(len(y)), test_size=0.5, stratify=y, random_state=0)
    else:
        train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    rng = np.random.default_rng(0)
    train = rng.permutation(train)[:_MOST_TRAINING_ROWS]
    test = rng.permutation(test)[:_MOST_TEST_ROWS]
    steps = [StandardScaler()] if name in _STANDARDIZED else []
    if X.shape[1] > _MOST_FEATURES:
        steps.append(PCA(min(_MOST_FEATURES, len(train) // 2), svd_solver="full"))
    train_rows, test_rows = X[train].astype(np.float64), X[test].astype(np.float64)
    for step in steps:
        train_rows, test_rows = step.fit_transform(train_rows), step.transform(test_rows)
    return Split(train_rows, y[train], test_rows, y[test])


def _read(name: str, folder: Path) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.bool_] | None]:
    if name in _BUNDLED:
        X, y = _BUNDLED[name](return_X_y=True)
        return X, y, None
    path = folder / f"{name}.npz"
    arrays = read_npz(path, "X", "y")
    with np.load(path) as archive:
        is_test = archive["is_test"].astype(bool) if "is_test" in archive else None
    return arrays["X"], arrays["y"], is_test


def _euclidean(split: Split) -> Fit:
    return Fit(lambda rows: rows, 0.0)


def _lda(split: Split) -> Fit:
    model = LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto")
    seconds, _ = timed(lambda: model.fit(split.train, split.train_labels))
    return Fit(model.transform, seconds)


def _cross_validated(scoring: str, kernel: str, split: Split) -> Fit:
    model = MetricLearnerCV(scoring=scoring, kernel=kernel, random_state=0)
    seconds, _ = timed(lambda: model.fit(split.train, split.train_labels))
    return Fit(model.transform, seconds, ", ".join(map(str, model.best_params_.values())))


def _svm(split: Split) -> Fit:
    seconds, model = timed(lambda: tuned_svm(split.train, split.train_labels))
    # This method needs scikit-learn 1.8. The default one would cost the SVM 4 points of mAP.
    calibrated = CalibratedClassifierCV(model, method="temperature", cv=2, ensemble=False)
    calibrated.fit(split.train, split.train_labels)
    return Fit(calibrated.predict_proba, seconds, classifier=model)


def _boosting(split: Split) -> Fit:
    seconds, model = timed(lambda: boosting(split.train, split.train_labels))
    return Fit(model.predict_proba, seconds, classifier=model)


def _one_fit(kind: Any, split: Split) -> Fit:
    seconds, model = timed(lambda: kind(random_state=0).fit(split.train, split.train_labels))
    return Fit(model.transform, seconds)


def _peer(peer: Peer, split: Split) -> Fit:
    """Fit a peer. Where it fails, it is scored as the Euclidean metric, and its row says so."""
    peer.install()
    try:
        components, seconds = peer.fit(split.train, split.train_labels)
    except PeerError as error:
        return _euclidean(split)._replace(choice=f"Euclidean: {str(error).splitlines()[-1]:.60}")
    if not (np.isfinite(components).all() and components.any()):
        return _euclidean(split)._replace(choice="Euclidean: its map is zero or not finite")
    return Fit(lambda rows: rows @ components.T, seconds)


METHODS: dict[str, Callable[[Split], Fit]] = {
    "euclidean": _euclidean,
    "lda": _lda,
    "cv-knn": partial(_cross_validated, "knn", "linear"),
    "cv-map": partial(_cross_validated, "map", "linear"),
    "kernel-knn": partial(_cross_validated, "knn", "auto"),
    "kernel-map": partial(_cross_validated, "map", "auto"),
    "svm": _svm,
    "boosting": _boosting,
    "nca": partial(_one_fit, NCA),
    "mmc-diagonal": partial(_one_fit, partial(MMC, diagonal=True)),
    **{kind.__name__.lower(): partial(_one_fit, kind) for kind in (SDML, SCML, RCA, LFDA)},
    "sklearn-nca": partial(_one_fit, NeighborhoodComponentsAnalysis),
    **{name: partial(_peer, peer) for name, peer in PEERS.items()},
}


def _score(split: Split, fit: Fit) -> tuple[float, float, float]:
    queries = fit.transform(split.test), split.test_labels
    gallery = fit.transform(split.train), split.train_labels
    accuracy = knn_accuracy(*queries, *gallery)
    if fit.classifier is not None:
        accuracy = fit.classifier.score(split.test, split.test_labels)
    return accuracy, mean_average_precision(*queries, *gallery), fit.seconds


def _row(name: str, method: str, figures: tuple[float, ...], note: str) -> Row:
    accuracy, precision, seconds = figures
    names = {"Set": f"{name:<15}", "Method": f"{method:<17}"}
    return names | {"3-NN": accuracy, "mAP": precision, "Seconds": f"{seconds:.1f}", "": note}


@click.command()
@data_option
@click.option("--set", "names", type=click.Choice(SETS), multiple=True, help="Default: all.")
@click.option(
    "--method",
    "methods",
    type=click.Choice(list(METHODS)),
    multiple=True,
    help="Default: all. A peer is installed on first use.",
)
def main(data: Path, names: tuple[str, ...], methods: tuple[str, ...]) -> None:
    """Score each method on eleven data sets: 3-NN accuracy, mAP and seconds."""
    table: dict[str, list[tuple[float, float, float]]] = {name: [] for name in methods or METHODS}
    splits = {name: prepare(name, data) for name in names or SETS}

    def rows() -> Iterator[Row]:
        for name, split in splits.items():
            for method, scores in table.items():
                fit = METHODS[method](split)
                scores.append(_score(split, fit))
                yield _row(name, method, scores[-1], fit.choice)
        for method, scores in table.items():
            accuracy, precision, seconds = np.transpose(scores)
            summary = accuracy.mean(), precision.mean(), seconds.sum()
            yield _row("all", method, summary, "mean scores, total seconds")

    print_table(rows())
    totals = {method: sum(seconds for *_, seconds in runs) for method, runs in table.items()}
    for method in ("kernel-knn", "kernel-map"):
        if method in totals and "svm" in totals:
            click.echo(f"{method} takes {totals[method] / totals['svm']:.1f} times as long as svm.")
