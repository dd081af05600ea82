"""Checking a claim that no matrix meets the constraints.

With the multipliers v of a ray and ``G = sum v_i A_i``, every feasible M has ``<G, M>`` at most
``sum v_i b_i``. The ray is a proof if every allowed spectrum gives more.
"""

import math

import numpy as np

from convexdml._base.backend import Floats
from convexdml._base.linalg import EPSILON
from convexdml._program.dual import Dual
from convexdml.constraints import TOLERANCE
from convexdml.verification._lower_bound import eigenvalues_of, whitened
from convexdml.verification._objective import Objective
from convexdml.verification._report import Check, compare

RAY = "infeasibility ray"
# If M has no upper limit, a G that is indefinite by less than this share of its summands passes:
# a feasible M would make the bounded values larger than their bounds by its inverse.
_INDEFINITE = 1e-7


def check_ray(objective: Objective, dual: Dual) -> Check:
    """Check that the ray's margin, as a share of its bounds, is beyond the tolerance on those."""
    try:
        margin = _margin(objective, objective.constraints.read(dual.constraints))
    except ValueError as error:
        return Check(RAY, "failed", reason=str(error))
    return compare(RAY, -margin, -TOLERANCE, "the multipliers prove no conflict")


def _margin(objective: Objective, ray: list[Floats]) -> float:
    constraints = objective.constraints
    if constraints.has_no_spectrum:
        return 1.0
    rows = objective.coordinates if objective.root is None else objective.terms.rows
    share = constraints.share(ray, rows)
    if np.ndim(share.gradient) == 0:
        return 0.0
    gradient, spread = (objective.masked(m, always=True) for m in (share.gradient, share.spread))
    summands = float(spread.sum() if spread.ndim == 1 else spread.trace())
    if not (size := share.size + constraints.lower * summands) > 0:
        return 0.0
    values = np.pad(eigenvalues_of(gradient), (0, objective.n_features - len(gradient)))
    margins = [constraints.least_product(values - 4 * EPSILON * summands) - share.support]
    on_cone = constraints.lower * float(values.sum()) - share.support
    # The ridge keeps the rounding in the null space of the spread from counting.
    ridge = 2e-6 * (spread if spread.ndim == 1 else np.diag(np.diag(spread)))
    indefinite = -eigenvalues_of(whitened(gradient, spread + ridge)[0]).min(initial=0.0)
    margins.append(on_cone if indefinite * size <= _INDEFINITE * on_cone else -math.inf)
    return max(margins) / size
