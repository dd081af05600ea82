from dataclasses import replace

import pytest
from click.testing import CliRunner

from convexdml import Metric, _cross_check, solve
from verification import judge, sweep
from verification.datasets import DATASETS
from verification.instances import OBJECTIVES, make_instance


def test_the_quick_sweep_finds_no_mismatch():
    outcome = CliRunner().invoke(sweep.main, ["--quick"])
    assert outcome.exit_code == 0, outcome.output
    assert f"{len(OBJECTIVES)} instances" in outcome.output
    for name in (*OBJECTIVES, "cvxpy", "factored", "linearized_admm", "prox_ssd"):
        assert name in outcome.output


def test_every_objective_meets_every_data_set_and_instances_repeat():
    count = len(OBJECTIVES) * len(DATASETS)
    assert len({make_instance(0, number)[:2] for number in range(count)}) == count
    first, again, other = (make_instance(seed, 0).problem.regularizer for seed in (1, 1, 2))
    assert first == again != other


def test_a_gradient_that_cancels_under_a_tiny_weight_refutes_no_claimed_bound():
    instance = make_instance(0, 1223)
    plain = replace(
        instance.problem, constraints=(), regularizer=instance.problem.regularizer.summands[0]
    )
    runs, mismatches = judge.judge(
        instance._replace(problem=plain, gentle=plain, is_feasible=True), 1e-4
    )
    assert (len(runs), mismatches) == (3, [])


def test_a_tolerated_violation_under_a_huge_multiplier_does_not_undercut_the_optimum():
    problem = make_instance(0, 1248).problem
    assert solve(problem).objective > (1 - 1e-5) * solve(problem, "cvxpy").lower_bound


@pytest.mark.parametrize(
    "number", [1485, 1703, 1828], ids=["singular answer", "almost contradictory", "huge bound"]
)
def test_an_awkward_constrained_problem_gives_no_mismatch(number):
    assert judge.judge(make_instance(0, number), 1e-4)[1] == []


def claim_optimal(result):
    worse = Metric(result.metric.basis, 2 * result.metric.eigenvalues)
    return replace(result, metric=worse, status="optimal")


def crash(result):
    raise FloatingPointError("overflow")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (claim_optimal, "false 'optimal'"),
        (lambda result: replace(result, lower_bound=result.objective + 1e-3), "its lower bound"),
        (lambda result: replace(result, gap=0.5), "verify fails 'claimed gap'"),
        (lambda result: replace(result, gap=0.5, status="max_iter"), "'claimed gap'"),
        (lambda result: replace(result, status="infeasible"), "false 'infeasible'"),
        (crash, "raised FloatingPointError"),
    ],
)
def test_the_sweep_fails_on_a_faulty_solver(monkeypatch, spoil, message):
    solve = _cross_check.solve_silently

    def faulty_solve(problem, solver, **options):
        result, limit = solve(problem, solver, **options)
        return spoil(result) if getattr(solver, "name", solver) == "factored" else result, limit

    monkeypatch.setattr(_cross_check, "solve_silently", faulty_solve)
    monkeypatch.setattr(judge, "SOLVERS", dict(list(judge.SOLVERS.items())[:2]))
    outcome = CliRunner().invoke(sweep.main, ["--count", "1"])
    assert outcome.exit_code == 1
    assert message in outcome.output
    assert "instance 0 (mdml CSFN, well scaled, plain), " in outcome.output
