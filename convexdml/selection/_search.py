"""The one search: candidates compared item by item on the same held-out folds."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import scipy.stats

# scikit-learn's wrappers of these reset the process's warning filters around each job.
from joblib import Parallel, delayed, effective_n_jobs
from tqdm.auto import tqdm

from convexdml._base.backend import Floats, blocks
from convexdml._base.deadline import Deadline, current_deadline
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._problem.result import Result
from convexdml.solvers._solve import solve_silently

# In standard errors: the gain by which a candidate replaces a simpler one, and the gain that is
# reported as real.
MARGIN, CLEAR = 0.5, 2.0
# A rival is dropped once the other folds have less than one chance in twenty to make it win.
_HOPELESS, _LEAST_ITEMS_TO_DROP = 1.65, 100
_N_PARTS = 5


class Gain(NamedTuple):
    """The mean of paired differences, and its standard error."""

    mean: float
    standard_error: float
    n_items: int

    @classmethod
    def of(cls, differences: Floats) -> Self:
        if (count := len(differences)) == 0:
            return cls(0.0, 0.0, 0)
        error = float(differences.std()) / math.sqrt(max(count - 1, 1))
        return cls(float(differences.mean()), error, count)

    def exceeds(self, n_errors: float) -> bool:
        """Test by Student's t, at the level that so many standard errors have in a large sample."""
        factor = scipy.stats.t.isf(scipy.stats.norm.sf(n_errors), max(self.n_items - 1, 1))
        return bool(self.mean > factor * self.standard_error + 1e-12)


class Score(NamedTuple):
    """How a candidate did on one fold.

    `value` is the figure to report. The choice goes by `items`, one for each held-out item and
    higher for better. `outcomes` is whatever else the task wants to keep of those items.
    """

    value: float
    items: Floats
    outcomes: Any = None
    is_collapsed: bool = False


class Candidate(Protocol):
    """A named tuple of settings. Its `weight` is that of the regulariser."""

    @property
    def weight(self) -> float | None: ...
    @property
    def is_plain(self) -> bool:
        """Whether it learns nothing. Then it is scored on every fold, however late it is."""

    def __iter__(self) -> Iterator[Any]: ...


class Fold(Protocol):
    """Training data and held-out items. It may keep what it learns, for the next candidate."""

    def score(self, candidate: Any) -> Score: ...


_C = TypeVar("_C", bound=Candidate)


@dataclass
class Search(Generic[_C]):
    """Scores candidates as they are asked for, during the first half of the fit's time.

    `scores` is in the order of asking. A candidate with fewer scores than folds was dropped, and
    `lost_to` names its better.
    """

    folds: list[Any]
    n_jobs: int | None = None
    verbose: bool = False
    scores: dict[_C, list[Score]] = field(default_factory=dict)
    lost_to: dict[_C, _C] = field(default_factory=dict)
    was_cut_short: bool = False
    _may_score: bool = True

    def __enter__(self) -> Self:
        self._progress = tqdm(desc="Choosing", unit=" candidates", disable=not self.verbose)
        return self

    def __exit__(self, *error: object) -> None:
        self._progress.close()

    def best(self, candidates: Sequence[_C], margin: float = MARGIN) -> _C:
        """Return the first candidate, unless a later one gains more than `margin` on it."""
        best = None
        for rival in candidates:
            if self._score(rival, best, margin) and (
                best is None or self._beats(rival, best, margin)
            ):
                best = rival
        return candidates[0] if best is None else best

    def walk(self, best: _C, name: str, values: Sequence[float], margin: float = MARGIN) -> _C:
        """Step a setting to earlier `values` for as long as that gains, or else to later ones."""
        start = values.index(getattr(best, name))
        for steps in (values[:start][::-1], values[start + 1 :]):
            for value in steps:
                step = best._replace(**{name: value})  # type: ignore[attr-defined]
                if self.best([best, step], margin) != step:
                    break
                best = step
            if getattr(best, name) != values[start]:
                break
        return best

    def gain(self, rival: _C, best: _C) -> Gain:
        """Compare two candidates on the folds that both have a score for."""
        pairs = zip(self.scores[rival], self.scores[best], strict=False)
        return Gain.of(np.concatenate([new.items - old.items for new, old in pairs]))

    def mean(self, candidate: _C) -> float:
        """Return the mean of the folds' figures, or NaN if there are none."""
        values = [score.value for score in self.scores.get(candidate, [])]
        # Equal counts of hits must tie, in whatever order they were added.
        return round(float(np.mean(values)), 12) if values else math.nan

    def outcomes(self, candidate: _C) -> Any:
        """Return the outcomes of all folds, end to end."""
        return np.concatenate([score.outcomes for score in self.scores[candidate]])

    def cross_chosen(self, choose: Callable[[Self], _C]) -> list[tuple[_C, Any]]:
        """Part the held-out items, and let the other parts choose for each among those tried.

        Returns each choice with its part, as a mask of all items. The winner's own score is
        flattered by the items that chose it, and the scores of these choices are not.
        """
        sizes = [len(score.items) for score in next(iter(self.scores.values()))]
        choices = []
        for part in range(_N_PARTS):
            masks = [np.arange(size) % _N_PARTS == part for size in sizes]
            others = replace(self, scores={}, _may_score=False)
            for candidate, scores in self.scores.items():
                pairs = zip(scores, masks, strict=False)
                others.scores[candidate] = [s._replace(items=s.items[~mask]) for s, mask in pairs]
            choices.append((choose(others), np.concatenate(masks)))
        return choices

    def _beats(self, rival: _C, best: _C, margin: float) -> bool:
        # M = 0 always votes for one class, which can score well but is no metric.
        if self._is_collapsed(rival) or self._is_collapsed(best):
            return not self._is_collapsed(rival) or (rival.weight or 0) < (best.weight or 0)
        return self.gain(rival, best).exceeds(margin)

    def _is_collapsed(self, candidate: _C) -> bool:
        return any(score.is_collapsed for score in self.scores[candidate])

    def _is_hopeless(self, rival: _C, best: _C, margin: float) -> bool:
        gain, n_all = self.gain(rival, best), sum(len(score.items) for score in self.scores[best])
        if rival.is_plain or self._is_collapsed(best):
            return False
        # The items that are left can move the mean by sqrt(1 - share) of its present error.
        share = gain.n_items / n_all
        needed = margin * math.sqrt(share) - _HOPELESS * math.sqrt(1 - share)
        return _LEAST_ITEMS_TO_DROP <= gain.n_items < n_all and not gain.exceeds(needed)

    def _score(self, candidate: _C, best: _C | None, margin: float) -> bool:
        """Score fold after fold while it may still beat `best`. Return whether all were scored."""
        if candidate in self.scores or not (self.folds and self._may_score):
            return candidate in self.scores and candidate not in self.lost_to
        self._progress.set_postfix_str(", ".join(str(setting) for setting in candidate if setting))
        self._progress.update()
        scores = self.scores[candidate] = []
        for score in self._fold_scores(candidate):
            scores.append(score)
            if best is not None and self._is_hopeless(candidate, best, margin):
                self.lost_to[candidate] = best
                return False
        if len(scores) < len(self.folds):
            self.was_cut_short = True
            del self.scores[candidate]
        return candidate in self.scores

    def _fold_scores(self, candidate: _C) -> Iterator[Score]:
        """Yield the folds' scores in order, solving as many at once as there are workers."""
        for some in blocks(len(self.folds), effective_n_jobs(self.n_jobs)):
            if current_deadline().time_to_half == 0 and not candidate.is_plain:
                return
            jobs = (delayed(_scored)(fold, candidate) for fold in self.folds[some])
            scores, self.folds[some] = zip(
                *Parallel(self.n_jobs, prefer="threads")(jobs), strict=True
            )
            yield from scores


def _scored(fold: Fold, candidate: Candidate) -> tuple[Score, Fold]:
    """Return the fold too, since in another process it is a copy that holds the new answer."""
    return fold.score(candidate), fold


@dataclass
class Path:
    """Rough answers along the weights of one problem, each started from the nearest before it."""

    device: Any
    deadline: Deadline
    answers: dict[float, Result] = field(default_factory=dict)

    def solve(
        self, problem: Problem, weight: float, start: Metric | None = None, **limits: Any
    ) -> Metric:
        """Solve within the `limits` of `solve`. Only the first weight begins at `start`."""
        nearest = min(self.answers, key=lambda known: abs(math.log(known / weight)), default=None)
        self.answers[weight], _ = solve_silently(
            problem,
            max_time=self.deadline.time_to_half,
            device=self.device,
            warm_start=start if nearest is None else self.answers[nearest],
            **limits,
        )
        return self.answers[weight].metric
