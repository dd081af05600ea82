from dataclasses import replace

import pytest
from click.testing import CliRunner

from convexdml import Metric, solve
from verification import cross_check, sweep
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
    runs = cross_check.cross_check(make_instance(0, 1223), 1e-4)
    assert [run.mismatches for run in runs] == [(), ()]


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
        (lambda result: replace(result, gap=0.5), "verify rejects a certified answer"),
        (lambda result: replace(result, gap=0.5, status="max_iter"), "false statement"),
        (crash, "raised FloatingPointError"),
    ],
)
def test_the_sweep_fails_on_a_faulty_solver(monkeypatch, spoil, message):
    def faulty_solve(problem, solver, **options):
        result = solve(problem, solver, **options)
        return spoil(result) if solver.name == "factored" else result

    monkeypatch.setattr(cross_check, "solve", faulty_solve)
    monkeypatch.setattr(cross_check, "SOLVERS", cross_check.SOLVERS[:2])
    outcome = CliRunner().invoke(sweep.main, ["--count", "1"])
    assert outcome.exit_code == 1
    assert message in outcome.output
    assert "instance 0 (mdml CSFN, well scaled, plain), factored" in outcome.output
