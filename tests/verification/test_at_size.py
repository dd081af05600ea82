from dataclasses import replace

import pytest
from click.testing import CliRunner

from convexdml import solve
from solvers.datasets import Split
from solvers.workloads import WORKLOADS
from tests.problems import blobs
from verification import at_size


@pytest.fixture
def tiny_workloads(monkeypatch):
    split = Split(*blobs(40, 8), None, None)
    for name in at_size.CASES:
        workload = WORKLOADS[name]
        n_pairs = workload.n_pairs and 200
        tiny = replace(workload, load=lambda folder, seed: split, n_pairs=n_pairs)
        monkeypatch.setitem(WORKLOADS, name, tiny)


def test_solvers_that_agree_pass(tiny_workloads):
    outcome = CliRunner().invoke(at_size.main)
    assert outcome.exit_code == 0, outcome.output
    for name, (solver, _) in at_size.CASES.items():
        assert f"| {name} | {solver} |" in outcome.output
        assert f"| {name} | factored |" in outcome.output


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda r: replace(r, lower_bound=1.1 * r.objective), "bound of prox_ssd is above"),
        (lambda r: replace(r, objective=0.9 * r.lower_bound), "bound of factored is above"),
    ],
)
def test_brackets_that_do_not_meet_fail(tiny_workloads, monkeypatch, spoil, message):
    def faulty_solve(problem, solver, **options):
        result = solve(problem, solver, **options)
        return result if solver == "factored" else spoil(result)

    monkeypatch.setattr(at_size, "solve", faulty_solve)
    outcome = CliRunner().invoke(at_size.main, ["har"])
    assert outcome.exit_code == 1
    assert message in outcome.output


def test_a_bracket_too_wide_to_disagree_fails(tiny_workloads):
    outcome = CliRunner().invoke(at_size.main, ["har", "--max-time", "0"])
    assert outcome.exit_code == 1
    assert "prox_ssd has a gap of" in outcome.output


def test_a_missing_data_file_is_named(tmp_path):
    outcome = CliRunner().invoke(at_size.main, ["har", "--data", str(tmp_path)])
    assert outcome.exit_code == 1
    assert "har.npz" in outcome.output
