"""One softmax term on a device, evaluated a strip of anchors at a time.

A softmax ignores what all scores of an anchor share. So the candidates are centred, and minus a
squared distance becomes ``2 a'M b - b'M b``: a similarity, and a bias for each candidate.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
import scipy.sparse

from convexdml._base.backend import (
    Array,
    Backend,
    Data,
    blocks,
    cast,
    namespace,
    take_rows,
    to_dense,
    to_host,
)
from convexdml._base.linalg import inner, row_products, stacked_products, symmetrize
from convexdml._base.sparse import BinSums
from convexdml._program.softmax_term import SoftmaxTerm

# Below this, an exponential is negligible, and in float32 it would soon be a slow subnormal.
_LEAST_EXPONENT = -60.0
_SCORES_AT_A_TIME = 2**20
_COST_OF_SCORE = 200


class Sweep(NamedTuple):
    """What one pass over the scores gives, with probabilities P and the anchors' weights w.

    `averages` is P times the candidates, `masses` is ``P' w``, and `doubts` is one minus the square
    of each anchor's largest probability. `size` is that of the numbers that cancel in `loss`.
    `half_gradient` is the gradient in the factor, after a sweep that averages the embedding.
    """

    loss: Array
    size: Array
    doubts: Array
    averages: Array = None
    masses: Array = None
    half_gradient: Array = None


class _Lists(NamedTuple):
    """For each anchor the places of its candidates, and the sums over each candidate's places."""

    places: Array
    sums: BinSums


@dataclass(frozen=True, eq=False)
class Choices:
    """The rows of the anchors and of the distinct candidates, with what the targets add up to.

    `own` tells which scores to leave out: where the anchor's row index equals the candidate's.
    """

    anchors: Array
    candidates: Array
    target_averages: Array
    target_masses: Array
    weights: Array
    entropy: float
    scale: float
    is_distance: bool
    lists: _Lists | None
    own: tuple[Array, Array] | None

    @classmethod
    def bind(cls, term: SoftmaxTerm, X: Data) -> Self:
        declared, backend = term.comparisons, Backend.of(X)
        upload, rows, targets, lists = backend.upload, declared.candidates, declared.targets, None
        if rows.ndim == 2:
            rows, places = np.unique(rows, return_inverse=True)
            entries, places = targets.tocoo(), places.reshape(declared.shape)
            cells = entries.row, places[entries.row, entries.col]
            targets = scipy.sparse.csr_array((entries.data, cells), (len(declared), len(rows)))
            lists = _Lists(upload(places), BinSums(backend, places.ravel(), len(rows)))
        anchors, candidates = (
            to_dense(take_rows(X, upload(indices))) for indices in (declared.anchors, rows)
        )
        is_distance, center = declared.is_translation_invariant, backend.xp.mean(candidates, axis=0)
        candidates -= center
        weights = np.full(len(declared), term.weight)
        own = upload(declared.anchors[:, None]), upload(np.atleast_2d(declared.candidates))
        return cls(
            anchors=anchors - center if is_distance else anchors,
            candidates=candidates,
            target_averages=upload(targets @ to_host(candidates)),
            target_masses=upload(weights @ targets),
            weights=upload(weights),
            entropy=float(weights @ declared.entropies),
            scale=term.scale,
            is_distance=is_distance,
            lists=lists,
            own=own if declared.n_own.any() else None,
        )

    def astype(self, dtype: str) -> Self:
        names = "anchors", "candidates", "target_averages", "target_masses", "weights"
        return replace(self, **{name: cast(getattr(self, name), dtype) for name in names})

    @property
    def gain(self) -> float:
        """The factor of ``a'M b`` in a score."""
        return 2 * self.scale if self.is_distance else self.scale

    @property
    def n_listed(self) -> int:
        """The number of candidates of one anchor."""
        return int(self.lists.places.shape[1] if self.lists else self.candidates.shape[0])

    def at_factor(self, factor: Array) -> tuple[Array, Array]:
        if self._is_thin(factor) and self.lists is None:
            sweep = self.sweep(factor, averages="embedding")
            return sweep.loss, sweep.half_gradient
        sweep = self.sweep(factor, averages="rows")
        return sweep.loss, self.gradient(sweep) @ factor

    def sweep(self, factor: Array, averages: Literal["rows", "embedding"] | None) -> Sweep:
        """Pass over the scores at ``M = F F'``, averaging the candidates' rows or embedding."""
        xp, weights = namespace(factor), self.weights
        if self._is_thin(factor):
            left, right, aimed = (
                rows @ factor for rows in (self.anchors, self.candidates, self.target_averages)
            )
            biases = row_products(right, right) if self.is_distance else None
        else:
            matrix, right, aimed = factor @ factor.T, self.candidates, self.target_averages
            left = self.anchors @ matrix
            biases = row_products(right @ matrix, right) if self.is_distance else None
        left *= self.gain
        biases = None if biases is None else self.scale * biases
        averaged = right if averages == "embedding" else self.candidates
        peaks, sums, means, listed_masses = [], [], [], []
        masses, returned = xp.zeros_like(self.target_masses), 0.0
        for strip in blocks(left.shape[0], self._strip_height(averaged.shape[1])):
            odds, peak = self._odds(strip, left[strip, :], right, biases)
            peaks.append(peak)
            sums.append(xp.sum(odds, axis=1))
            if averages is None:
                continue
            shares = weights[strip] / sums[-1]
            if self.lists:
                means.append(
                    stacked_products(odds[:, None, :], self._listed(strip, averaged))[:, 0, :]
                )
                listed_masses.append(xp.reshape(shares[:, None] * odds, (-1,)))
                continue
            means.append(odds @ averaged)
            masses += shares @ odds
            if averages == "embedding":
                returned = returned + odds.T @ (shares[:, None] * left[strip, :])

        totals, peak, aims = xp.concat(sums), xp.concat(peaks), row_products(left, aimed)
        bias = 0.0 if biases is None else inner(self.target_masses, biases)
        loss = inner(weights, xp.log(totals) + (peak - aims)) + (bias - self.entropy)
        size = inner(weights, 1 + xp.abs(peak) + xp.abs(aims)) + bias
        sweep = Sweep(loss, size, 1 - totals**-2)
        if averages is None:
            return sweep
        masses = self.lists.sums(xp.concat(listed_masses)) if self.lists else masses
        sweep = sweep._replace(averages=xp.concat(means) / totals[:, None], masses=masses)
        if averages == "rows":
            return sweep
        returned /= 2
        if self.is_distance:
            returned -= self.scale * (masses - self.target_masses)[:, None] * right
        half_gradient = (
            self.anchors.T @ (self.gain / 2 * weights[:, None] * (sweep.averages - aimed))
            + self.candidates.T @ returned
            - self.target_averages.T @ (weights[:, None] / 2 * left)
        )
        return sweep._replace(half_gradient=half_gradient)

    def gradient(self, sweep: Sweep) -> Array:
        """Return the gradient in M, after a sweep that averaged the rows."""
        errors = sweep.averages - self.target_averages
        errors *= self.gain * self.weights[:, None]
        gradient = self.anchors.T @ errors
        if self.is_distance:
            gradient -= _gram(self.candidates, self.scale * (sweep.masses - self.target_masses))
        return symmetrize(gradient)

    def moments(self, sweep: Sweep) -> tuple[Array, Array, Array, Array]:
        """Return the gradient, the two factors of the Hessian, and the weight that is in doubt.

        A score moves by ``gain a'D (b - average)`` along D, where for distances a is taken from
        the average too. The factors are the second moments of those two vectors.
        """
        doubts = self.weights * sweep.doubts
        anchors = self.anchors - sweep.averages if self.is_distance else self.anchors
        spread = _gram(self.candidates, sweep.masses) - _gram(sweep.averages, self.weights)
        factors = self.gain * _gram(anchors, doubts), self.gain * spread
        return self.gradient(sweep), *factors, namespace(doubts).sum(doubts)

    def scatter(self) -> Array:
        mean_weight = float(namespace(self.weights).sum(self.weights)) / self.candidates.shape[0]
        candidates = mean_weight * (self.candidates.T @ self.candidates)
        return self.scale * (_gram(self.anchors, self.weights) + candidates)

    def response(self, directions: Array) -> float:
        xp = namespace(directions)
        extent = sum(xp.max(xp.abs(rows @ directions)) for rows in (self.anchors, self.candidates))
        return float(extent) if float(xp.max(self.weights)) > 0 else 0.0

    def cost(self, rank: int) -> float:
        (n_anchors, order), n_candidates = self.anchors.shape, self.candidates.shape[0]
        width = min(3 * rank, 2 * order)
        scores = n_anchors * self.n_listed * (2 * width + _COST_OF_SCORE)
        return float(scores + 2 * (n_anchors + n_candidates) * order * width)

    def _odds(
        self, strip: slice, left: Array, right: Array, biases: Array | None
    ) -> tuple[Array, Array]:
        """Return the exponentials of a strip's scores less each anchor's largest, and those."""
        xp = namespace(left)
        if self.lists:
            scores = stacked_products(self._listed(strip, right), left[:, :, None])[:, :, 0]
            biases = None if biases is None else self._listed(strip, biases[:, None])[:, :, 0]
        else:
            scores = left @ right.T
        if biases is not None:
            scores -= biases
        if self.own:
            anchors, candidates = self.own
            is_own = anchors[strip, :] == (candidates[strip, :] if self.lists else candidates)
            scores = xp.where(is_own, -math.inf, scores)
        peaks = xp.max(scores, axis=1)
        scores -= peaks[:, None]
        if xp is np:
            return np.exp(np.maximum(scores, _LEAST_EXPONENT, out=scores), out=scores), peaks
        return xp.exp(xp.maximum(scores, _LEAST_EXPONENT)), peaks

    def _listed(self, strip: slice, rows: Array) -> Array:
        """Return the rows of each anchor's candidates, of shape (anchors, candidates, width)."""
        assert self.lists is not None
        xp, places = namespace(rows), self.lists.places[strip, :]
        taken = xp.take(rows, xp.reshape(places, (-1,)), axis=0)
        return xp.reshape(taken, (*places.shape, rows.shape[1]))

    def _strip_height(self, width: int) -> int:
        backend = Backend.of(self.anchors)
        room = _SCORES_AT_A_TIME if backend.is_host else backend.memory_block
        return room // (self.n_listed * (max(width, 1) if self.lists else 1))

    def _is_thin(self, factor: Array) -> bool:
        """Return whether products with the factor are cheaper than those with M."""
        return bool(2 * factor.shape[1] < factor.shape[0])


def _gram(rows: Array, weights: Array) -> Array:
    return rows.T @ (weights[:, None] * rows)
