"""The estimators that take (X, y), and small configurations of them."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.sparse import issparse
from scipy.spatial.distance import pdist

import convexdml

PAIRWISE = ["MDML", "ITML", "LDML", "MMC", "SDML", "OnlineReg", "GMML", "KISSME"]
CLOSED_FORMS = ["GMML", "KISSME", "RCA", "LFDA"]
SINGLE = [*PAIRWISE, "LMNN", "MLR", "NCA", "LRSML", "SCML", "RCA", "LFDA"]
CONVEX = [name for name in SINGLE if name not in CLOSED_FORMS]
ALL = [*SINGLE, "MetricLearnerCV"]

_SMALL = {"random_state": 0, "n_pairs": 200, "n_triplets": 600, "n_basis": 20, "tol": 1e-3, "cv": 2}


def make(name, **options):
    estimator = getattr(convexdml, name)()
    small = {key: value for key, value in _SMALL.items() if key in estimator.get_params()}
    return estimator.set_params(**small | options)


def assert_sound(model, X, *, may_stay_plain=False):
    """Check that the fit is certified, and that it maps the rows to more than one point.

    A closed form has no certificate. Nor has a search that kept a plain metric, which fails here
    unless the test expects that.
    """
    mapped = model.transform(X)
    assert np.isfinite(mapped).all()
    assert np.ptp(mapped, axis=0).max() > 0
    problem, result = model.problem_, model.result_
    if type(model).__name__ in CLOSED_FORMS:
        assert result.status == "closed_form"
        assert 0 < result.metric.eigenvalues.max() < np.inf
    elif may_stay_plain and result is None:
        assert model.best_params_["objective"] == "euclidean"
        scaled = X.toarray() if issparse(X) else np.asarray(X)
        assert_allclose(pdist(mapped), pdist(scaled * model.scale_), atol=1e-8)
    else:
        assert result is not None, "Nothing was solved."
        assert result.status == "optimal"
        gap = problem.gap(problem.value(result.metric), problem.dual_value(result.dual))
        assert gap <= 1.01 * model.tol


def assert_same_metric(first, second, tolerance):
    M, other = first.get_mahalanobis_matrix(), second.get_mahalanobis_matrix()
    assert np.linalg.norm(M - other) <= tolerance * np.linalg.norm(M)
