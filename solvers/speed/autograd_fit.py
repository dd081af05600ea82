"""MDML under PyTorch's autograd, with ``M = F F'``. It runs in the peer's own environment.

Many settings of Adam, and L-BFGS, race to the same objective, and the fastest is reported.
Neither the other settings nor the looks at the whole objective count in its time.
"""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

_FIRST_RATE, _FIRST_BATCH = 1e-3, 2048
_BATCHES = (512, 2048, 8192)
# Adam's rate decays to zero over a run, whose length is one of these shares of the time allowed.
_LENGTHS = (1 / 12, 1 / 4, 1.0)
_LOOKS = (0.6, 0.8)


class Objective:
    """The mean distance of similar pairs, the mean hinge of the others, and CSFN."""

    def __init__(self, X: Any, similar: Any, dissimilar: Any, weight: float):
        self.X = torch.tensor(X, dtype=torch.float32)
        self.similar, self.dissimilar = torch.tensor(similar), torch.tensor(dissimilar)
        self.weight = weight

    def __call__(self, factor: Any, batch: int | None = None) -> Any:
        pairs = torch.stack([_sample(kind, batch) for kind in (self.similar, self.dissimilar)])
        near, far = self.distances(factor, pairs)
        return near.mean() + torch.relu(1 - far).mean() + self.weight * self._penalty(factor)

    def distances(self, factor: Any, pairs: Any) -> Any:
        """Map the rows or the pairs' differences, whichever are fewer."""
        maps_rows = pairs.numel() / 2 > len(self.X)
        rows = self.X @ factor if maps_rows else self.X
        first, second = (rows.index_select(0, end) for end in pairs.reshape(-1, 2).T)
        differences = first - second if maps_rows else (first - second) @ factor
        return differences.square().sum(1).reshape(pairs.shape[:-1])

    def _penalty(self, factor: Any) -> Any:
        gram = factor.T @ factor
        return (gram - torch.eye(len(gram))).square().sum() + gram.trace()


class Outcome(NamedTuple):
    """The seconds are infinite for a run that did not reach the goal."""

    seconds: float
    value: float
    setting: str
    factor: Any


def race(objective: Objective, goal: float, most_seconds: float) -> Outcome:
    """Return the setting that first reaches the goal, or else the one that comes closest."""
    torch.set_flush_denormal(True)
    # The first optimiser of a process imports for seconds.
    torch.optim.Adam([torch.zeros(1)]).step()
    order = objective.X.shape[1]
    # The usual start is the identity, here scaled to put the mean dissimilar pair on its margin.
    identity = torch.eye(order)
    start = identity / objective.distances(identity, objective.dissimilar[:4096]).mean().sqrt()
    best, rate, batch = Outcome(math.inf, math.inf, "", None), _FIRST_RATE, _FIRST_BATCH
    # Each length of run starts from the best setting of the last, and moves while that helps.
    for length in _LENGTHS:
        tried: dict[tuple[float, int], Outcome] = {}
        batches = (batch,) if length == 1 else _BATCHES
        while nearby := [
            setting for setting in _near(rate, batch, batches) if setting not in tried
        ]:
            for setting in nearby:
                name = "Adam, rate {:g}, batch {}".format(*setting)
                method = partial(_adam, *setting, length * most_seconds)
                tried[setting] = _run(objective, start, name, method, goal, length * most_seconds)
            rate, batch = min(tried.items(), key=lambda item: _rank(item[1]))[0]
        best = min(best, tried[rate, batch], key=_rank)
        if best.seconds < math.inf:
            break
    lbfgs = _run(objective, start, "L-BFGS", _lbfgs, goal, min(best.seconds, most_seconds))
    return min(best, lbfgs, key=_rank)


def _near(rate: float, batch: int, batches: tuple[int, ...]) -> list[tuple[float, int]]:
    rates = [(rate * factor, batch) for factor in (1, 4, 1 / 4)]
    return rates + [(rate, other) for other in (batch // 4, 4 * batch) if other in batches]


def _rank(outcome: Outcome) -> tuple[float, float]:
    return outcome.seconds, outcome.value


def _run(
    objective: Objective,
    start: Any,
    name: str,
    method: Callable[[Objective, Any], Iterator[bool]],
    goal: float,
    most_seconds: float,
) -> Outcome:
    torch.manual_seed(0)
    factor = start.clone().requires_grad_()
    seconds, started = 0.0, time.perf_counter()
    for is_worth_a_look in method(objective, factor):
        seconds += time.perf_counter() - started
        if is_worth_a_look or seconds > most_seconds:
            with torch.no_grad():
                value = float(objective(factor))
            if value <= goal or seconds > most_seconds:
                break
        started = time.perf_counter()
    return Outcome(seconds if value <= goal else math.inf, value, name, factor.detach().numpy())


def _adam(
    rate: float, batch: int, seconds: float, objective: Objective, factor: Any
) -> Iterator[bool]:
    optimizer, spent = torch.optim.Adam([factor], lr=rate), 0.0
    while True:
        started = time.perf_counter()
        optimizer.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * min(spent, 1))) / 2
        optimizer.zero_grad()
        objective(factor, batch).backward()
        optimizer.step()
        before, spent = spent, spent + (time.perf_counter() - started) / seconds
        yield any(before < look <= spent for look in _LOOKS)


def _lbfgs(objective: Objective, factor: Any) -> Iterator[bool]:
    optimizer = torch.optim.LBFGS(
        [factor], max_iter=4, max_eval=50, history_size=10, line_search_fn="strong_wolfe"
    )

    def evaluate() -> Any:
        optimizer.zero_grad()
        value = objective(factor)
        value.backward()
        return value

    while True:
        optimizer.step(evaluate)
        yield True


def _sample(pairs: Any, batch: int | None) -> Any:
    return pairs if batch is None else pairs[torch.randint(len(pairs), (batch,))]
