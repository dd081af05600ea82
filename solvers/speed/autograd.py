"""The time to within 1% of the certified optimum, against the same objective under autograd."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from convexdml import Record, solve
from solvers.measure import Figure, certified, timed
from solvers.peers import Peer
from solvers.workloads import WORKLOADS

_EXCESS = 0.01
# A setting is given up at this many times our time.
_PATIENCE = 12
_TORCH = Peer(
    package="torch",
    requirements=("torch==2.13.0", "numpy"),
    imports=f"sys.path.append({str(Path(__file__).parent)!r}); import autograd_fit as fit",
    expression="fit.race(fit.Objective(X, similar, dissimilar, float(weight)), "
    "float(goal), float(most_seconds))._asdict()",
)


def against_autograd(name: str, folder: Path, repeats: int) -> Iterator[Figure]:
    """Both stop at the same objective. Our time includes the checks, and the peer's does not."""
    workload = WORKLOADS[name]
    split = workload.load(folder, 0)
    similar, dissimilar = workload.pairs(split)
    # CSFN is the peer's best case, since it needs no decomposition.
    problem = workload.declare(split, "CSFN")
    optimum = certified(solve(problem, tol=workload.tol)).objective
    # This is where the relative gap to the optimum is 1%.
    goal = (optimum - _EXCESS * problem.floor) / (1 - _EXCESS)
    run = partial(solve, problem, tol=_EXCESS, callback=partial(_is_below, goal))
    seconds, _ = timed(run, repeats)
    peer = _TORCH.evaluate(
        X=split.train,
        similar=similar,
        dissimilar=dissimilar,
        weight=workload.weight,
        goal=goal,
        most_seconds=_PATIENCE * seconds,
    )
    factor = peer["factor"].astype(float)
    excess = problem.gap(problem.value(factor @ factor.T), optimum)
    times = min(float(peer["seconds"]) / seconds, _PATIENCE)
    measured = (
        f"{'over ' * (times == _PATIENCE)}{times:.1f} times ({seconds:.2f} s; "
        f"{peer['setting']}, ends {excess:.1%} above)"
    )
    yield Figure(f"{name}, against autograd", measured, "10 times", times >= 10)


def _is_below(goal: float, record: Record) -> bool:
    return record.objective <= goal
