"""The loss side of a problem. Only this module reads `problem.terms` and `dual.multipliers`."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from convexdml._base.backend import Backend, Data, Floats, blocks, to_dense, to_host
from convexdml._base.linalg import EPSILON
from convexdml._metric import Metric, basis_of, is_diagonal
from convexdml._problem.problem import Problem
from convexdml._program.bound_term import as_vector
from convexdml._program.dual import Dual
from convexdml._program.reduction import center, row_bounds
from convexdml._terms.term import Term, loss_at_zero
from convexdml.comparisons import Distances
from convexdml.losses import Hinge, Linear
from convexdml.verification._linearized import Linearized

PerTerm: TypeAlias = list[Floats]
"""For each term, one number for each comparison."""

_SPOT_CHECKS = 256
_QUICK_PRODUCTS = 2**22


class PairLosses(NamedTuple):
    """The loss of each of MDML's pairs, and the largest Euclidean distance among them."""

    similar: Floats
    dissimilar: Floats
    radius: float


class Terms:
    """The terms on the declared rows in float64, or on other coordinates of those rows.

    A slope is a multiplier over its weight. `anchors` are the slopes nearest to zero, which
    are always dual feasible.
    """

    def __init__(self, problem: Problem, rows: Data | None = None) -> None:
        self._terms, self._bounds = tuple(problem.terms), row_bounds(problem.constraints)
        self.rows = self.center(to_host(problem.X if rows is None else rows))
        n_rows = self.rows.shape[0]
        plain = Backend(has_kernels=False)
        self._operators = [term.comparisons.operator_on(plain, n_rows) for term in self._terms]
        self.sizes = [len(term.comparisons) for term in self._terms]
        self.offsets = self._fill(term.offset for term in self._terms)
        self.weights = self._fill(term.weight for term in self._terms)
        self.anchors = self._fill(np.clip(0.0, *term.loss.slope_range) for term in self._terms)
        self.argument_unit = max([0.0, *(np.abs(term.offset).max() for term in self._terms)]) or 1.0

    def pulling_slopes(self) -> PerTerm:
        """Return dual feasible slopes that pull on every distance whose loss can pull."""
        return self._fill(
            np.clip(
                np.sign(term.scale) / 2 * term.comparisons.is_nonnegative, *term.loss.slope_range
            )
            for term in self._terms
        )

    def center(self, rows: Data) -> Data:
        """Return float64 rows with the same comparisons and no large common offset."""
        return center(rows, [*self._terms, *self._bounds])

    def measure(self, embeddings: Iterable[Floats]) -> PerTerm:
        """Return ``scale * comparison``, given blocks of columns of E with ``E E' = X M X'``."""
        totals = [np.zeros(size) for size in self.sizes]
        for embedding in embeddings:
            for operator, total in zip(self._operators, totals, strict=True):
                total += operator.measure(embedding)
        return [term.scale * total for term, total in zip(self._terms, totals, strict=True)]

    def measure_metric(self, metric: Metric) -> PerTerm:
        """Return ``scale * comparison`` under a metric."""
        if not (is_diagonal(metric) and self._are_listed):
            return self.measure(embed(self.rows, metric))
        weights = metric.diagonal()
        return [
            term.scale
            * np.concatenate([(a * b) @ weights for _, a, b in self._sides(self.rows, i)])
            for i, term in enumerate(self._terms)
        ]

    def norms(self) -> PerTerm:
        """Return the product of the lengths of each comparison's two vectors."""
        return [
            np.concatenate(
                [
                    np.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1))
                    for _, a, b in self._sides(self.rows, i)
                ]
            )
            for i in range(len(self._terms))
        ]

    def measure_matrix(self, matrix: Floats) -> PerTerm:
        """Return ``scale * comparison`` at a symmetric matrix, which may be indefinite."""
        values, vectors = np.linalg.eigh(matrix)
        plus, minus = (
            self.measure([self.rows @ (vectors * np.sqrt(np.maximum(sign * values, 0)))])
            for sign in (1, -1)
        )
        return subtract(plus, minus)

    def arguments(self, measured: PerTerm) -> PerTerm:
        """Return what each loss is applied to."""
        return [offset + part for offset, part in zip(self.offsets, measured, strict=True)]

    def total(self, values: Iterable[Floats]) -> float:
        """Return the weighted sum of one value for each comparison."""
        return sum(float(np.sum(w * v)) for w, v in zip(self.weights, values, strict=True))

    def pair(self, left: PerTerm, right: PerTerm) -> float:
        """Return the weighted inner product."""
        return self.total(a * b for a, b in zip(left, right, strict=True))

    def loss(self, arguments: PerTerm) -> float:
        return self.total(self.losses(arguments))

    def losses(self, arguments: PerTerm) -> PerTerm:
        return [term.loss.value(t) for term, t in self._each(arguments)]

    def loss_at_zero(self) -> float:
        """Return the scale of the losses: their value at M = 0, with one for an infinite one."""
        return sum(loss_at_zero(term) for term in self._terms)

    def lightest_loss(self, counts: Iterable[float]) -> float:
        """Return the least that a term's `counts` of its lightest comparison would cost.

        Each is taken to miss by the least of the terms' median margins, among the comparisons
        that M = 0 misses, or by an argument of one if there are none.
        """
        if not self._terms:
            return 0.0
        scales = self._fill(abs(term.scale) for term in self._terms)
        at_zero = [term.loss.value(offset) for term, offset in self._each(self.offsets)]
        asked = [
            (abs(offset) / scale)[(loss > 0) & (offset != 0) & (scale > 0)]
            for offset, scale, loss in zip(self.offsets, scales, at_zero, strict=True)
        ]
        medians = [float(np.median(margins)) for margins in asked if len(margins)]
        margin = min(medians or [_least(1 / scale) for scale in scales])
        costs = []
        for (term, scale), count in zip(self._each(scales), counts, strict=True):
            miss = np.maximum(term.loss.value(scale * margin), term.loss.value(-scale * margin))
            costs.append(count * _least(term.weight * np.nan_to_num(miss, nan=1.0, posinf=1.0)))
        return min(costs) if min(costs) < math.inf else 0.0

    def sensitivity(self, measured: PerTerm, error: float) -> float:
        """Return how far the loss can move if each argument's parts have this relative error.

        A loss that is flat around its argument adds nothing, however heavy it is.
        """
        moves = []
        for (term, part), offset in zip(self._each(measured), self.offsets, strict=True):
            t, step = offset + part, error * (abs(offset) + abs(part))
            at = term.loss.value(t)
            moves.append(np.maximum(*(abs(term.loss.value(t + s) - at) for s in (step, -step))))
        return self.total(moves)

    def conjugate(self, slopes: PerTerm) -> float:
        return self.total(term.loss.conjugate(a) for term, a in self._each(slopes))

    def prox(self, points: PerTerm, step: float) -> PerTerm:
        return [term.loss.prox(point, step) for term, point in self._each(points)]

    def clip(self, slopes: PerTerm) -> PerTerm:
        """Return the nearest slopes that the losses can have."""
        return [np.clip(a, *term.loss.slope_range) for term, a in self._each(slopes)]

    def slopes(self, dual: Dual) -> PerTerm:
        """Return the slopes of a dual point, as they are."""
        if not isinstance(dual, Dual):
            raise ValueError(
                f"dual must be a Dual, such as result.dual, not {type(dual).__name__}."
            )
        multipliers = [np.asarray(as_vector(part), dtype=np.float64) for part in dual.multipliers]
        if [part.shape for part in multipliers] != [(size,) for size in self.sizes]:
            raise ValueError("dual belongs to another problem: its shapes do not match the terms.")
        return self._over_weights(multipliers)

    def gradient(self, rows: Data, slopes: PerTerm, *, only_diagonal: bool = False) -> Floats:
        """Return the gradient in M that the terms would have with these slopes."""
        multipliers = [term.weight * a for term, a in self._each(slopes)]
        return self.adjoint(rows, multipliers, only_diagonal=only_diagonal)

    def adjoint(self, rows: Data, multipliers: PerTerm, *, only_diagonal: bool = False) -> Floats:
        """Apply the adjoint of `measure_matrix`."""
        gains = [term.scale * part for term, part in self._each(multipliers)]
        return (self._diagonal if only_diagonal else self._sandwich)(rows, gains, "pull_back")

    def scatter(
        self, rows: Data, gains: PerTerm | None = None, *, only_diagonal: bool = False
    ) -> Floats:
        """Return a semidefinite matrix whose null space no comparison with a gain sees."""
        # The weights are ignored here, since whether a term sees a direction depends on its rows.
        gains = gains or self._fill(1.0 * (term.weight * term.scale != 0) for term in self._terms)
        return (self._diagonal if only_diagonal else self._sandwich)(rows, gains, "spread")

    def operator_error(self) -> float:
        """Hold each operator against ``left' right`` and against its adjoint, on random rows."""
        rng = np.random.default_rng(0)
        embedding = rng.normal(size=(self.rows.shape[0], 2))
        errors = []
        for operator, size in zip(self._operators, self.sizes, strict=True):
            measured = operator.measure(embedding)
            positions = rng.choice(size, min(size, _SPOT_CHECKS), replace=False)
            if not isinstance(operator, Linearized):
                left, right = operator.sides(embedding, positions)
                errors.append(np.abs(np.sum(left * right, axis=1) - measured[positions]).max())
            coefficients = rng.random(size)
            pulled = np.vdot(embedding, operator.pull_back(coefficients, embedding))
            errors.append(abs(pulled - coefficients @ measured) / size)
        return float(np.max(errors, initial=0.0))

    def split(self, flat: Floats, linear: PerTerm) -> PerTerm:
        """Cut an ADMM vector into terms. It lacks the linear ones, which come from `linear`."""
        sizes = [0 if term.loss.is_linear else len(term.comparisons) for term in self._terms]
        parts = np.split(flat, np.cumsum(sizes)[:-1])
        return [part if size else own for part, size, own in zip(parts, sizes, linear, strict=True)]

    def join(self, values: PerTerm) -> Floats:
        """Return the ADMM vector: the values of the terms that are not linear."""
        return np.concatenate(
            [[], *(v for term, v in self._each(values) if not term.loss.is_linear)]
        )

    def admm_slopes(self, multipliers: Floats) -> PerTerm:
        """Return the slopes of an ADMM vector of multipliers, in the sign of `Dual`."""
        return self._over_weights(self.split(multipliers, self.weights))

    @property
    def mdml_margin(self) -> float | None:
        """The margin if these are MDML's two terms, and otherwise None."""
        if [(type(term.comparisons), type(term.loss)) for term in self._terms] != [
            (Distances, Linear),
            (Distances, Hinge),
        ]:
            return None
        pull, push = self._terms
        is_plain = np.all(pull.scale == 1) and np.all(push.scale == -1) and np.ptp(push.offset) == 0
        return float(np.max(push.offset)) if is_plain and np.min(push.offset) > 0 else None

    def pair_losses(self, measured: PerTerm) -> PairLosses:
        """Return the losses of MDML's pairs, without their weights."""
        largest = max(float(norms.max()) for norms in self.norms())
        similar, dissimilar = (t.loss.value(a) for t, a in self._each(self.arguments(measured)))
        return PairLosses(similar, dissimilar, largest**0.5)

    @property
    def _are_listed(self) -> bool:
        return not any(isinstance(operator, Linearized) for operator in self._operators)

    def _sides(self, rows: Data, place: int) -> Iterator[tuple[slice, Data, Data]]:
        """Yield blocks of a term's comparisons, with their left and right vectors."""
        width = max(rows.size // rows.shape[0], 1)  # Sparse rows count their entries.
        for block in blocks(self.sizes[place], Backend().cache_block * 8 // width):
            yield block, *self._operators[place].sides(rows, np.arange(block.start, block.stop))

    def _diagonal(self, rows: Data, gains: PerTerm, method: str) -> Floats:
        """Return the diagonal of `_sandwich`."""
        if not self._are_listed:
            return self._sandwich(rows, gains, method).diagonal()
        diagonal = np.zeros(rows.shape[1])
        for place, gain in enumerate(gains):
            for block, left, right in self._sides(rows, place) if gain.any() else ():
                diagonal += gain[block] @ (
                    (left * left + right * right) / 2 if method == "spread" else left * right
                )
        return diagonal

    def _each(self, values: PerTerm) -> Iterator[tuple[Term, Floats]]:
        return zip(self._terms, values, strict=True)

    def _fill(self, values: Iterable[float | Floats]) -> PerTerm:
        return [np.broadcast_to(v, size) for v, size in zip(values, self.sizes, strict=True)]

    def _over_weights(self, multipliers: PerTerm) -> PerTerm:
        return [
            np.divide(part, weight, out=anchor.copy(), where=weight > 0)
            for part, weight, anchor in zip(multipliers, self.weights, self.anchors, strict=True)
        ]

    def _sandwich(self, rows: Data, gains: PerTerm, method: str) -> Floats:
        n_rows, order = rows.shape
        product = np.zeros((order, order))
        for operator, gain in zip(self._operators, gains, strict=True):
            if not gain.any():
                continue
            if len(gain) * order**2 <= _QUICK_PRODUCTS and not isinstance(operator, Linearized):
                # The comparisons' own vectors keep the digits of tiny differences.
                left, right = map(to_dense, operator.sides(rows, np.arange(len(gain))))
                pairs = [(left, right)] if method == "pull_back" else [(left, left), (right, right)]
                product += sum(a.T @ (gain[:, None] * b) for a, b in pairs) / len(pairs)
                continue
            apply = getattr(operator, method)
            for columns in blocks(order, max(Backend().memory_block // n_rows, 64)):
                product[:, columns] += rows.T @ apply(gain, to_dense(rows[:, columns]))
        product += product.T
        product /= 2
        return product


def _least(values: Floats) -> float:
    """Return the least of the positive values."""
    return float(values[values > 0].min(initial=math.inf))


def subtract(left: PerTerm, right: PerTerm) -> PerTerm:
    """Return the difference, term by term."""
    return [a - b for a, b in zip(left, right, strict=True)]


def embed(rows: Data, metric: Metric) -> Iterator[Floats]:
    """Yield blocks of columns of an E with ``E E' = X M X'``."""
    inside = basis_of(metric).project(rows)
    yield inside * np.sqrt(metric.eigenvalues)
    if not metric.rest_value:
        return
    # Subtracting entries keeps digits that subtracting squared norms would lose.
    rounding = (16 * EPSILON) ** 2 * np.vdot(inside, inside) / metric.n_features
    for features in blocks(metric.n_features, Backend().memory_block // max(inside.shape)):
        outside = to_dense(rows[:, features]) - inside @ basis_of(metric).features(features).T
        if np.vdot(outside, outside) > rounding * outside.shape[1]:
            yield math.sqrt(metric.rest_value) * outside
