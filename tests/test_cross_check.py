from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

from convexdml import cross_check, plots, solve
from convexdml.constraints import TraceBound
from convexdml.solvers import Factored, ProxSSD, Solver
from tests.constraints.cases import KNOWN, distances, wine


class Subgradient(Solver):
    def iterate(self, oracle):
        M = oracle.start
        for k in range(1, 2000):
            step = 0.1 / np.sqrt(k)
            M = oracle.prox(M - step * oracle.gradient(M), step)
            yield M


class Idle(Solver):
    name = "<idle>"

    def iterate(self, oracle):
        yield oracle.start


def test_every_solver_that_applies_runs_and_they_agree():
    check = cross_check(wine(TraceBound(0.1)), tol=1e-3)
    frame = check.to_frame()
    assert check.passed
    assert list(frame.solver) == ["cvxpy", "factored", "linearized_admm", "prox_ssd"]
    assert set(frame.status) == {"optimal"}
    assert check.lower_bound - 1e-8 <= KNOWN["trace"][1] <= check.objective + 1e-8
    assert "Passed: the optimum is between 0.697070" in str(check)
    (axes,) = check.plot(figure=Figure()).axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == list(frame.solver)
    assert list(cross_check(wine(KNOWN["diagonal"][0])).results) == ["cvxpy", "factored"]


def test_a_users_solver_is_certified_from_its_own_points():
    check = cross_check(wine(TraceBound(1.0)), [Subgradient(), Idle()], tol=1e-2)
    good, idle = check.results.values()
    assert (good.status, good.solver, idle.status) == ("optimal", "Subgradient", "stalled")
    assert good.n_iter > 1
    assert check.to_frame().excess.tolist()[1] > 0.1
    assert "Short of tol: <idle>" in str(check)
    assert "<idle>" not in check._repr_html_()


@pytest.mark.parametrize(
    ("point", "fault"), [(np.eye(3), r"shape \(6, 6\), not of shape \(3, 3\)"), ("M", "not str")]
)
def test_a_point_of_the_wrong_kind_is_named(point, fault):
    solver = type("Wrong", (Solver,), {"iterate": lambda self, oracle: iter([point])})()
    with pytest.raises(ValueError, match=fault):
        solve(wine(), solver)


def test_a_solver_that_scores_another_problem_fails_the_check():
    class Deluded(Factored):
        def scorer(self, placement, *others):
            other = replace(placement.problem, regularizer=2 * placement.regularizer)
            return super().scorer(replace(placement, problem=other), *others)

    check = cross_check(wine(), {"deluded": Deluded(), "ours": "factored"})
    assert not check
    assert all(mismatch.startswith("deluded: ") for mismatch in check.mismatches)
    assert any("is above" in mismatch for mismatch in check.mismatches)


def test_wide_brackets_decide_nothing():
    check = cross_check(wine(), [ProxSSD(), ProxSSD(form="printed")], max_iter=2, reference=False)
    assert (check.passed, check.mismatches) == (False, ())
    assert list(check.results) == ["prox_ssd 1", "prox_ssd 2"]


def test_an_infeasible_problem_passes_if_all_say_so():
    check = cross_check(wine(distances([[0, 1]], upper=-1)))
    assert check.passed
    assert set(check.to_frame().status) == {"infeasible"}
    assert check.plot(figure=Figure()).axes


def test_a_solver_that_cannot_take_the_problem_is_refused_before_any_runs():
    with pytest.raises(ValueError, match="prox_ssd solver cannot take this problem"):
        cross_check(wine(KNOWN["diagonal"][0]), ["factored", "prox_ssd"])


def test_several_results_share_one_plot():
    results = [solve(wine(), solver, tol=1e-2) for solver in ("factored", "linearized_admm")]
    assert len(plots.convergence(results, figure=Figure()).axes[0].lines) == 2
