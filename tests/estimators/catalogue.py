"""The estimators that take (X, y), and small configurations of them."""

import numpy as np

import convexdml

PAIRWISE = ["MDML", "ITML", "LDML", "MMC", "OnlineReg", "GMML", "KISSME"]
CLOSED_FORMS = ["GMML", "KISSME"]
SINGLE = [*PAIRWISE, "LMNN", "MLR", "NCA", "LRSML"]
CONVEX = [name for name in SINGLE if name not in CLOSED_FORMS]
ALL = [*SINGLE, "MetricLearnerCV"]

_SMALL = {"random_state": 0, "n_pairs": 200, "n_triplets": 600, "tol": 1e-3, "cv": 2}


def make(name, **options):
    estimator = getattr(convexdml, name)()
    small = {key: value for key, value in _SMALL.items() if key in estimator.get_params()}
    return estimator.set_params(**small | options)


def assert_sound(model, X):
    """Check that the fit is certified, and that it maps the rows to more than one point."""
    mapped = model.transform(X)
    assert np.isfinite(mapped).all()
    assert np.ptp(mapped, axis=0).max() > 0
    if model.problem_ is None:
        assert model.result_ is None or model.result_.status == "closed_form"
        return
    problem, result = model.problem_, model.result_
    assert result.status == "optimal"
    assert (
        problem.gap(problem.value(result.metric), problem.dual_value(result.dual))
        <= 1.01 * model.tol
    )


def assert_same_metric(first, second, tolerance):
    M, other = first.get_mahalanobis_matrix(), second.get_mahalanobis_matrix()
    assert np.linalg.norm(M - other) <= tolerance * np.linalg.norm(M)
