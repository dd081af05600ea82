"""The order in which `MetricLearnerCV` tries its candidates, from the simple to the flexible."""

from collections.abc import Sequence
from typing import NamedTuple

from convexdml.estimators._learner_cv.paths import Candidate
from convexdml.selection._search import Search


class Plan(NamedTuple):
    """The objectives for a scoring, their weights in falling order, and where to start."""

    objectives: tuple[str, ...]
    weights: tuple[float, ...]
    usual_weight: float


_TRIPLET_WEIGHTS = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5)
# A smaller weight would make the last fit several times slower.
_SOFTMAX_WEIGHTS = (3e-2, 7e-3, 2e-3, 4e-4, 1e-4, 2e-5)
PLANS = {
    "knn": Plan(("nearest", "neighborhood"), _TRIPLET_WEIGHTS, usual_weight=1e-2),
    "map": Plan(("ranking", "neighborhood"), _TRIPLET_WEIGHTS, usual_weight=1e-3),
    "r2": Plan(("softmax", "nca"), _SOFTMAX_WEIGHTS, usual_weight=4e-4),
}
KERNEL_PLAN = Plan(("softmax",), _SOFTMAX_WEIGHTS, usual_weight=1e-4)
GAMMAS, _USUAL_GAMMA = (3.0, 1.0, 0.3, 0.1, 0.03), 0.3
EUCLIDEAN = Candidate("euclidean", None, None)


def choose(
    search: Search[Candidate], scoring: str, scalings: Sequence[str], kernel: str
) -> Candidate:
    """Return the chosen candidate."""
    plain = search.best([EUCLIDEAN, *(Candidate("euclidean", s, None) for s in scalings[1:])])
    if not search.folds:
        return plain
    if kernel == "rbf":
        # A kernel was asked for, so it is the Euclidean metric that has to be clearly better.
        bent = _best_kernel(search, scalings)
        return search.best([bent, plain])
    if search.mean(plain) == 1:
        return plain
    best = search.best([plain, _best_linear(search, PLANS[scoring], scalings)])
    if kernel == "linear" or search.mean(best) == 1:
        return best
    return search.best([best, _best_kernel(search, scalings)])


def _best_linear(search: Search[Candidate], plan: Plan, scalings: Sequence[str]) -> Candidate:
    first = search.best([Candidate(plan.objectives[0], s, plan.usual_weight) for s in scalings])
    best = search.walk(first, "weight", plan.weights)
    for objective in plan.objectives[1:]:
        rival = best._replace(objective=objective)
        if search.best([best, rival]) == rival:
            best = search.walk(rival, "weight", plan.weights)
    return best


def _best_kernel(search: Search[Candidate], scalings: Sequence[str]) -> Candidate:
    """Choose the scaling and the width by a ridge regression, and then the weight."""
    family = search.best([Candidate("softmax", s, None, _USUAL_GAMMA) for s in scalings])
    family = search.walk(family, "gamma", GAMMAS)
    start = family._replace(weight=KERNEL_PLAN.usual_weight)
    return search.walk(start, "weight", KERNEL_PLAN.weights)
