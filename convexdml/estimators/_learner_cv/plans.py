"""The order in which `MetricLearnerCV` tries its candidates, from the simple to the flexible."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from convexdml.estimators._learner_cv.candidates import Candidate
from convexdml.estimators._learner_cv.gradient import has_enough_rows
from convexdml.estimators._learner_cv.held_out import Labels
from convexdml.estimators._scaling import has_indicators, scalings_to_try
from convexdml.estimators._units import WIDE, has_mixed_units
from convexdml.evaluation._outcomes import Vote
from convexdml.selection._search import CLEAR, MARGIN, Search
from convexdml.tables._encoded import Encoded


class Walk(NamedTuple):
    """An objective's weights in falling order, and where to start."""

    weights: tuple[float, ...]
    usual: float


_TRIPLET_WEIGHTS = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5)
# A smaller weight would make the last fit several times slower.
_SOFTMAX_WEIGHTS = (3e-2, 7e-3, 2e-3, 4e-4, 1e-4, 2e-5)
WALKS = {
    # Near its prior, a smaller weight gains nothing and makes the last fit far slower.
    "gradient": Walk((2e-2,), 2e-2),
    "nearest": Walk(_TRIPLET_WEIGHTS, 1e-2),
    "ranking": Walk(_TRIPLET_WEIGHTS, 1e-3),
    "softmax": Walk(_SOFTMAX_WEIGHTS, 4e-4),
}
KERNEL_WALK = Walk(_SOFTMAX_WEIGHTS, 1e-4)
GAMMAS, _USUAL_GAMMA = (3.0, 1.0, 0.3, 0.1, 0.03), 0.3
OBJECTIVES = {"knn": ("gradient", "nearest"), "map": ("ranking",), "r2": ("gradient",)}
EUCLIDEAN = Candidate("euclidean", None, None)


class Plan(NamedTuple):
    """What to try: the plain metrics' scalings, those to learn on, and the linear objectives."""

    plain_scalings: Sequence[str | None]
    scalings: Sequence[str]
    objectives: tuple[str, ...]
    kernel: str
    kernel_objective: str

    @classmethod
    def of(cls, table: Encoded, labels: Labels, scoring: str, kernel: str) -> Self:
        X, encoder = table.rows, table.encoder
        scalings = scalings_to_try(X, encoder)
        plain = (None, *scalings[1:])
        is_table = has_indicators(X, encoder) or has_mixed_units(X)
        objectives = OBJECTIVES[scoring]
        if not has_enough_rows(X, labels):
            objectives = tuple(name for name in objectives if name != "gradient") or ("softmax",)
        elif scoring == "knn" and Vote.among(labels.relation).is_uneven:
            # Triplets would mostly serve the common class.
            objectives = ("gradient",)
        elif X.shape[1] >= WIDE and not is_table:
            # On pixels and embeddings the triplets usually win, so they are the ones to beat.
            objectives = objectives[::-1]
        on_kernel = objectives[0] if scoring == "r2" else "softmax"
        return cls(plain, scalings[-1:] if is_table else scalings, objectives, kernel, on_kernel)

    def choose(self, search: Search[Candidate]) -> Candidate:
        """Return the chosen candidate."""
        plain = search.best([EUCLIDEAN._replace(scale=scale) for scale in self.plain_scalings])
        if not search.folds:
            return plain
        if self.kernel == "rbf":
            # A kernel was asked for, so it is the Euclidean metric that has to be clearly better.
            return search.best([self._best_kernel(search), plain])
        if search.mean(plain) == 1:
            return plain
        # The folds learn from fewer rows than the last fit, which is margin enough here.
        best = search.best([plain, self._best_linear(search)], margin=0)
        if self.kernel == "linear" or search.mean(best) == 1:
            return best
        on_kernel = self._best_kernel(search)
        # A Gaussian kernel starts afresh, and gives up what the prior had found.
        starts_afresh = (best.objective, on_kernel.objective) == ("gradient", "softmax")
        return search.best([best, on_kernel], CLEAR if starts_afresh else MARGIN)

    def _best_linear(self, search: Search[Candidate]) -> Candidate:
        """Let the first objective choose the scaling, and walk the weights of each."""
        first, *others = self.objectives
        start = search.best([Candidate(first, s, WALKS[first].usual) for s in self.scalings])
        best = _walk(search, start)
        for objective in others:
            rival = best._replace(objective=objective, weight=WALKS[objective].usual)
            best = search.best([best, _walk(search, rival)])
        return best

    def _best_kernel(self, search: Search[Candidate]) -> Candidate:
        """Choose the scaling and the width by a ridge regression, and then the weight."""
        if self.kernel_objective == "gradient":
            usual = WALKS["gradient"].usual
            return search.best(
                [Candidate("gradient", s, usual, _USUAL_GAMMA) for s in self.scalings]
            )
        family = search.best([Candidate("softmax", s, None, _USUAL_GAMMA) for s in self.scalings])
        start = search.walk(family, "gamma", GAMMAS)._replace(weight=KERNEL_WALK.usual)
        return search.walk(start, "weight", KERNEL_WALK.weights)


def _walk(search: Search[Candidate], start: Candidate) -> Candidate:
    # Linear metrics of neighbouring weights differ little, so the usual margin would follow noise.
    return search.walk(start, "weight", WALKS[start.objective].weights, 2 * MARGIN)
