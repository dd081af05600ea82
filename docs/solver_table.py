"""Rewrite the table of what each solver takes, in solvers.md: ``python docs/solver_table.py``.

Each solver is asked about a tiny problem with one part in it, so the table cannot drift from the
code. `tests/test_docs.py` fails if the page is out of date.
"""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from convexdml import Problem, SoftmaxTerm, Term, constraints, losses, objectives, regularizers
from convexdml.comparisons import Distances
from convexdml.solvers import CVXPY, Factored, LinearizedADMM, MatrixFree, ProxSSD, Solver

PAGE = Path(__file__).with_name("solvers.md")

_SOLVERS = {
    **{f"`{s.name}`": s for s in (Factored(), CVXPY(), LinearizedADMM(), ProxSSD(), MatrixFree())},
    "Your own": Solver(),
}
_X, _PAIRS = np.eye(3), Distances([[0, 1]])
_PLAIN = Problem(_X, [Term(_PAIRS, losses.Hinge())], regularizer=regularizers.Trace(1.0))
_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "BlockDiagonal": ([0, 0, 1],),
    "ComparisonBounds": (_PAIRS, 1.0),
    "Diagonal": (),
    "EigenvalueBounds": (0.1, 1.0),
    "LinearBound": (_X, 1.0),
    "TraceBound": (1.0,),
}


def _classes(module: ModuleType) -> Iterator[tuple[str, Any]]:
    members = ((name, getattr(module, name)) for name in module.__all__)
    return ((name, kind) for name, kind in members if not inspect.isabstract(kind))


def _cases() -> Iterator[tuple[str, str, Problem]]:
    """Yield the kind of each part, its name, and a problem that has it."""
    yield "Loss", "LRSML's, with `Trace`", objectives.lrsml(_X, [0, 0, 1])
    for name, loss in _classes(losses):
        yield "Loss", f"`{name}`", replace(_PLAIN, terms=[Term(_PAIRS, loss())])
    yield "Loss", "MMC's", objectives.mmc(_X, [[0, 1]], [[0, 2]])
    softmax = SoftmaxTerm([0], [1, 2], [[1, 0]])
    yield "Loss", "`SoftmaxTerm`", replace(_PLAIN, terms=[softmax])
    for name, regularizer in _classes(regularizers):
        yield "Regulariser", f"`{name}`", replace(_PLAIN, regularizer=regularizer(1.0))
    for name, other in {"spectral": regularizers.CSFN(1.0), "`L1`": regularizers.L1(1.0)}.items():
        total = regularizers.CVND(1.0) + other
        yield "Regulariser", f"spectral + {name}", replace(_PLAIN, regularizer=total)
    for name, constraint in _classes(constraints):
        declared = [constraint(*_ARGUMENTS[name])]
        yield "Constraint", f"`{name}`", replace(_PLAIN, constraints=declared)


def table() -> str:
    """Return the Markdown table, with one row for all parts of a kind that share their answers."""
    groups = defaultdict(list)
    for kind, name, problem in _cases():
        groups[kind, tuple(s.refusal(problem) is None for s in _SOLVERS.values())].append(name)
    rows = [["Part", *_SOLVERS], ["---"] * (len(_SOLVERS) + 1)]
    for (kind, answers), names in groups.items():
        rows.append([f"{kind}: {', '.join(names)}", *("yes" if ok else "no" for ok in answers)])
    rows.append(["Device", *("CPU, GPU" if s.runs_on_gpu else "CPU" for s in _SOLVERS.values())])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    text = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(re.sub(r"^\| Part .*\n(\|.*\n)*", table(), text, flags=re.M), encoding="utf-8")
