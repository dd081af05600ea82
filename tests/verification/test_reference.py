import sys

import pytest

from convexdml import solve
from convexdml.solvers._solve import solve_silently
from convexdml.verification import _reference, verify
from tests.verification.answers import failures, solved, wide_mdml

NAME = "CVXPY reference"


def test_a_small_problem_is_compared_by_default():
    problem, result = solved("Trace")
    assert verify(problem, result)[NAME].outcome == "passed"
    assert verify(problem, result, reference=False)[NAME].outcome == "not applicable"
    assert NAME in failures(verify(problem, 1.2 * result.metric.to_dense(), dual=result.dual))


def test_a_slow_reference_runs_only_on_request():
    problem = wide_mdml("Trace", n_features=26)
    result = solve(problem)
    assert "slow" in verify(problem, result)[NAME].reason
    assert verify(problem, result, reference=True)[NAME].outcome == "passed"


def test_it_does_not_apply_without_cvxpy(monkeypatch):
    problem, result = solved("Trace")
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    report = verify(problem, result)
    assert report.passed
    assert report[NAME].reason == "CVXPY is not installed"


def crash(problem, solver, **options):
    raise RuntimeError("no licence")


def stop_at_once(problem, solver, **options):
    return solve_silently(problem, solver, max_iter=0)


@pytest.mark.parametrize(("broken", "reason"), [(crash, "no licence"), (stop_at_once, "max_iter")])
def test_a_broken_reference_does_not_fail_a_certified_answer(monkeypatch, broken, reason):
    monkeypatch.setattr(_reference, "solve_silently", broken)
    report = verify(*solved("Trace"))
    assert report.passed
    assert report[NAME].outcome == "not applicable"
    assert reason in report[NAME].reason


def test_ctrl_c_is_not_swallowed_by_the_inner_solve(monkeypatch):
    def interrupt(problem, solver, **options):
        return solve_silently(problem, solver, callback=lambda record: True)

    monkeypatch.setattr(_reference, "solve_silently", interrupt)
    with pytest.raises(KeyboardInterrupt):
        verify(*solved("Trace"))
