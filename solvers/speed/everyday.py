"""Speed targets for ordinary fits of the estimators, which one option or label must not slow."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import make_classification

from convexdml import LMNN, LRSML, MLR
from solvers import datasets
from solvers.measure import Figure, certified, eigh_unit, peak_gigabytes, timed, timed_beside


def lrsml_on_letter(folder: Path, repeats: int) -> Iterator[Figure]:
    """`LRSML()` on the first 2,000 rows, against one float64 eigendecomposition of order 1,000."""
    split = datasets.letter(folder)
    job = partial(_fit, LRSML, split.train[:2000], split.train_labels[:2000])
    seconds, unit, n_iter = timed_beside(job, eigh_unit, repeats)
    measured = f"{seconds / unit:.0f} eigh units ({seconds:.1f} s, {n_iter} iterations)"
    yield Figure("lrsml-2000, time", measured, "15 units", seconds / unit <= 15)
    peak = 1000 * peak_gigabytes()
    yield Figure("lrsml-2000, memory", f"{peak:.0f} MB", "500 MB", peak <= 500)


def l21_against_default(folder: Path, repeats: int) -> Iterator[Figure]:
    """`LMNN(regularizer="l21")` on 150 x 10, against `LMNN()`."""
    X, y = make_classification(150, 10, n_informative=5, n_classes=3, random_state=0)
    job = partial(_fit, partial(LMNN, regularizer="l21"), X, y)
    yield _against_lmnn("l21, LMNN", job, X, y, 15, 3 * repeats)


def label_sets_against_classes(folder: Path, repeats: int) -> Iterator[Figure]:
    """20,000 x 20 with about 3 of 50 labels a row, against `LMNN()` on one of those labels."""
    rng = np.random.default_rng(0)
    classes = rng.integers(50, size=20_000)
    label_sets = (rng.random((20_000, 50)) < 2 / 49) | np.eye(50, dtype=bool)[classes]
    X = label_sets @ rng.normal(size=(50, 20)) + rng.normal(size=(20_000, 20))
    for estimator in (LMNN, MLR):
        job = partial(_fit, estimator, X, label_sets)
        yield _against_lmnn(f"multi-label, {estimator.__name__}", job, X, classes, 3, repeats)


def _fit(estimator: Callable[..., Any], X: Any, y: Any) -> int:
    return certified(estimator(random_state=0).fit(X, y).result_).n_iter


def _against_lmnn(
    name: str, job: Callable[[], int], X: Any, y: Any, most: float, repeats: int
) -> Figure:
    seconds, unit, _ = timed_beside(job, lambda: timed(partial(_fit, LMNN, X, y))[0], repeats)
    measured = f"{seconds / unit:.1f} times ({seconds:.3f} s, LMNN() {unit:.3f} s)"
    return Figure(name, measured, f"{most:g} times", seconds / unit <= most)
