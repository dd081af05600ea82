"""Solved problems that several test files share. Tests must not change them."""

from functools import cache

from convexdml import objectives, solve
from convexdml.verification import verify
from tests.problems import all_pairs, blobs, digits_lrsml, regularizer, wine_mdml


@cache
def solved(name, weight=0.01):
    problem = digits_lrsml(100 * weight) if name == "lrsml" else wine_mdml(name, weight)
    return problem, solve(problem, "cvxpy" if name in ("L1", "L21") else "factored")


def wide_mdml(name, n_features=12):
    X, y = blobs(6, n_features, n_classes=2)
    return objectives.mdml(X, *all_pairs(y), regularizer=regularizer(name, 0.1))


def check(problem, answer, **options):
    """Verify without the reference, so that it cannot hide a fault in another check."""
    return verify(problem, answer, reference=False, **options)


def failures(report):
    return {check.name for check in report.checks if check.outcome == "failed"}
