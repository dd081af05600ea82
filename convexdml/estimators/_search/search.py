"""Walking through the candidates of `MetricLearnerCV`, from the simple to the flexible.

A candidate replaces a simpler one only if the same held-out rows favour it by more than a share
of their noise. The first of any list here is the one that is preferred.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

# scikit-learn's wrappers of these reset the process's warning filters around each job.
from joblib import Parallel, delayed, effective_n_jobs
from tqdm.auto import tqdm

from convexdml._base.backend import Data, Floats, blocks
from convexdml.estimators._mapping import Mapping
from convexdml.estimators._search.candidates import euclidean_mapping
from convexdml.estimators._search.paths import Candidate, Declarer, Path
from convexdml.estimators._search.scoring import Part, Score

# In standard errors of the paired difference.
_CLEAR_GAIN = 0.5
# A rival is dropped once the other folds have less than one chance in twenty to make it win.
_HOPELESS, _LEAST_QUERIES_TO_DROP = 1.65, 100


class Plan(NamedTuple):
    """The objectives for a scoring, their weights in falling order, and where to start.

    A step to another weight or objective has to gain `margin` standard errors.
    """

    objectives: tuple[str, ...]
    weights: tuple[float, ...]
    usual_weight: float
    margin: float = _CLEAR_GAIN


_TRIPLET_WEIGHTS = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5)
# A smaller weight would make the last fit several times slower.
_SOFTMAX_WEIGHTS = (3e-2, 7e-3, 2e-3, 4e-4, 1e-4, 2e-5)
# The triplet candidates differ little, so a smaller margin would mostly follow the noise.
PLANS = {
    "knn": Plan(("nearest", "neighborhood"), _TRIPLET_WEIGHTS, usual_weight=1e-2, margin=1.0),
    "map": Plan(("ranking", "neighborhood"), _TRIPLET_WEIGHTS, usual_weight=1e-3, margin=1.0),
    "r2": Plan(("softmax", "nca"), _SOFTMAX_WEIGHTS, usual_weight=4e-4),
}
KERNEL_PLAN = Plan(("softmax",), _SOFTMAX_WEIGHTS, usual_weight=1e-4)
GAMMAS, _USUAL_GAMMA = (3.0, 1.0, 0.3, 0.1, 0.03), 0.3
EUCLIDEAN = Candidate("euclidean", None, None)


@dataclass
class Search:
    """Scores candidates on the folds as they are asked for, and keeps the scores in order.

    A candidate with fewer scores than folds was dropped, and `lost_to` names its better.
    """

    scoring: str
    parts: Sequence[Part]
    declarer: Declarer
    n_components: int | None
    parallel: Parallel
    progress: tqdm
    scores: dict[Candidate, list[Score]] = field(default_factory=dict)
    lost_to: dict[Candidate, Candidate] = field(default_factory=dict)
    was_cut_short: bool = False
    _ridge_scores: dict[Candidate, list[Score]] = field(default_factory=dict)
    _paths: dict[Candidate, list[Path]] = field(default_factory=dict)

    def run(self, scalings: Sequence[str], kernel: str) -> Candidate:
        """Return the chosen candidate."""
        baselines = [EUCLIDEAN, *(Candidate("euclidean", s, None) for s in scalings[1:])]
        plain = self._best(baselines)
        if kernel == "rbf":
            # A kernel was asked for, so it is the Euclidean metric that has to be clearly better.
            return self._best([self._best_kernel(scalings), plain])
        if self._mean(plain) == 1:
            return plain
        best = self._best([plain, self._best_linear(scalings)])
        if kernel == "linear" or self._mean(best) == 1:
            return best
        return self._best([best, self._best_kernel(scalings)])

    def mappings(self, candidate: Candidate) -> Iterator[Mapping]:
        """Yield a scored candidate's metric on each fold."""
        for path in self._paths.get(candidate._replace(weight=None), []):
            if candidate.weight is None:
                scales = path.part.scales(candidate.scale)
                yield euclidean_mapping(path.part.train, scales, self.n_components)
            else:
                yield path.mapping(candidate.weight)

    def _best_linear(self, scalings: Sequence[str]) -> Candidate:
        plan = PLANS[self.scoring]
        first = self._best([Candidate(plan.objectives[0], s, plan.usual_weight) for s in scalings])
        best = self._walk(first, "weight", plan.weights, plan.margin)
        for objective in plan.objectives[1:]:
            rival = best._replace(objective=objective)
            if self._best([best, rival], plan.margin) == rival:
                best = self._walk(rival, "weight", plan.weights, plan.margin)
        return best

    def _best_kernel(self, scalings: Sequence[str]) -> Candidate:
        """Choose the scaling and the width by a ridge regression, and then the weight."""
        family = self._best([Candidate("softmax", s, None, _USUAL_GAMMA) for s in scalings])
        family = self._walk(family, "gamma", GAMMAS, KERNEL_PLAN.margin)
        for other in [key for key in self._paths if key.gamma and key != family]:
            del self._paths[other]
        start = family._replace(weight=KERNEL_PLAN.usual_weight)
        return self._walk(start, "weight", KERNEL_PLAN.weights, KERNEL_PLAN.margin)

    def _walk(
        self, best: Candidate, name: str, values: Sequence[float], margin: float
    ) -> Candidate:
        """Step to larger values for as long as that gains or, if it does not, to smaller ones."""
        start = values.index(getattr(best, name))
        for steps in (values[:start][::-1], values[start + 1 :]):
            for value in steps:
                step = best._replace(**{name: value})  # type: ignore[arg-type]
                if self._best([best, step], margin) != step:
                    break
                best = step
            if getattr(best, name) != values[start]:
                break
        return best

    def _best(self, candidates: Sequence[Candidate], margin: float = _CLEAR_GAIN) -> Candidate:
        """Return the best of those that there is time to score, or else the first."""
        best = None
        for rival in candidates:
            if self._score(rival, best, margin) and (
                best is None or self._is_clearly_better(rival, best, margin)
            ):
                best = rival
        return best or candidates[0]

    def _is_clearly_better(self, rival: Candidate, best: Candidate, margin: float) -> bool:
        # M = 0 always votes for one class, which can score well but is no metric.
        if self._is_collapsed(rival) or self._is_collapsed(best):
            return not self._is_collapsed(rival) or (rival.weight or 0) < (best.weight or 0)
        gains = self._gains(rival, best)
        error = gains.std() / math.sqrt(len(gains))
        # Whatever the evidence, `gain_` must not be negative.
        has_gain = self._mean(rival) > self._mean(EUCLIDEAN) or best.objective != "euclidean"
        return bool(gains.mean() > margin * error + 1e-12) and has_gain

    def _is_collapsed(self, candidate: Candidate) -> bool:
        paths = self._paths.get(candidate._replace(weight=None), [])
        answers = (path.answers.get(candidate.weight or 0.0) for path in paths)
        return any(answer is not None and answer.metric.rank == 0 for answer in answers)

    def _mean(self, candidate: Candidate) -> float:
        # Equal counts of hits must tie, in whatever order they were added.
        return round(float(np.mean([score.value for score in self._scores_of(candidate)])), 12)

    def _gains(self, rival: Candidate, best: Candidate) -> Floats:
        """Return each query's gain, on the folds that the rival has a score for."""
        pairs = zip(self._scores_of(rival), self._scores_of(best), strict=False)
        return np.concatenate([new.evidence - old.evidence for new, old in pairs])

    def _is_hopeless(self, rival: Candidate, best: Candidate, margin: float) -> bool:
        gains, n_all = self._gains(rival, best), sum(len(part.scored) for part in self.parts)
        if not _LEAST_QUERIES_TO_DROP <= len(gains) < n_all:
            return False
        # This is how far the queries that are left can move the mean gain, in their own spread.
        doubt = math.sqrt(1 / len(gains) - 1 / n_all)
        is_behind = gains.mean() < (margin / math.sqrt(n_all) - _HOPELESS * doubt) * gains.std()
        return bool(is_behind) and not self._is_collapsed(best)

    def _scores_of(self, candidate: Candidate) -> list[Score]:
        return self._table_of(candidate)[candidate]

    def _table_of(self, candidate: Candidate) -> dict[Candidate, list[Score]]:
        # A kernel with no weight stands for its ridge fit, which is not reported.
        is_ridge = candidate.objective != "euclidean" and not candidate.weight
        return self._ridge_scores if is_ridge else self.scores

    def _score(self, candidate: Candidate, best: Candidate | None, margin: float) -> bool:
        """Score fold after fold while it may still beat `best`. Return whether all were scored."""
        is_plain, table = candidate.objective == "euclidean", self._table_of(candidate)
        if candidate in table:
            return candidate not in self.lost_to
        if self.declarer.deadline.time_to_half == 0 and not is_plain:
            self.was_cut_short = True
            return False
        self.progress.set_postfix_str(", ".join(str(part) for part in candidate if part))
        self.progress.update()
        scores = table[candidate] = []
        for score in self._fold_scores(candidate):
            scores.append(score)
            if best and not is_plain and self._is_hopeless(candidate, best, margin):
                self.lost_to[candidate] = best
                return False
        return True

    def _fold_scores(self, candidate: Candidate) -> Iterator[Score]:
        """Yield the folds' scores in order, solving as many at once as there are workers."""
        family = candidate._replace(weight=None)
        paths = self._paths[family] = self._paths.get(family) or [
            Path(part, family, self.declarer, self.n_components) for part in self.parts
        ]
        for some in blocks(len(paths), effective_n_jobs(self.parallel.n_jobs)):
            jobs = (delayed(_score_fold)(path, candidate, self.scoring) for path in paths[some])
            scores, paths[some] = zip(*self.parallel(jobs), strict=True)
            yield from scores


def _score_fold(path: Path, candidate: Candidate, scoring: str) -> tuple[Score, Path]:
    """Return the path too, since in another process it is a copy that holds the new answer."""
    if candidate.objective == "euclidean":
        rows = _euclidean_rows(path.part, candidate.scale, path.n_components)
    elif candidate.weight is None:
        rows = path.mapped_by_ridge()
    else:
        rows = path.mapped(candidate.weight)
    return path.part.score(*rows, scoring, path.declarer.balanced), path


def _euclidean_rows(part: Part, scale: str | None, n_components: int | None) -> tuple[Data, Data]:
    train, queries = part.scaled(scale)
    if n_components is None:
        return train, queries
    mapping = euclidean_mapping(train, np.ones(train.shape[1]), n_components)
    return mapping.transform(train), mapping.transform(queries)
