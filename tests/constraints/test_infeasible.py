import re
from dataclasses import replace

import numpy as np
import pytest

from convexdml import comparisons, objectives, solve, verify
from convexdml.constraints import (
    ComparisonBounds,
    Diagonal,
    EigenvalueBounds,
    LinearBound,
    TraceBound,
)
from tests.constraints.cases import DISSIMILAR, X, Y, distances, entry, wine

PAIR, INNOCENT = DISSIMILAR[:1], distances(DISSIMILAR[20:25], lower=0.01)
CONFLICTS = {
    "near and far": [distances(PAIR, lower=2), distances(PAIR, upper=1)],
    "triangle": [distances([[0, 1], [1, 2]], upper=1), distances([[0, 2]], lower=4.5)],
    "beyond the trace": [TraceBound(0.01), distances(PAIR, lower=5)],
    "no spectrum": [TraceBound(0.1), EigenvalueBounds(0.1)],
    "below the floor": [EigenvalueBounds(1.0), distances(PAIR, upper=0.1)],
    "off the diagonal": [Diagonal(), LinearBound(entry(0, 1), lower=0.1)],
    "both ways": [ComparisonBounds(comparisons.Triplets([[0, 1, 2], [0, 2, 1]]), upper=-1)],
    "negative": [distances(PAIR, upper=-1)],
}


@pytest.mark.parametrize("solver", ["factored", "cvxpy"])
@pytest.mark.parametrize("name", CONFLICTS)
def test_a_contradiction_is_proved_and_named(name, solver):
    problem = wine(INNOCENT, *CONFLICTS[name])
    result = solve(problem, solver)
    assert (result.status, result.objective, result.lower_bound) == ("infeasible", np.inf, np.inf)
    named = list(map(int, re.findall(r"constraints\[(\d)\]", result.message)))
    assert named == list(range(1, len(problem.constraints)))
    report = verify(problem, result)
    assert report.passed
    assert "No matrix meets the constraints" in str(report)


@pytest.mark.parametrize(
    "problem",
    [
        wine(*CONFLICTS["triangle"], regularizer="none"),
        wine(*CONFLICTS["beyond the trace"], regularizer="LogDet", prior=np.eye(6) + 0.3),
        objectives.lmnn(X, Y, constraints=CONFLICTS["near and far"]),
    ],
    ids=["no regulariser", "prior", "all impostors"],
)
def test_the_objective_plays_no_part(problem):
    result = solve(problem, "factored")
    assert result.status == "infeasible"
    assert verify(problem, result).passed


def test_a_narrow_feasible_set_is_not_called_empty():
    problem = wine(distances([[0, 1], [1, 2]], upper=1), distances([[0, 2]], lower=3.99))
    assert solve(problem).status == "optimal"


def test_verify_fails_a_forged_ray():
    problem = wine(*CONFLICTS["near and far"])
    result = solve(problem)
    feasible = wine(distances(PAIR, lower=2), distances(PAIR, upper=3))
    lower, upper = result.dual.constraints
    forgeries = [
        (feasible, result),
        (wine(), result),
        (wine(TraceBound(1)), result),
        (feasible, replace(solve(feasible), status="infeasible")),
        *(
            (problem, replace(result, dual=replace(result.dual, constraints=ray)))
            for ray in [(lower, 0 * upper), (-lower, -upper), (lower, np.nan * upper), ()]
        ),
    ]
    for declared, claim in forgeries:
        report = verify(declared, claim)
        assert (report.verdict, report["infeasibility ray"].outcome) == ("failed", "failed")


def test_a_run_that_is_cut_short_claims_no_feasible_point():
    result = solve(wine(*CONFLICTS["both ways"]), max_iter=1)
    assert (result.status, result.objective) == ("max_iter", np.inf)
    assert "No point met the constraints" in result.message
