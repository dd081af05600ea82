"""The log-sum-exp part of one softmax term on a device, evaluated a strip of anchors at a time.

A softmax ignores what all scores of an anchor share. So the candidates are centred, and the rows
are scaled until a score is ``a'M b``, less a bias of ``b'M b / 2`` if it is a distance.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
import scipy.sparse

from convexdml._base.backend import Array, Backend, Data, blocks, cast, take_rows, to_dense, to_host
from convexdml._base.linalg import inner, row_products, stacked_products
from convexdml._base.sparse import BinSums
from convexdml._kernels.odds import Odds, exponentiate
from convexdml._terms.softmax import SoftmaxTerm

_SCORES_AT_A_TIME = 2**20
_COST_OF_SCORE = 200
# From this share of nonzero targets on, a dense product with them is the faster.
_DENSE_TARGETS = 1 / 16


class Sweep(NamedTuple):
    """What one pass over the scores gives, with probabilities P and the anchors' weights w.

    `loss` is the weighted sum of the log-sum-exps, in float64. `averages` is P times the
    candidates, and `masses` is ``P' w``. `gradient` is the gradient in the factor, after a sweep
    that averages the embedding.
    """

    loss: Array
    peaks: Array
    totals: Array
    biases: Array
    averages: Array = None
    masses: Array = None
    gradient: Array = None


class _Lists(NamedTuple):
    """For each anchor the places of its candidates, and the sums over each candidate's places."""

    places: Array
    sums: BinSums


@dataclass(frozen=True, eq=False)
class LogSumExp:
    """The rows of the anchors and of the distinct candidates, which may be one array.

    `numbers` holds the declared row numbers of both, by which no anchor chooses itself.
    """

    backend: Backend
    anchors: Array
    candidates: Array
    target_masses: Array
    weights: Array
    is_distance: bool
    lists: _Lists | None
    numbers: tuple[Array, Array]
    room: int

    @classmethod
    def bind(cls, term: SoftmaxTerm, X: Data) -> tuple[Self, Array]:
        """Return the term, and an L such that its targets add ``<L, M>`` to the log-sum-exps."""
        declared, backend = term.comparisons, Backend.of(X)
        upload, rows, targets, lists = backend.upload, declared.candidates, declared.targets, None
        if rows.ndim == 2:
            rows, places = np.unique(rows, return_inverse=True)
            entries, places = targets.tocoo(), places.reshape(declared.shape)
            cells = entries.row, places[entries.row, entries.col]
            targets = scipy.sparse.csr_array((entries.data, cells), (len(declared), len(rows)))
            lists = _Lists(upload(places), BinSums(backend, places.ravel(), len(rows)))
        is_distance = declared.is_translation_invariant
        root = math.sqrt(2 * term.scale if is_distance else term.scale)
        anchors = candidates = to_dense(take_rows(X, upload(rows)))
        center = backend.xp.mean(candidates, axis=0)
        candidates -= center
        candidates *= root
        if not (is_distance and np.array_equal(declared.anchors, rows)):
            anchors = to_dense(take_rows(X, upload(declared.anchors)))
            anchors = root * (anchors - center if is_distance else anchors)
        weights = np.full(len(declared), term.weight)
        part = cls(
            backend=backend,
            anchors=anchors,
            candidates=candidates,
            target_masses=upload(weights @ targets),
            weights=upload(weights),
            is_distance=is_distance,
            lists=lists,
            numbers=(upload(declared.anchors), upload(declared.candidates)),
            room=_SCORES_AT_A_TIME if backend.is_host else backend.memory_block,
        )
        if targets.nnz >= _DENSE_TARGETS * math.prod(targets.shape):
            targets = targets.toarray()
        averages = upload(targets @ to_host(candidates))
        return part, -part.gradient(averages, part.target_masses)

    def astype(self, dtype: str) -> Self:
        candidates = cast(self.candidates, dtype)
        anchors = candidates if self.anchors is self.candidates else cast(self.anchors, dtype)
        weights = cast(self.weights, dtype)
        return replace(self, anchors=anchors, candidates=candidates, weights=weights)

    @property
    def n_listed(self) -> int:
        """The number of candidates of one anchor."""
        return int(self.numbers[1].shape[-1])

    def sweep(
        self, factor: Array, matrix: Array | None, averages: Literal["rows", "embedding"] | None
    ) -> Sweep:
        """Pass over the scores at ``M = F F'``, averaging the candidates' rows or embedding.

        With a `matrix`, the products are with that and not with the factor.
        """
        xp, is_shared = self.backend.xp, self.anchors is self.candidates
        if matrix is None:
            right = beside = self.candidates @ factor
            left = right if is_shared else self.anchors @ factor
        else:
            left, right, beside = self.anchors, self.candidates @ matrix, self.candidates
        biases = row_products(right, beside) / 2 if self.is_distance else self._no_biases(right)
        averaged = right if averages == "embedding" else self.candidates
        height = self.room // (self.n_listed * (max(averaged.shape[1], 1) if self.lists else 1))
        peaks, totals, means, listed_masses = [], [], [], []
        mass: Array = None
        returned: Array = None
        for strip in blocks(left.shape[0], height):
            odds, peak, total = self._odds(strip, left[strip, :], right, biases)
            peaks.append(peak)
            totals.append(total)
            if averages is None:
                continue
            shares = self.weights[strip] / total
            if self.lists:
                means.append(
                    stacked_products(odds[:, None, :], self._listed(strip, averaged))[:, 0, :]
                )
                listed_masses.append(xp.reshape(shares[:, None] * odds, (-1,)))
                continue
            means.append(odds @ averaged)
            mass = plus(mass, shares @ odds)
            if averages == "embedding":
                returned = plus(returned, odds.T @ (shares[:, None] * left[strip, :]))

        peak, total = self._joined(peaks), self._joined(totals)
        # The targets' part cancels most of this sum, so it needs more digits than its terms.
        loss = xp.sum(self.weights * (xp.log(total) + peak), dtype=xp.float64)
        sweep = Sweep(loss, peak, total, biases)
        if averages is None:
            return sweep
        mass = self.lists.sums(self._joined(listed_masses)) if self.lists else mass
        if averages == "rows":
            return sweep._replace(averages=self._joined(means) / total[:, None], masses=mass)
        pulled = self._joined(means) * (self.weights / total)[:, None]
        pushed = returned - mass[:, None] * right if self.is_distance else returned
        if is_shared:
            return sweep._replace(gradient=self.candidates.T @ (pulled + pushed))
        return sweep._replace(gradient=self.anchors.T @ pulled + self.candidates.T @ pushed)

    def gradient(self, averages: Array, masses: Array) -> Array:
        """Return a matrix whose symmetric part is the gradient in M of a weighted sum of scores."""
        pulled = self.weights[:, None] * averages
        if not self.is_distance:
            return self.anchors.T @ pulled
        if self.anchors is self.candidates:
            return self.anchors.T @ (pulled - (masses / 2)[:, None] * self.anchors)
        return self.anchors.T @ pulled - self._gram(self.candidates, masses / 2)

    def size(self, sweep: Sweep) -> Array:
        """Return the size of the numbers that cancel in the loss."""
        peaks = inner(self.weights, 1 + abs(sweep.peaks))
        return peaks + 2 * inner(self.target_masses, sweep.biases)

    def moments(self, sweep: Sweep) -> tuple[Array, Array, Array, Array]:
        """Return the gradient, the two factors of the Hessian, and the total uncertainty.

        A score moves by ``a'D (b - average)`` along D, where for distances a is taken from the
        average too. The factors are the second moments of those two vectors. An anchor's
        uncertainty is one minus the square of its largest probability.
        """
        xp = self.backend.xp
        uncertainties = self.weights * xp.maximum(1 - sweep.totals**-2, 0.0)
        anchors = self.anchors - sweep.averages if self.is_distance else self.anchors
        chosen, uncertain = (
            self._gram(self.candidates, sweep.masses),
            self._gram(anchors, uncertainties),
        )
        spread = chosen - self._gram(sweep.averages, self.weights)
        gradient = self.anchors.T @ (self.weights[:, None] * sweep.averages)
        gradient = gradient - chosen / 2 if self.is_distance else gradient
        return gradient, uncertain, spread, xp.sum(uncertainties)

    def scatter(self) -> Array:
        mean_weight = self.backend.xp.sum(self.weights) / self.candidates.shape[0]
        if self.anchors is self.candidates:
            return self._gram(self.anchors, (self.weights + mean_weight) / 2)
        candidates = mean_weight * (self.candidates.T @ self.candidates)
        return (self._gram(self.anchors, self.weights) + candidates) / (1 + self.is_distance)

    def response(self, directions: Array) -> float:
        xp = self.backend.xp
        extent = sum(xp.max(xp.abs(rows @ directions)) for rows in (self.anchors, self.candidates))
        return float(extent) if float(xp.max(self.weights)) > 0 else 0.0

    def cost(self, rank: int) -> float:
        (n_anchors, order), n_candidates = self.anchors.shape, self.candidates.shape[0]
        width = min(3 * rank, 2 * order)
        scores = n_anchors * self.n_listed * (2 * width + _COST_OF_SCORE)
        return float(scores + 2 * (n_anchors + n_candidates) * order * width)

    def _odds(self, strip: slice, left: Array, right: Array, biases: Array) -> Odds:
        anchors, candidates = self.numbers
        if self.lists:
            scores = stacked_products(self._listed(strip, right), left[:, :, None])[:, :, 0]
            biases, candidates = self._listed(strip, biases[:, None])[:, :, 0], candidates[strip, :]
        else:
            scores = left @ right.T
        n_scores = anchors.shape[0] * self.n_listed
        return exponentiate(self.backend, scores, biases, anchors[strip], candidates, n_scores)

    def _no_biases(self, rows: Array) -> Array:
        return self.backend.xp.zeros(rows.shape[0], dtype=rows.dtype, device=self.backend.device)

    def _listed(self, strip: slice, rows: Array) -> Array:
        """Return the rows of each anchor's candidates, of shape (anchors, candidates, width)."""
        assert self.lists is not None
        xp, places = self.backend.xp, self.lists.places[strip, :]
        taken = xp.take(rows, xp.reshape(places, (-1,)), axis=0)
        return xp.reshape(taken, (*places.shape, rows.shape[1]))

    def _joined(self, strips: list[Array]) -> Array:
        return strips[0] if len(strips) == 1 else self.backend.xp.concat(strips)

    def _gram(self, rows: Array, weights: Array) -> Array:
        # The product of an array with its own transpose takes half the work.
        weighted = self.backend.xp.sqrt(weights)[:, None] * rows
        return weighted.T @ weighted


def plus(total: Array | None, part: Array) -> Array:
    """Add to a sum that may be empty. Starting from zero would cost a GPU a launch."""
    return part if total is None else total + part
