"""Check the GPU path on a real card: ``python -m solvers.gpu_check``.

It runs the device tests, compares each solver with its CPU result, and times both. It needs
CuPy and pytest, but neither a network nor CVXPY, and it ends within eight minutes.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from convexdml import Problem, _cuda, objectives, regularizers, solve
from convexdml._backend import Backend
from convexdml.sampling import sample_pairs
from convexdml.solvers import Factored, LinearizedADMM, ProxSSD
from solvers.measure import timed

_TEST_SECONDS = 150
# For each of the four timed runs on the CPU. Set-up and the last certificate come on top.
_CPU_SECONDS = 20
_AGREEMENT = 1e-8
_TARGET = 30
_PRECISIONS: tuple[Literal["float32", "float64"], ...] = ("float32", "float64")


def generate(n_rows: int, n_features: int, n_pairs: int | None) -> Problem:
    """Return MDML on Gaussian classes, or LRSML if there is no number of pairs."""
    rng = np.random.default_rng(0)
    labels = np.arange(n_rows) % 20
    X = rng.standard_normal((n_rows, n_features))
    X += 0.25 * rng.standard_normal((20, n_features))[labels]
    X /= np.sqrt(n_features)
    if n_pairs is None:
        return objectives.lrsml(X, labels, alpha=n_rows / 150)
    pairs = sample_pairs(labels, n_pairs // 2, n_pairs // 2, random_state=0)
    return objectives.mdml(X, *pairs, regularizer=regularizers.CVND(1e-3))


def run_tests() -> bool:
    """Run the tests that take a GPU, and return whether they passed."""
    folder = Path(__file__).parent.parent / "tests" / "gpu"
    options = ["-q", "-rf", "-k", "not strict and not simulated", "--confcutdir", str(folder)]
    try:
        run = subprocess.run(
            [sys.executable, "-m", "pytest", *options, folder], timeout=_TEST_SECONDS
        )
    except subprocess.TimeoutExpired:
        # CuPy compiles each kernel on first use, and keeps it on disk.
        print(f"The tests did not end within {_TEST_SECONDS} s. A second run is quicker.")
        return False
    return run.returncode == 0


def compare_solvers(device: str) -> bool:
    """Print how far each solver's objective on the device is from that on the CPU."""
    problems = {"MDML": generate(300, 30, 2000), "LRSML": generate(100, 150, None)}
    differences = []
    for name, problem in problems.items():
        for solver in (Factored(precision="float64"), ProxSSD(), LinearizedADMM()):
            steps = 2000 if isinstance(solver, Factored) else 100
            run = partial(solve, problem, solver, tol=1e-9, max_iter=steps, random_state=0)
            differences.append(abs(run(device=device).objective / run().objective - 1))
            print(f"{name:<6} {solver.name:<16} objectives differ by {differences[-1]:.1e}")
    return all(difference <= _AGREEMENT for difference in differences)


def compare_times(name: str, declare: Callable[[], Problem], tol: float, device: str) -> None:
    """Print both times for the same number of iterations, set-up and certificate included."""
    problem = declare()
    for precision in _PRECISIONS:
        run = partial(solve, problem, Factored(precision=precision), tol=tol)
        run(device=device, max_iter=2)
        cpu_seconds, on_cpu = timed(partial(run, max_time=_CPU_SECONDS))
        seconds, same = timed(partial(run, device=device, max_iter=on_cpu.n_iter))
        whole_seconds, whole = timed(partial(run, device=device, max_time=_CPU_SECONDS / 2))
        print(
            f"{name} {precision}: {on_cpu.n_iter} iterations take {cpu_seconds:.1f} s on the CPU, "
            f"{same.n_iter} take {seconds:.2f} s on {device}: {cpu_seconds / seconds:.1f} times "
            f"(target {_TARGET}). On {device}, gap {whole.gap:.1e} takes {whole_seconds:.1f} s.",
            flush=True,
        )


def main(arguments: list[str] | None = None) -> int:
    """Return 0 if the tests pass and the solvers agree. Speed is reported, not judged."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divide the timed sizes by this")
    options = parser.parse_args(arguments)
    device, shrink = options.device, options.shrink
    try:
        backend = Backend.choose(device, np.zeros(0))
    except (ImportError, RuntimeError, ValueError) as error:
        print(error, file=sys.stderr)
        return 2
    if not backend.is_cuda:
        print("--device must name a GPU.", file=sys.stderr)
        return 2
    print(f"{device}: {_cuda.card_name(backend.device)}", flush=True)
    passed = [run_tests(), compare_solvers(device)]
    mdml = partial(generate, 200_000 // shrink, 1000 // shrink, 2_000_000 // shrink)
    compare_times("MDML", mdml, 1e-3, device)
    compare_times("LRSML", partial(generate, 5000 // shrink, 5000 // shrink, None), 1e-2, device)
    print("The GPU path works." if all(passed) else "The GPU path FAILED a check above.")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
