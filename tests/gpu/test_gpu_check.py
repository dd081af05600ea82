import math
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from convexdml import solve
from convexdml._base import cuda as _cuda
from convexdml._program.tiled import placement as tiled
from convexdml.solvers import Factored, ProxSSD
from solvers import gpu_check
from solvers.gpu import paths as gpu_paths
from solvers.gpu import timing as gpu_timing
from solvers.gpu.timing import Race, Timing
from tests.gpu.family import FAMILY, SOLVERS, X, Y

PROBLEM = FAMILY["mdml-CSFN"](X)
PARTS = ("run_tests", "compare_solvers", "check_paths", "compare_times")


@pytest.fixture
def small_check(simulated_cuda, monkeypatch):
    monkeypatch.setattr(_cuda, "card_name", lambda device: "a simulated card")
    monkeypatch.setattr(gpu_check, "run_tests", lambda seconds: True)
    monkeypatch.setattr(gpu_check, "check_paths", lambda *_: True)
    for name in ("generate", "generate_softmax"):
        monkeypatch.setattr(gpu_check, name, lambda *sizes: PROBLEM)
    # The one small problem that stands for all is not LRSML.
    monkeypatch.setattr(gpu_check, "MatrixFree", Factored)


def timing(seconds, status="optimal", step=None):
    return Timing(SimpleNamespace(status=status, n_iter=7, gap=0.5), seconds, step)


@pytest.mark.usefixtures("small_check")
def test_check_prints_each_comparison(capsys, tmp_path):
    np.savez(tmp_path / "har.npz", X=X, y=Y, is_test=np.zeros(len(Y)))
    assert gpu_check.main(["--seconds", "0", "--data", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    assert output.count("objectives differ by") == 6
    assert len(re.findall(r"step: CPU [\d.]+ ms, GPU [\d.]+ ms: [\d.]+ times.* 30", output)) == 10
    assert len(re.findall(r"times, which \w+ 15", output)) == 10
    assert all(f"har, {solver.name}" in output for solver in SOLVERS)
    assert re.search("The GPU was (not )?faster", output)
    assert "Skipped" not in output


@pytest.mark.usefixtures("small_check")
def test_check_says_what_it_skips(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.setattr(gpu_check, "compare_solvers", lambda device: True)
    assert gpu_check.main(["--seconds", "0"]) == 0
    output = capsys.readouterr().out
    assert "Numba is not installed" in output
    assert "no folder was given" in output
    assert len(re.findall(r"step: GPU [\d.]+ ms\n", output)) == 7
    assert "times, which" not in output


@pytest.mark.usefixtures("small_check")
@pytest.mark.parametrize("failing", PARTS)
def test_check_fails_with_any_part(monkeypatch, failing):
    for part in PARTS:
        monkeypatch.setattr(gpu_check, part, lambda *_, passed=part != failing: passed)
    assert gpu_check.main([]) == 1


@pytest.mark.usefixtures("small_check")
def test_timings_that_would_overrun_are_skipped(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.setattr(gpu_check, "compare_solvers", lambda device: True)
    monkeypatch.setattr(gpu_check, "_LAST_START", -1)
    assert gpu_check.main([]) == 0
    Race("cuda", 1, has_cpu=True, last_start=-math.inf).find_crossover([("a", lambda: PROBLEM)])
    output = capsys.readouterr().out
    assert output.count("Skipped for lack of time") == 8
    assert "step:" not in output
    assert "faster" not in output


def test_each_large_path_is_run_and_confirmed(simulated_cuda, monkeypatch, capsys):
    monkeypatch.setattr(tiled, "_MOST_UNTILED", 0)
    monkeypatch.setattr(gpu_paths, "_LEAST_ROWS", 60)
    assert gpu_paths.check_paths("cuda", shrink=500)
    assert capsys.readouterr().out.count("certified), and the host agrees") == 9
    assert {"class_hinges", "softmax_odds", "insert_nearest"} <= set(simulated_cuda.launches)


@pytest.mark.parametrize(
    "fault", [{"objective": 1e-3}, {"lower_bound": 1e3}, {"status": "max_iter"}], ids=str
)
def test_a_large_path_fails_on_a_wrong_answer(monkeypatch, fault):
    pytest.importorskip("numba")
    result = solve(PROBLEM)
    monkeypatch.setattr(gpu_paths, "solve", lambda *_, **options: replace(result, **fault))
    assert not gpu_paths._certify(PROBLEM, Factored(), "cpu", 1e-4)[0]


def test_without_numba_a_large_path_says_that_it_is_not_confirmed(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    is_right, text = gpu_paths._certify(PROBLEM, Factored(), "cpu", 1e-4)
    assert is_right
    assert "not confirmed" in text


def test_the_search_fails_on_wrong_neighbours(monkeypatch):
    search = gpu_paths.nearest
    monkeypatch.setattr(gpu_paths, "nearest", lambda *parts, own: search(*parts))
    assert not gpu_paths._neighbors("cpu", 100)[0]


@pytest.mark.usefixtures("small_check")
def test_a_folder_without_data_is_refused_at_once(capsys, tmp_path):
    assert gpu_check.main(["--data", str(tmp_path)]) == 2
    assert "holds none of" in capsys.readouterr().err


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.name)
def test_the_clock_leaves_a_solve_as_it_is(solver):
    options = {"tol": 1e-9, "max_iter": 30}
    clocked = gpu_timing.time_solve(PROBLEM, solver, "cpu", 1e6, **options).result
    plain = solve(PROBLEM, solver, random_state=0, **options)
    assert (clocked.objective, clocked.n_iter) == (plain.objective, plain.n_iter)


def test_a_run_that_is_cut_short_is_scored():
    result = gpu_timing.time_solve(PROBLEM, ProxSSD(), "cpu", 0, tol=1e-9).result
    assert result.history[-1].n_iter == result.n_iter == 5


def test_steps_and_solves_have_their_own_targets(monkeypatch, capsys):
    monkeypatch.setattr(Race, "_run", lambda *_: (timing(40, step=2), timing(2, step=0.1)))
    assert Race("cuda", 1, has_cpu=True).compare("MDML", PROBLEM, ProxSSD(), 0.1)
    _, _, step, whole = capsys.readouterr().out.splitlines()
    assert step.endswith("20.0 times, which misses 30")
    assert whole.endswith("20.0 times, which meets 15")


def test_divergence_on_the_device_fails_the_check(monkeypatch):
    monkeypatch.setattr(Race, "_run", lambda *_: (timing(4), timing(2, "diverged")))
    assert not Race("cuda", 1, has_cpu=True).compare("MDML", PROBLEM, ProxSSD(), 0.1)


@pytest.mark.parametrize(
    ("on_gpu", "verdict"),
    [
        ([timing(1), timing(3), timing(1), timing(1)], "faster from c on"),
        ([timing(1), timing(1), timing(1), timing(1, "stalled")], "not faster"),
    ],
)
def test_the_crossover_is_where_the_device_stays_ahead(monkeypatch, capsys, on_gpu, verdict):
    runs = iter(on_gpu)
    monkeypatch.setattr(Race, "_run", lambda *_: (timing(2), next(runs)))
    Race("cuda", 1, has_cpu=True).find_crossover((name, lambda: PROBLEM) for name in "abcd")
    assert verdict in capsys.readouterr().out


def test_it_starts_without_cvxpy_numba_click_or_a_module_that_windows_lacks():
    # psutil comes first, since it chooses its own modules by the platform.
    script = (
        "import psutil, sys; sys.modules.update(resource=None, cvxpy=None, numba=None, click=None);"
        "from solvers import gpu_check; gpu_check.main(['--help'])"
    )
    root = Path(gpu_check.__file__).parent.parent
    run = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True)
    assert "--shrink" in run.stdout, run.stderr


def test_without_cupy_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert gpu_check.main([]) == 2
    assert "cuda12" in capsys.readouterr().err
