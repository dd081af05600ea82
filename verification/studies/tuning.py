"""Choosing a method's parameters on validation rows."""

import re
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline

from verification.studies.cells import Record
from verification.studies.folds import Part

_COLLAPSED = re.escape("The learned matrix is M = 0")


@dataclass(frozen=True, eq=False)
class Contender:
    """An unfitted estimator, and the values to try for some of its parameters."""

    estimator: Any
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def settings(self) -> Record:
        """Return the grid and the estimator's plain parameters."""
        plain = {
            name: value
            for name, value in self.estimator.get_params().items()
            if isinstance(value, str | int | float | None)
        }
        return plain | dict(self.grid)


class Tuned(NamedTuple):
    """The best model, its validation score, and what to record of the search."""

    model: Any
    score: float
    record: Record


def tune(contender: Contender, train: Part, score: Callable[[Any], float], seed: int) -> Tuned:
    """Search one parameter after another, each with the best values so far of the others.

    Until its turn, a parameter has the first value of its grid. Ties go to the earlier value.
    The record has the chosen values, the CPU seconds of their fit and of all fits, and the status
    and the gap of a fit that the package's solvers made.
    """
    trials: dict[tuple[Any, ...], tuple[float, float, Any]] = {}

    def attempt(values: tuple[Any, ...]) -> float:
        if values not in trials:
            chosen = dict(zip(contender.grid, values, strict=True))
            started = time.process_time()
            model = fit_quietly(clone(contender.estimator).set_params(**chosen), train, seed)
            seconds = time.process_time() - started
            trials[values] = score(model), seconds, model
        return trials[values][0]

    best = tuple(options[0] for options in contender.grid.values())
    attempt(best)
    for place, options in enumerate(contender.grid.values()):
        best = max(((*best[:place], value, *best[place + 1 :]) for value in options), key=attempt)
    best_score, seconds, model = trials[best]
    record = {
        "chosen": dict(zip(contender.grid, best, strict=True)),
        "fit seconds": seconds,
        "tuning seconds": sum(trial[1] for trial in trials.values()),
    }
    result = getattr(model[-1] if isinstance(model, Pipeline) else model, "result_", None)
    if result is not None and result.status != "closed_form":
        record |= {"status": result.status, "duality gap": float(result.gap)}
    return Tuned(model, best_score, record)


def fit_quietly(model: Any, train: Part, seed: int) -> Any:
    """Seed a model and fit it. A search must meet bad values, so their warnings are dropped."""
    model.set_params(**{name: seed for name in model.get_params() if name.endswith("random_state")})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", _COLLAPSED, UserWarning)
        # News collections repeat some documents.
        warnings.filterwarnings("ignore", "ITML dropped", UserWarning)
        return model.fit(*train)
