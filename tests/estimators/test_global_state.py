"""Fits leave the process as they found it, on any number of threads."""

import signal
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_info

from convexdml import PairClassifier
from convexdml.sampling import sample_pairs
from tests.estimators.catalogue import ALL, make
from tests.problems import blobs

X, Y = blobs(36, 4, separation=1.0)
FRAME = pd.DataFrame(X, columns=list("abcd"))
PAIRS = X[np.vstack(sample_pairs(Y, 30, 30, random_state=0))]
TABLE = FRAME.assign(kind=list("ab") * (len(Y) // 2))
JOBS = {name: lambda name=name: make(name).fit_transform(X, Y) for name in ALL} | {
    "frame": lambda: make("LMNN").fit_transform(FRAME, pd.Series(Y)),
    "sparse": lambda: make("MDML", scale="features").fit(scipy.sparse.coo_array(X), Y).transform(X),
    "cvxpy": lambda: make("MDML", solver="cvxpy").fit(X, Y),
    "predict": lambda: make("LRSML").fit(X, 1.0 * Y).predict(X),
    "splitter": lambda: make("MetricLearnerCV", cv=StratifiedKFold(2)).fit(X, Y),
    "table": lambda: make("MetricLearnerCV", kernel="rbf").fit_transform(TABLE, Y),
    "pairs": lambda: PairClassifier().fit(PAIRS, np.repeat([1, 0], 30)),
}


def process_state():
    return (
        np.geterr(),
        np.random.get_state()[1].tolist(),  # noqa: NPY002
        sklearn.get_config(),
        signal.getsignal(signal.SIGINT),
        {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
    )


@pytest.mark.parametrize("name", JOBS)
def test_a_fit_leaves_the_warning_filters_as_they_were(name):
    # The first run may import a library.
    JOBS[name]()
    before = list(warnings.filters), warnings.showwarning
    JOBS[name]()
    assert (warnings.filters, warnings.showwarning) == before


def test_fits_on_four_threads_change_nothing():
    JOBS["cvxpy"]()
    before = process_state()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: JOBS[name](), [*JOBS, *["cvxpy"] * 4]))
    assert process_state() == before
