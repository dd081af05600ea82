"""A line of the speed report, and how its two times are taken."""

import statistics
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from convexdml import Result
from solvers.measure import timed

_Value = TypeVar("_Value")


class Figure(NamedTuple):
    """One line of the report."""

    name: str
    measured: str
    target: str
    is_met: bool


def timed_beside(
    job: Callable[[], _Value], unit: Callable[[], float], repeats: int
) -> tuple[float, float, _Value]:
    """Return the median seconds of `job`, the median of `unit`, and the job's last result.

    The unit is taken before and after each run, so that both see the machine in the same state.
    """
    seconds, units = [], [unit()]
    for _ in range(repeats):
        taken, value = timed(job)
        seconds.append(taken)
        units.append(unit())
    return statistics.median(seconds), statistics.median(units), value


def certified(result: Result) -> Result:
    """Return the result, unless it is not optimal: the time of such a run means nothing."""
    if result.status != "optimal":
        raise RuntimeError(result.message)
    return result
