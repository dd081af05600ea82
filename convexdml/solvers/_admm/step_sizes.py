"""What lets the whitened forms take long steps: a damped trace, and a balanced penalty."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convexdml._base.backend import Array, namespace
from convexdml._base.linalg import Spectrum, inner
from convexdml._program.in_memory import InMemoryProgram
from convexdml.solvers._admm.coupling import largest_eigenvalue, positive_factor

_LARGEST_CHANGE = 10.0


class DampedNorm(NamedTuple):
    """The norm ``||W||^2 + damping (tr W)^2``, in which the step on W is measured.

    Growing W along the identity grows every distance at once, so A stretches that direction
    most. Damping it alone lets all the others take a longer step.
    """

    damping: float = 0.5

    def squared(self, matrix: Array) -> float:
        trace = namespace(matrix).linalg.trace(matrix)
        return float(inner(matrix, matrix) + self.damping * trace**2)

    def squared_norm_of(self, normal: Callable[[Array], Array], program: InMemoryProgram) -> float:
        """Estimate ``||A||^2`` from above, given A'A."""
        order, identity = program.order, program.backend.eye(program.order)
        shrinkage = (1 - (1 + self.damping * order) ** -0.5) / order

        def damp(matrix: Array) -> Array:
            return matrix - shrinkage * program.backend.xp.linalg.trace(matrix) * identity

        return largest_eigenvalue(lambda matrix: damp(normal(damp(matrix))), program)

    def project(self, target: Spectrum, current: Array) -> Array:
        """Factor the W >= 0 of least ``||W - target||^2 + damping (tr W - tr current)^2``.

        The values of `target` are on the host.
        """
        if not self.damping:
            return positive_factor(target)
        trace, (values, vectors) = float(namespace(current).linalg.trace(current)), target
        # All eigenvalues drop by one shift. Each guess at how many stay positive bounds it.
        traces = np.cumulative_sum(values[::-1], include_initial=True)
        counts = np.arange(len(traces), dtype=values.dtype)
        shifts = (traces - trace) / (1 / self.damping + counts)
        return positive_factor(Spectrum(values - shifts.max(), vectors))


def balanced(step: float, primal: float, dual: float) -> float:
    """Go half of the way, in ratio, to the step of least ``primal / step + dual * step``."""
    if not (primal > 0 and dual > 0):
        return step
    change = math.sqrt(math.sqrt(primal / dual) / step)
    return step * min(max(change, 1 / _LARGEST_CHANGE), _LARGEST_CHANGE)
