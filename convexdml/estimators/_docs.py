"""The parts of docstrings that several estimators share."""

from string import Template
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)

_PARTS = {
    "regularizer": """regularizer : str, Regularizer or None, default="cvnd"
        "csfn", "cvnd", "cldd", "trace", "frobenius", "logdet", "l1" or "l21".
    weight : float or "auto", default="auto"
        The regulariser's weight, beside a mean loss. "auto" suits the scaled data; for a
        `Regularizer` object it keeps that object's weight.""",
    "pairs": """n_pairs : int
        How many similar pairs to draw, and as many dissimilar. If fewer exist, all are used.""",
    "scaling": """n_components : int, optional
        Keep this many output columns: those in which the mapped training rows vary most.
    scale : {"global", "features", None}
        "global" multiplies the data by one number, so that its unit does not matter. "features"
        standardises each feature first. None solves the raw objective.
    random_state : int or numpy.random.Generator, optional
        Seeds the sampling and a stochastic solver.""",
    "labels": """class_weight : {None, "balanced"}, default=None
        "balanced" treats all classes as equally large.
    unlabeled : object, optional
        The label that marks a row as having no class, such as -1 or ``np.nan``. By default every
        label is a class.""",
    "solving": """solver : str or Solver, default="auto"
        See `solve`.
    tol : float, default=1e-4
        The relative duality gap to reach.
    max_iter : int, optional
    max_time : float, optional
        Limits, in iterations and seconds. Reaching one gives a `ConvergenceWarning` with the
        gap, and the best metric so far.
    warm_start : bool, default=False
        Start from the last fit's answer.
    device : str, default="cpu"
        Where to solve. The fitted model holds NumPy arrays in any case.
    verbose : bool, default=False
        Show a progress bar.
    checkpoint : str or path-like, optional
        A file that lets a fit go on after it was killed. See `solve`. It needs a fixed
        `random_state`.""",
    "attributes": """components_ : ndarray of shape (k, d)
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
        The solver's iterations.""",
}


def shared_docs(cls: _Class) -> _Class:
    """Replace each ``$name`` in a class's docstring."""
    if cls.__doc__:
        # From Python 3.13 on, docstrings lose their indentation when they are compiled.
        indented = "\n    Parameters\n" in cls.__doc__
        parts = {k: v if indented else v.replace("\n    ", "\n") for k, v in _PARTS.items()}
        cls.__doc__ = Template(cls.__doc__).substitute(parts)
    return cls
