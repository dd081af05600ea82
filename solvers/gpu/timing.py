"""Time a step and a whole solve on a GPU, and on the CPU beside it."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from convexdml import Problem, Result, solve
from convexdml._base import cuda
from convexdml._base.backend import Backend
from convexdml.solvers import Factored, Solver
from convexdml.solvers._choice import choose_solver
from convexdml.solvers._driver.steps import Start, Steps
from solvers.measure import timed

STEP_TARGET, SOLVE_TARGET = 30, 15
_LEAST_STEPS = 4
# The set-up and the first step are not on the budget, so the driver's own limit stands behind it.
_LONGEST_SOLVE = 10


class Timing(NamedTuple):
    """One solve. `step` is the median seconds of a step, or None if too few were seen."""

    result: Result
    seconds: float
    step: float | None

    def __str__(self) -> str:
        result = self.result
        end = "certified" if result.status == "optimal" else "not certified"
        if result.status == "diverged":
            end = "DIVERGED"
        return f"{self.seconds:.2f} s ({result.n_iter} steps, gap {result.gap:.1e}, {end})"


def time_solve(
    problem: Problem, solver: Solver, device: str, budget: float, **options: Any
) -> Timing:
    """Solve, and stop once the steps and checks have taken `budget` seconds."""
    backend = Backend.choose(device, problem.X)
    # The CPU is timed with the solver that a user would get there.
    solver = choose_solver(problem, solver, backend, options.get("tol", 1e-4))
    durations: list[float] = []

    def now() -> float:
        # A launch returns before its work is done.
        if backend.is_cuda:
            cuda.synchronize(backend.device)
        return time.perf_counter()

    def timed_steps(_: Solver, program: Any, start: Start) -> Steps:
        with closing(solver.steps(program, start)) as steps:
            # The first step holds the solver's set-up.
            step = next(steps)
            deadline = now() + budget
            while len(durations) < _LEAST_STEPS or now() < deadline:
                feedback = yield step
                n_iter, started = step.n_iter, now()
                step = steps.send(feedback)
                if step.n_iter > n_iter:
                    durations.append((now() - started) / (step.n_iter - n_iter))
            yield step._replace(due=True)

    clocked = type("Clocked", (type(solver),), {"steps": timed_steps})(**asdict(solver))
    options |= {"device": device, "random_state": 0, "max_time": 60 + _LONGEST_SOLVE * budget}
    seconds, result = timed(lambda: solve(problem, clocked, **options))
    return Timing(result, seconds, statistics.median(durations) if durations else None)


@dataclass(frozen=True)
class Race:
    """Prints the times of `device`, and those of the CPU if `has_cpu`.

    Once `time.monotonic` is past `last_start`, it skips what is left and says so.
    """

    device: str
    budget: float
    has_cpu: bool
    last_start: float = math.inf

    def compare(self, name: str, problem: Problem, solver: Solver, tol: float) -> bool:
        """Print the time of a step and of a solve, and return whether the device held up."""
        print(f"\n{name}, {solver.name} in {asdict(solver)['precision']}, to a gap of {tol:g}")
        if self._is_late():
            return True
        on_cpu, on_gpu = self._run(problem, solver, tol)
        if on_cpu is None:
            _show("step", f"GPU {_milliseconds(on_gpu.step)}")
            _show("solve", f"GPU {on_gpu}")
            return on_gpu.result.status != "diverged"
        steps = f"CPU {_milliseconds(on_cpu.step)}, GPU {_milliseconds(on_gpu.step)}"
        if on_cpu.step and on_gpu.step:
            steps += _verdict(on_cpu.step / on_gpu.step, STEP_TARGET)
        _show("step", steps)
        solves = f"CPU {on_cpu}, GPU {on_gpu}"
        if on_cpu.result.status == on_gpu.result.status == "optimal":
            _show("solve", solves + _verdict(on_cpu.seconds / on_gpu.seconds, SOLVE_TARGET))
        else:
            _show("solve", solves)
            if on_cpu.step:
                # Runs that stopped at different gaps cannot be compared, but equal work can.
                same = self._on_gpu(problem, solver, tol=tol, max_iter=on_cpu.result.n_iter)
                ratio = _verdict(on_cpu.seconds / same.seconds, SOLVE_TARGET)
                got_as_far = same.result.status in ("optimal", "max_iter")
                _show("as far as the CPU got", f"GPU {same}{ratio if got_as_far else ''}")
        return on_gpu.result.status != "diverged"

    def find_crossover(self, problems: Iterable[tuple[str, Callable[[], Problem]]]) -> None:
        """Print from which of some growing problems on `factored` is faster on the device."""
        print("\nThe size from which the GPU pays, for factored to a gap of 0.001")
        first_win = None
        for name, declare in problems:
            if self._is_late():
                return
            on_cpu, on_gpu = self._run(declare(), Factored(), 1e-3)
            assert on_cpu is not None
            _show(name, f"CPU {on_cpu}, GPU {on_gpu}")
            is_win = _time_to_certify(on_gpu) < _time_to_certify(on_cpu)
            first_win = (first_win or name) if is_win else None
        if first_win is None:
            print("The GPU was not faster at the largest of these sizes.")
        else:
            print(f"The GPU was faster from {first_win} on.")

    def _is_late(self) -> bool:
        if is_late := time.monotonic() > self.last_start:
            print("  Skipped for lack of time. Give more with --minutes.")
        return is_late

    def _run(self, problem: Problem, solver: Solver, tol: float) -> tuple[Timing | None, Timing]:
        # Both sides compile kernels on first use, which is no part of a solve's time.
        solve(problem, solver, tol=tol, max_iter=2, device=self.device, random_state=0)
        on_gpu = self._on_gpu(problem, solver, tol=tol)
        on_cpu = time_solve(problem, solver, "cpu", self.budget, tol=tol) if self.has_cpu else None
        return on_cpu, on_gpu

    def _on_gpu(self, problem: Problem, solver: Solver, **options: Any) -> Timing:
        return time_solve(problem, solver, self.device, self.budget, **options)


def _time_to_certify(timing: Timing) -> float:
    return timing.seconds if timing.result.status == "optimal" else math.inf


def _milliseconds(seconds: float | None) -> str:
    return "not timed" if seconds is None else f"{1000 * seconds:.2f} ms"


def _verdict(ratio: float, target: int) -> str:
    return f": {ratio:.1f} times, which {'meets' if ratio >= target else 'misses'} {target}"


def _show(label: str, text: str) -> None:
    print(f"  {label}: {text}", flush=True)
