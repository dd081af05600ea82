"""The generalisation bounds of Xie et al. (2018), at an answer."""

import math
from typing import Any, Literal

from convexdml import objectives
from convexdml._metric import all_eigenvalues
from convexdml.regularizers import CLDD, CSFN, CVND, SpectralRegularizer
from convexdml.verification import bounds
from convexdml.verification._objective import (
    Evaluation,
    Objective,
    spectral_sum,
)
from convexdml.verification._report import Check, compare, skip
from convexdml.verification._terms import Terms, embed

_PENALTIES: dict[Literal["csfn", "cvnd", "cldd"], SpectralRegularizer] = {
    "csfn": CSFN(1.0),
    "cvnd": CVND(1.0),
    "cldd": CLDD(1.0),
}
_DELTA = 0.05


def read_held_out(objective: Objective, held_out: Any) -> Terms | None:
    """Return the held-out pairs as MDML's terms."""
    if held_out is None:
        return None
    if not isinstance(held_out, tuple | list) or len(held_out) != 3:
        raise ValueError("held_out must be (X, similar, dissimilar), as for objectives.mdml.")
    X, similar, dissimilar = held_out
    margin = objective.terms.mdml_margin or 1.0
    terms = Terms(objectives.mdml(X, similar, dissimilar, margin=margin))
    if (width := terms.rows.shape[1]) != objective.n_features:
        raise ValueError(f"held_out has {width} features, but X has {objective.n_features}.")
    return terms


def check_generalization(
    objective: Objective, point: Evaluation, held_out: Terms | None
) -> list[Check]:
    """Check held-out minus training loss against each bound of Theorem 2."""
    names = {name: f"generalisation: {name.upper()}" for name in _PENALTIES}
    margin = objective.terms.mdml_margin
    if margin is None:
        return [skip(label, "the theorem is about MDML's loss") for label in names.values()]
    training = objective.terms.pair_losses(point.measured)
    n_pairs = len(training.similar) + len(training.dissimilar)
    share = len(training.similar) / n_pairs
    training_loss = float(training.similar.sum() + training.dissimilar.sum()) / n_pairs
    radius, observed, variance = training.radius, None, 0.0
    if held_out is not None:
        test = held_out.pair_losses(held_out.measure(embed(held_out.rows, point.metric)))
        # The theorem draws both sets alike, so the two kinds are mixed as in training.
        test_loss = share * test.similar.mean() + (1 - share) * test.dissimilar.mean()
        radius, observed = max(radius, test.radius), float(test_loss) - training_loss
        variance = share**2 / len(test.similar) + (1 - share) ** 2 / len(test.dissimilar)
    values = all_eigenvalues(point.metric)
    largest_loss = max(margin, radius**2 * float(values.max()))
    # Hoeffding's inequality: the held-out mean is itself only an estimate.
    sampling_error = largest_loss * math.sqrt(-math.log(_DELTA) * variance / 2)
    checks = []
    for name, label in names.items():
        penalty = spectral_sum(_PENALTIES[name], values)
        threshold = sampling_error + bounds.generalization_bound(
            name, penalty, n_pairs=n_pairs, radius=radius, margin=margin, delta=_DELTA
        )
        checks.append(_judge(label, observed, threshold, largest_loss - training_loss))
    return checks


def _judge(name: str, observed: float | None, threshold: float, ceiling: float) -> Check:
    vacuous = f"vacuous, as the gap cannot exceed {ceiling:.3g}" if threshold >= ceiling else ""
    if observed is None:
        reason = "; ".join(filter(None, ["needs held_out", vacuous]))
        return Check(name, "not applicable", None, threshold, reason)
    if vacuous:
        return Check(name, "inconclusive", observed, threshold, vacuous)
    return compare(name, observed, threshold, "the held-out pairs are not drawn as in training")
