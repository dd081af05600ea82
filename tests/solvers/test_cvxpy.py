import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
import scs

from convexdml import objectives, regularizers, solve
from convexdml.solvers import CVXPY
from tests.problems import (
    LRSML_OPTIMA,
    MDML_OPTIMA,
    all_pairs,
    blobs,
    digit_rows,
    digits_lrsml,
    regularizer,
    wine_mdml,
    wine_rows,
)


@pytest.fixture
def orders(monkeypatch):
    """The order of M in each problem that reaches CVXPY."""
    seen, original = [], cp.Problem.get_problem_data

    def spy(problem, *arguments, **options):
        seen.extend(v.shape[0] for v in problem.variables() if v.name() == "M")
        return original(problem, *arguments, **options)

    monkeypatch.setattr(cp.Problem, "get_problem_data", spy)
    return seen


def assert_certified(result, optimum):
    assert (result.status, result.solver) == ("optimal", "cvxpy")
    assert result.objective == pytest.approx(optimum, rel=1e-6)
    assert result.lower_bound <= optimum * (1 + 1e-7)


@pytest.mark.parametrize("engine", ["clarabel", "scs"])
@pytest.mark.parametrize("name", MDML_OPTIMA)
def test_known_mdml_optima(name, engine):
    problem = wine_mdml(name)
    result = solve(problem, CVXPY(engine=engine))
    assert_certified(result, MDML_OPTIMA[name])
    assert problem.dual_value(result.dual) == pytest.approx(result.lower_bound, rel=1e-9)


@pytest.mark.parametrize("alpha", LRSML_OPTIMA)
def test_known_lrsml_optima_unreduced_with_scs(alpha, orders):
    assert_certified(solve(digits_lrsml(alpha), CVXPY(engine="scs")), LRSML_OPTIMA[alpha])
    assert orders == [64]


@pytest.mark.parametrize("alpha", LRSML_OPTIMA)
def test_known_lrsml_optima_with_clarabel(alpha, orders):
    # Columns of zeros change no optimum, and put the unreduced problem over the size limit.
    X, y = digit_rows()
    problem = objectives.lrsml(np.pad(X, [(0, 0), (0, 10)]), y, alpha=alpha)
    assert_certified(solve(problem, "cvxpy"), LRSML_OPTIMA[alpha])
    assert orders == [15]


def test_a_small_wide_problem_is_solved_unreduced(orders):
    X, y = blobs(6, 9)
    problem = objectives.mdml(X, *all_pairs(y), regularizer=regularizers.CLDD(0.01))
    assert_certified(solve(problem, "cvxpy"), solve(problem, "factored", tol=1e-7).objective)
    assert orders == [9]


@pytest.mark.parametrize("name", MDML_OPTIMA)
def test_one_feature(name):
    X, y = wine_rows()
    problem = objectives.mdml(X[:, :1], *all_pairs(y), regularizer=regularizer(name))
    result = solve(problem, "cvxpy")
    assert result.status == "optimal"
    assert result.objective <= min(problem.value([[p]]) for p in np.linspace(0.01, 2, 20)) + 1e-8


@pytest.mark.parametrize(
    "solver", [CVXPY(options={"max_iter": 2}), CVXPY(engine="scs", options={"max_iters": 20})]
)
def test_an_unfinished_conic_solve_is_not_called_optimal(solver):
    result = solve(wine_mdml("CSFN"), solver)
    assert result.status != "optimal"
    assert result.lower_bound <= MDML_OPTIMA["CSFN"] <= result.objective


def test_size_guard_advises_without_importing_cvxpy():
    script = """
import sys
import numpy as np
from convexdml import objectives, regularizers, solve
problem = objectives.mdml(np.eye(60), [[0, 1]], [[0, 2]], regularizer=regularizers.CVND(0.1))
try:
    solve(problem, "cvxpy")
except ValueError as error:
    print(error, "cvxpy" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    for part in ("too large", "order 60", "solver='auto'", "check_size=False"):
        assert part in output
    assert output.split()[-1] == "False"


def test_size_guard_counts_comparisons():
    with pytest.raises(ValueError, match="160,000 comparisons"):
        solve(objectives.lrsml(*blobs(400, 2)), "cvxpy")


def test_size_guard_can_be_lifted(monkeypatch):
    monkeypatch.setattr(regularizers.Trace, "max_cvxpy_order", 5)
    with pytest.raises(ValueError, match="too large"):
        solve(wine_mdml("Trace"), "cvxpy")
    assert_certified(solve(wine_mdml("Trace"), CVXPY(check_size=False)), MDML_OPTIMA["Trace"])


def test_an_unknown_engine_is_refused():
    with pytest.raises(ValueError, match="engine must be one of 'clarabel', 'scs'"):
        CVXPY(engine="mosek")


def test_ctrl_c_that_scs_caught_is_an_interruption(monkeypatch):
    monkeypatch.setattr("scs.solve", lambda *_, **__: {"info": {"status_val": scs.SIGINT}})
    assert solve(wine_mdml("Trace"), CVXPY(engine="scs")).status == "interrupted"
