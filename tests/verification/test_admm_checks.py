from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from convexdml import solve, solvers
from convexdml.verification import verify
from convexdml.verification._admm import _squared_operator_norm
from convexdml.verification._terms import Terms
from tests.problems import digits_lrsml, wine_mdml
from tests.verification.answers import check, failures, solved

RESIDUALS = {"ADMM: (A.6)", "ADMM: (A.7)", "ADMM: (A.8)"}
CONTRACTION = "ADMM: contraction"


@cache
def run(name, max_iter=None):
    problem = digits_lrsml(1.0) if name == "lrsml" else wine_mdml(name)
    return problem, solve(problem, solvers.LinearizedADMM(record=100), max_iter=max_iter)


def edit(result, **fields):
    return replace(result, admm=replace(result.admm, **fields))


@pytest.mark.parametrize("name", ["lrsml", "CSFN"])
def test_a_converged_run_meets_the_papers_conditions(name):
    report = check(*run(name))
    assert report.passed
    assert {report[entry].outcome for entry in (*RESIDUALS, CONTRACTION)} == {"passed"}


@pytest.mark.parametrize("name", ["lrsml", "CSFN"])
def test_the_whitened_form_meets_the_same_conditions(name):
    problem, _ = run(name)
    result = solve(problem, "linearized_admm")
    report = check(problem, result)
    assert result.admm.is_whitened
    assert {report[entry].outcome for entry in RESIDUALS} == {"passed"}
    assert report[CONTRACTION].outcome == "not applicable"


def test_the_contraction_holds_for_an_unfinished_run():
    assert check(*run("lrsml", 30))[CONTRACTION].outcome == "passed"


@pytest.mark.parametrize("kind", ["reversed", "one step back"])
def test_a_path_that_moves_away_fails(kind):
    problem, result = run("lrsml")
    path = result.admm.path
    path = path[::-1] if kind == "reversed" else (*path[:6], path[4], *path[6:])
    assert failures(check(problem, edit(result, path=path))) == {CONTRACTION}


def test_residuals_fail_a_refuted_answer_but_never_a_certified_one():
    def spoil(result):
        return edit(result, Z=result.admm.Z + 1, Lambda=0 * result.admm.Lambda, path=())

    problem, early = run("CSFN", 5)
    assert failures(verify(problem, spoil(early))) >= RESIDUALS
    report = check(problem, spoil(run("CSFN")[1]))
    assert report.passed
    assert all(report[name].value > report[name].threshold for name in RESIDUALS)


def test_lemma_2_needs_its_hypotheses():
    problem, result = run("lrsml")
    reports = {
        "times the limit": check(problem, edit(result, tau=2 * result.admm.tau)),
        "recorded": check(problem, edit(result, path=())),
        "second copy": check(*run("L1")),
        "not a run": check(*solved("lrsml")),
    }
    for reason, report in reports.items():
        assert report.passed
        assert report[CONTRACTION].outcome == "not applicable"
        assert reason in report[CONTRACTION].reason


def test_the_step_limit_is_the_papers():
    problem, result = run("lrsml")
    limit = _squared_operator_norm(Terms(problem, result.admm.rows))
    assert limit == pytest.approx(np.linalg.norm(problem.X, 2) ** 4)
