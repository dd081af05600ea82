"""The one stochastic loop, and the step rule that most methods use in it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from convexdml._base.backend import Floats, Indices
from convexdml._base.validation import check_count

_State = TypeVar("_State")


def descend(
    state: _State,
    update: Callable[[_State, list[Indices], float], _State],
    examples: Sequence[Indices],
    *,
    n_steps: int,
    batch_size: int,
    rng: np.random.Generator,
) -> _State:
    """Update a state with one random minibatch after another.

    Parameters
    ----------
    state : object
        Where to start.
    update : callable
        ``update(state, batches, decay)`` returns the next state. The decay, a factor for the
        step size, falls linearly from 1 towards 0, so that the last state needs no averaging.
    examples : sequence of ndarray
        Lists of rows, pairs or triplets. Each gives one batch a step, drawn with replacement.
    n_steps, batch_size : int
        The number of updates, and of examples in each batch.
    rng : numpy.random.Generator
        Draws the batches.

    Returns
    -------
    object
        The last state.
    """
    n_steps, batch_size = check_count(n_steps, "n_steps"), check_count(batch_size, "batch_size")
    for step in range(n_steps):
        batches = [listed[rng.integers(len(listed), size=batch_size)] for listed in examples]
        state = update(state, batches, 1 - step / n_steps)
    return state


class Adam:
    """Turns each gradient into the direction of Kingma and Ba (2015), whose entries are near 1.

    Principal components differ in variance by orders of magnitude. One step size for all of them
    would leave a baseline far from its optimum, and flatter the methods that it is compared with.
    """

    _MEAN_DECAY, _SQUARE_DECAY, _GUARD = 0.9, 0.99, 1e-12

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._mean, self._square, self._count = np.zeros(shape), np.zeros(shape), 0

    def __call__(self, gradient: Floats) -> Floats:
        """Return the running mean of the gradients over their running root mean square."""
        self._count += 1
        self._mean += (1 - self._MEAN_DECAY) * (gradient - self._mean)
        self._square += (1 - self._SQUARE_DECAY) * (gradient**2 - self._square)
        size = np.sqrt(self._square / (1 - self._SQUARE_DECAY**self._count)) + self._GUARD
        direction: Floats = self._mean / (1 - self._MEAN_DECAY**self._count) / size
        return direction
