"""The parts of docstrings that several estimators share."""

import inspect
import re
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)

# An estimator that has the parameter in the key gets the whole group.
_PARAMETERS = {
    "regularizer": """regularizer : str, Regularizer or None, default="cvnd"
    "csfn", "cvnd", "cldd", "trace", "frobenius", "logdet", "l1" or "l21".
weight : float or "auto", default="auto"
    The regulariser's weight, beside a mean loss. "auto" suits the scaled data; for a
    `Regularizer` object it keeps that object's weight.""",
    "constraints": """constraints : sequence of Constraint, optional
    Objects from `convexdml.constraints`, on `get_mahalanobis_matrix` in the input's units and
    before any `n_components`. If they contradict each other, `fit` raises a ValueError.""",
    "n_pairs": """n_pairs : int
    How many similar pairs to draw, and as many dissimilar. If fewer exist, all are used.""",
    "class_weight": """class_weight : {None, "balanced"}, default=None
    "balanced" treats all classes as equally large.
unlabeled : object, optional
    The label that marks a row as having no class, such as -1. A missing label, an empty one
    and ``?`` always do.""",
    "scale": """n_components : int, optional
    Keep this many output columns: those in which the mapped training rows vary most.
scale : {"auto", "global", "features", None}, default="auto"
    "global" multiplies the data by one number, so that its unit does not matter. "features"
    standardises each feature first. "auto" does that if the features have mixed units, and takes
    "global" for pixels, counts and embeddings. None solves the raw objective.
random_state : int or numpy.random.Generator, optional
    Seeds the sampling and a stochastic solver.""",
    "solver": """solver : str or Solver, default="auto"
    See `solve`.
tol : float, default=1e-4
    The relative duality gap to reach.
max_iter : int, optional
max_time : float, optional
    Limits, in iterations and in seconds from the start of `fit`. Reaching one gives a
    `ConvergenceWarning` with the gap, and the best metric so far.
warm_start : bool, default=False
    Start from the last fit's answer.
device : str, default="cpu"
    Where to solve. The fitted model holds NumPy arrays in any case.
verbose : bool, default=False
    Show a progress bar.
checkpoint : str or path-like, optional
    A file that lets a fit go on after it was killed. See `solve`. It makes the default
    `random_state` 0, so that the same comparisons are drawn.""",
}
_ATTRIBUTES = """components_ : ndarray of shape (k, d)
    The linear map, in the input's units.
scale_ : ndarray of shape (d,)
    The factor that each feature was multiplied by.
problem_ : Problem or None
    What was solved, after scaling and sampling. It holds the training rows, so it is None
    in a copy that was pickled.
result_ : Result
    The answer to `problem_` with its certificate, before any truncation.
truncation_cost_ : float
    How much `n_components` raised the objective. It is infinite under a log-determinant,
    which allows no lower rank, and NaN where there is no objective.
n_iter_ : int
    The solver's iterations."""


def shared_docs(cls: _Class) -> _Class:
    """Add the shared parameters and attributes to the numpydoc sections of an estimator."""
    summary, *rest = re.split(r"\n\n(\w+)\n-+\n", inspect.cleandoc(cls.__doc__ or ""))
    sections = {"Parameters": "", "Attributes": ""} | dict(zip(rest[::2], rest[1::2], strict=True))
    names = inspect.signature(cls).parameters
    sections["Parameters"] += "".join(
        f"\n{doc}" for key, doc in _PARAMETERS.items() if key in names
    )
    sections["Attributes"] += f"\n{_ATTRIBUTES}"
    blocks = (f"{title}\n{'-' * len(title)}\n{text.strip()}" for title, text in sections.items())
    cls.__doc__ = "\n\n".join([summary, *blocks])
    return cls
