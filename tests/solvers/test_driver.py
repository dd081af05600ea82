import itertools
import re
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from convexdml import solve
from convexdml._base.linalg import Spectrum
from convexdml.solvers import Factored
from convexdml.solvers._driver import driver as _driver
from convexdml.solvers._driver.steps import Candidate, DivergenceError, Step
from tests.problems import MDML_OPTIMA, digits_lrsml, wine_mdml

PROBLEM, OPTIMUM = wine_mdml("CVND"), MDML_OPTIMA["CVND"]


@dataclass(frozen=True, kw_only=True)
class FailsAfterTwoChecks(Factored):
    error: type[BaseException]

    def steps(self, program, start):
        steps, feedback, n_checks = super().steps(program, start), None, 0
        while n_checks < 2:
            feedback = yield steps.send(feedback)
            n_checks += feedback is not None
        raise self.error("on purpose")


@dataclass(frozen=True, kw_only=True)
class Stuck(Factored):
    """Proposes the same matrix for ever, with multipliers that are far from feasible."""

    eigenvalue: float

    def steps(self, program, start):
        spectrum = Spectrum(np.full(program.order, self.eigenvalue), np.eye(program.order))
        candidate = Candidate(spectrum, [zeros + 50 for zeros in program.zero_slopes()])
        for n_iter in itertools.count(1):
            yield Step(n_iter, lambda: candidate, due=True)


def assert_honest(result, status):
    assert result.status == status
    assert result.lower_bound <= OPTIMUM <= result.objective
    assert PROBLEM.value(result.metric) == result.objective


@pytest.mark.parametrize("max_iter", [0, 1, 7])
def test_max_iter(max_iter):
    result = solve(PROBLEM, max_iter=max_iter)
    assert_honest(result, "max_iter")
    assert result.n_iter == max_iter
    assert "Raise max_iter" in result.message


def test_no_time_at_all_still_gives_an_answer():
    result = solve(PROBLEM, max_time=0)
    assert_honest(result, "max_time")
    assert result.n_iter == 0


def test_no_iteration_starts_after_max_time(monkeypatch):
    clock = SimpleNamespace(perf_counter=lambda: -np.inf)
    monkeypatch.setattr(_driver, "time", clock)
    checks = []

    def run_out_of_time(record):
        checks.append(record)
        if len(checks) == 2:
            clock.perf_counter = lambda: np.inf

    result = solve(PROBLEM, max_time=100, callback=run_out_of_time)
    assert_honest(result, "max_time")
    assert 0 < checks[1].n_iter <= result.n_iter <= checks[1].n_iter + 1


def test_callback_sees_the_history():
    seen = []
    result = solve(PROBLEM, callback=seen.append)
    assert len(seen) > 2
    assert tuple(seen) == result.history


def test_callback_can_stop_the_run():
    result = solve(PROBLEM, callback=lambda record: record.n_iter > 0)
    assert_honest(result, "interrupted")
    assert len(result.history) == 2


def test_progress_bar_shows_the_gap_and_only_on_request(capsys):
    solve(PROBLEM)
    assert tuple(capsys.readouterr()) == ("", "")
    result = solve(PROBLEM, progress=True)
    shown = re.findall(r"gap=([\d.e+-]+)", capsys.readouterr().err)
    assert float(shown[-1]) == pytest.approx(result.gap, rel=0.06)


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (KeyboardInterrupt, "interrupted"),
        (DivergenceError, "diverged"),
        (np.linalg.LinAlgError, "diverged"),
    ],
)
def test_an_interrupted_run_returns_its_best_iterate(error, status):
    result = solve(PROBLEM, FailsAfterTwoChecks(error=error))
    assert_honest(result, status)
    assert result.objective == pytest.approx(min(r.objective for r in result.history), rel=1e-12)
    assert result.objective < 0.5 * result.history[0].objective


@pytest.mark.parametrize(("eigenvalue", "status"), [(0.05, "stalled"), (np.nan, "diverged")])
def test_a_solver_is_not_taken_at_its_word(eigenvalue, status):
    assert_honest(solve(PROBLEM, Stuck(eigenvalue=eigenvalue)), status)


@pytest.mark.parametrize("problem", [PROBLEM, digits_lrsml(0.1)], ids=["mdml", "lrsml"])
def test_history_only_tightens(problem):
    result = solve(problem, tol=1e-6)
    n_iter, seconds, objective, lower_bound, gap = np.array(result.history).T
    assert len(n_iter) > 3
    for rising in (n_iter, seconds, -objective, lower_bound, -gap):
        assert np.all(np.diff(rising) >= 0)
    assert (n_iter[0], n_iter[-1]) == (0, result.n_iter)
    assert objective[-1] == pytest.approx(result.objective, rel=1e-10)
