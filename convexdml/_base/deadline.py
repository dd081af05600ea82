"""The time by which a fit has to end, for work that comes before the solver's own clock."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

# However small the budget, a set-up that is this quick ends in a problem with a certificate.
_LEAST_SET_UP = 1.0


class OutOfTimeError(Exception):
    """The budget was spent before there was a problem to solve."""


@dataclass
class Deadline:
    """A budget of `seconds`, or none, that counts from `started`."""

    seconds: float | None = None
    started: float = -math.inf
    is_setting_up: bool = True

    @property
    def time_left(self) -> float | None:
        return None if self.seconds is None else max(self.seconds - self._spent, 0.0)

    @property
    def time_to_half(self) -> float | None:
        """What is left of the first half, for the work that comes before a fit's last solve."""
        return None if self.seconds is None else max(self.seconds / 2 - self._spent, 0.0)

    def check(self) -> None:
        """Give up a set-up that has used the whole budget."""
        if self.is_setting_up and self.time_left == 0 and self._spent > _LEAST_SET_UP:
            raise OutOfTimeError

    def end_set_up(self) -> None:
        """Leave the stopping to the solver, which from now on has an answer to return."""
        self.is_setting_up = False

    @property
    def _spent(self) -> float:
        return time.perf_counter() - self.started


_CURRENT: ContextVar[Deadline] = ContextVar("deadline")


def current_deadline() -> Deadline:
    """Return the deadline of the fit that runs on this thread."""
    return _CURRENT.get(Deadline())


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Start the clock of a fit."""
    token = _CURRENT.set(Deadline(seconds, time.perf_counter()))
    try:
        yield
    finally:
        _CURRENT.reset(token)
