"""The speed targets of problems with constraints."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from convexdml import Problem, comparisons, constraints, objectives, regularizers, solve
from convexdml.sampling import sample_pairs
from solvers import datasets
from solvers.measure import Figure, certified, eigh_unit, peak_gigabytes, timed, timed_beside
from solvers.workloads import WORKLOADS

SCS_SECONDS = 60


def scs_seconds(problem: Problem) -> float:
    """Return how long CVXPY takes with SCS at its defaults, which is stopped after a minute."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", UserWarning)
        return timed(
            lambda: problem.to_cvxpy()[0].solve(solver="SCS", time_limit_secs=SCS_SECONDS)
        )[0]


def binding(free: Problem) -> dict[str, constraints.Constraint]:
    """Return one constraint of each kind, which the optimum of MDML misses by a factor of two."""
    metric, order = solve(free, tol=1e-2).metric, free.X.shape[1]
    weights, far = metric.diagonal(), free.terms[-1].comparisons
    assert isinstance(far, comparisons.Distances)
    pairs, entry = far.pairs[:10], np.diag(weights == weights.max()).astype(float)
    distances = metric.distance(free.X[pairs[:, 0]], free.X[pairs[:, 1]]) ** 2
    return {
        "trace bound": constraints.TraceBound(weights.sum() / 2),
        "eigenvalue cap": constraints.EigenvalueBounds(upper=metric.eigenvalues[0] / 2),
        "diagonal": constraints.Diagonal(),
        "three blocks": constraints.BlockDiagonal(np.arange(order) % 3),
        "ten distances": constraints.ComparisonBounds(comparisons.Distances(pairs), 2 * distances),
        "one entry": constraints.LinearBound(entry, upper=weights.max() / 2),
    }


def small(folder: Path, repeats: int) -> Iterator[Figure]:
    """Against CVXPY with SCS on the same problem."""
    workload = WORKLOADS["small"]
    free = workload.declare(workload.load(folder, 0), "CSFN")
    for name, constraint in binding(free).items():
        problem = replace(free, constraints=[constraint])
        seconds, peer = _seconds(problem, workload.tol, 3 * repeats), scs_seconds(problem)
        more = "over " if peer >= SCS_SECONDS else ""
        measured = f"{more}{peer / seconds:.0f} times ({seconds:.3f} s, SCS {peer:.1f} s)"
        yield Figure(f"small, {name}", measured, "30 times", peer / seconds >= 30)


def reuters(folder: Path, repeats: int) -> Iterator[Figure]:
    """Against the same problem without the constraint."""
    workload = WORKLOADS["reuters-1000"]
    free = workload.declare(workload.load(folder, 0))
    for name, constraint in list(binding(free).items())[:2]:
        run = partial(_seconds, replace(free, constraints=[constraint]), workload.tol, 1)
        seconds, alone, _ = timed_beside(run, partial(_seconds, free, workload.tol, 1), repeats)
        measured = f"{seconds / alone:.1f} times the free problem ({seconds:.1f} s, {alone:.1f} s)"
        yield Figure(f"reuters-1000, {name}", measured, "3 times", seconds <= 3 * alone)


def news_diagonal(folder: Path, repeats: int) -> Iterator[Figure]:
    """Learn a weight for each word of all posts, from 100,000 pairs."""
    split = datasets.news_full(folder, 0)
    pairs = sample_pairs(split.train_labels, 50_000, 50_000, random_state=0)
    for penalty in (regularizers.CVND(1e-6), regularizers.Trace(1e-6)):
        problem = objectives.mdml(
            split.train, *pairs, regularizer=penalty, constraints=[constraints.Diagonal()]
        )
        seconds, unit, _ = timed_beside(partial(_seconds, problem, 1e-3, 1), eigh_unit, repeats)
        units, peak = seconds / unit, peak_gigabytes()
        name = f"news, diagonal of {problem.X.shape[1]:,}, {type(penalty).__name__}"
        measured = f"{units:.0f} eigh units ({seconds:.1f} s), {peak:.2f} GB"
        yield Figure(name, measured, "100 units, 1 GB", units <= 100 and peak <= 1)


def _seconds(problem: Problem, tol: float, repeats: int) -> float:
    return timed(lambda: certified(solve(problem, "factored", tol=tol)), repeats)[0]
