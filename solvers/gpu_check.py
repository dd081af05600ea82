"""Check the GPU path on a real card: ``python -m solvers.gpu_check``.

It runs the device tests, compares each solver with its CPU result, tries the paths that only large
problems reach, and times a step and a whole solve. It needs CuPy and pytest, but neither a network
nor CVXPY nor click, so it parses its own arguments.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from convexdml import Problem, solve
from convexdml._base import cuda
from convexdml._base.backend import Backend
from convexdml.solvers import Factored, LinearizedADMM, MatrixFree, ProxSSD, Solver
from solvers.gpu.paths import check_paths
from solvers.gpu.problems import generate, generate_softmax
from solvers.gpu.timing import Race
from solvers.workloads import WORKLOADS

# Shares of the whole time: what the tests may take, and after which no timing starts.
_TEST_SHARE, _LAST_START = 0.5, 0.85
_AGREEMENT = 1e-8
# The workloads that --data may hold, the largest first, with a file that each needs.
_REAL_DATA = {
    "fashion": "train-images-idx3-ubyte.gz",
    "reuters-1000": "reuters.npz",
    "har": "har.npz",
}
_CROSSOVER_SIZES = ((1000, 32), (2000, 64), (4000, 128), (8000, 256), (16_000, 512))
# The two first-order methods suit a looser gap than factored.
_FACTORED: tuple[Solver, float] = (Factored(precision="float32"), 1e-3)
_PROX_SSD: tuple[Solver, float] = (ProxSSD(precision="float32"), 1e-2)
_ADMM: tuple[Solver, float] = (LinearizedADMM(precision="float32"), 1e-2)


def run_tests(seconds: float) -> bool:
    """Run the tests that take a GPU, list those that are skipped, and say if none failed."""
    folder = Path(__file__).parent.parent / "tests" / "gpu"
    options = ["-q", "-rfEs", "-k", "not strict and not simulated", "--confcutdir", str(folder)]
    try:
        run = subprocess.run([sys.executable, "-m", "pytest", *options, folder], timeout=seconds)
    except subprocess.TimeoutExpired:
        # CuPy compiles each kernel on first use, and keeps it on disk.
        print(f"The tests did not end within {seconds:g} s. A second run is quicker.")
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


def load_real_data(folder: Path) -> tuple[str, Problem]:
    """Return the name and the problem of the largest workload whose data is in the folder."""
    for name, file in _REAL_DATA.items():
        if (folder / file).is_file():
            return name, WORKLOADS[name].declare(WORKLOADS[name].load(folder, 0))
    raise ValueError(f"{folder} holds none of {', '.join(_REAL_DATA.values())}.")


def timed_cases(
    shrink: int, real: tuple[str, Problem] | None
) -> Iterator[tuple[str, Problem, Solver, float]]:
    """Yield each solver on the problem of its paper, the softmax loss, and then the real data."""
    n_rows, n_features, n_pairs = 200_000 // shrink, 1000 // shrink, 2_000_000 // shrink
    name = f"MDML on {n_rows:,} x {n_features:,} with {n_pairs:,} pairs"
    problem = generate(n_rows, n_features, n_pairs)
    for solver, tol in (_FACTORED, (Factored(precision="float64"), 1e-3), _PROX_SSD):
        yield name, problem, solver, tol
    n_rows = 5000 // shrink
    problem = generate(n_rows, n_rows, None)
    for solver in (_FACTORED[0], MatrixFree(precision="float32"), _ADMM[0]):
        yield f"LRSML on {n_rows:,} rows", problem, solver, 1e-2
    n_rows, n_features = 20_000 // shrink, 400 // shrink
    name = f"The softmax loss on {n_rows:,} x {n_features:,}"
    yield name, generate_softmax(n_rows, n_features), *_FACTORED
    if real is not None:
        for solver, tol in (_FACTORED, _PROX_SSD, _ADMM):
            yield *real, solver, tol


def compare_times(race: Race, shrink: int, real: tuple[str, Problem] | None) -> bool:
    """Print all timings, and return whether no solve on the device diverged."""
    if race.has_cpu:
        # Enough pairs for the CPU to compile its kernels now, and not while it is timed.
        warm_up = generate(2000, 64, 200_000)
        for precision in ("float32", "float64"):
            solve(warm_up, Factored(precision=precision), max_iter=2)
    else:
        print("\nSkipped the CPU's times and the crossover: Numba is not installed.")
    held_up = [race.compare(*case) for case in timed_cases(shrink, real)]
    if real is None:
        print("\nSkipped the real data set: no folder was given with --data.")
    if race.has_cpu:
        race.find_crossover(
            (f"{n:,} x {d} with {10 * n:,} pairs", partial(generate, n, d, 10 * n))
            for n, d in _CROSSOVER_SIZES
        )
    return all(held_up)


def main(arguments: list[str] | None = None) -> int:
    """Return 0 if the tests pass and all answers are right. Speed is reported, not judged."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--data", type=Path, help="a folder with fashion, reuters or har data")
    parser.add_argument("--shrink", type=int, default=1, help="divide the generated sizes by this")
    parser.add_argument(
        "--seconds", type=float, default=8, help="how long each timed run may go on iterating"
    )
    parser.add_argument(
        "--minutes", type=float, default=10, help="skip timings that would not end by then"
    )
    options = parser.parse_args(arguments)
    started, seconds = time.monotonic(), 60 * options.minutes
    if not 1 <= options.shrink <= 100:
        parser.error("--shrink must be from 1 to 100.")
    if not 0 <= options.seconds < float("inf"):
        parser.error("--seconds must be a finite number, and not negative.")
    if not 0 < options.minutes <= 1440:
        parser.error("--minutes must be above 0, and at most 1440.")
    device = options.device
    try:
        backend = Backend.choose(device, np.zeros(0))
        if not backend.is_cuda:
            raise ValueError("--device must name a GPU.")
        real = None if options.data is None else load_real_data(options.data)
    except (ImportError, RuntimeError, ValueError) as error:
        print(error, file=sys.stderr)
        return 2
    print(f"{device}: {cuda.card_name(backend.device)}", flush=True)
    has_cpu, last_start = find_spec("numba") is not None, started + _LAST_START * seconds
    passed = [
        run_tests(_TEST_SHARE * seconds),
        compare_solvers(device),
        check_paths(device, options.shrink),
        compare_times(Race(device, options.seconds, has_cpu, last_start), options.shrink, real),
    ]
    print("\nThe GPU path works." if all(passed) else "\nThe GPU path FAILED a check above.")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
