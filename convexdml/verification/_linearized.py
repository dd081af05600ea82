"""The values of smooth terms and their tangents, in plain code that no solver uses."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import log_softmax, xlogy

from convexdml._base.backend import Backend, Floats, blocks
from convexdml._terms.softmax import SoftmaxTerm
from convexdml._terms.term import Term
from convexdml.comparisons._base import Comparisons, Operator


class Losses(NamedTuple):
    """Each comparison's loss, and the size of the numbers whose rounding is in it."""

    values: Floats
    sizes: Floats


def divergences(term: SoftmaxTerm, embedding: Floats) -> Losses:
    """Return ``KL(targets || softmax)`` of each anchor, where ``E E' = X M X'``."""
    values, sizes = [], []
    if term.comparisons.is_translation_invariant:
        embedding = embedding - embedding[term.comparisons.anchors].mean(axis=0)
    for strip in _strips(term, embedding):
        scores, targets = _scores(term, embedding, strip), term.comparisons.targets[strip].toarray()
        logs = _log_probabilities(term, scores, strip)
        values.append(np.sum(xlogy(targets, targets) - targets * np.where(targets, logs, 0), 1))
        sizes.append(1 + np.sum((targets + np.exp(logs)) * np.abs(scores), axis=1))
    # The expansion of a distance has the anchor's squared length, however short the distance is.
    lengths = term.scale * np.vecdot(embedding, embedding)[term.comparisons.anchors]
    lengths *= term.comparisons.is_translation_invariant
    return Losses(np.maximum(np.concatenate(values), 0), np.concatenate(sizes) + lengths)


class Linearized(Comparisons, Operator):
    """The linear part of a smooth term's tangent at an embedding, shared among its comparisons."""

    def __init__(self, term: Term, embedding: Floats) -> None:
        self._term, self._embedding = term, embedding

    @staticmethod
    def of(term: Term, embedding: Floats) -> "Linearized":
        kind = _SoftmaxTangent if isinstance(term, SoftmaxTerm) else _LossTangent
        return kind(term, embedding)

    @abstractmethod
    def losses(self, embedding: Floats) -> Losses:
        """Return the term's own losses, where ``E E' = X M X'``."""

    @property
    def is_translation_invariant(self) -> bool:  # type: ignore[override]
        return self._term.comparisons.is_translation_invariant

    def __len__(self) -> int:
        return len(self._term.comparisons)

    def check_n_rows(self, n_rows: int) -> None:
        self._term.comparisons.check_n_rows(n_rows)

    def operator_on(self, backend: Backend, n_rows: int) -> Operator:
        return self

    def sides(self, rows: Any, positions: Any) -> tuple[Any, Any]:
        raise NotImplementedError("A tangent is not one product of two vectors.")


class _LossTangent(Linearized):
    """Each comparison has an equal share of the tangent of a `SmoothLoss`."""

    def __init__(self, term: Term, embedding: Floats) -> None:
        super().__init__(term, embedding)
        self._operator = term.comparisons.operator_on(Backend(has_kernels=False), len(embedding))
        self._gains = term.scale * term.loss.subgradient(self._arguments(embedding))

    def losses(self, embedding: Floats) -> Losses:
        term, arguments = self._term, self._arguments(embedding)
        values = term.loss.value(arguments)
        rises = term.loss.subgradient(arguments) * (arguments - term.offset)
        return Losses(values, values + np.mean(np.abs(rises)))

    def measure(self, embedding: Floats) -> Floats:
        return np.full(len(self), np.mean(self._gains * self._operator.measure(embedding)))

    def pull_back(self, coefficients: Floats, embedding: Floats) -> Any:
        return self._operator.pull_back(np.mean(coefficients) * self._gains, embedding)

    def spread(self, coefficients: Floats, embedding: Floats) -> Any:
        return self._operator.spread(coefficients, embedding)

    def _arguments(self, embedding: Floats) -> Any:
        return self._term.offset + self._term.scale * self._operator.measure(embedding)


class _SoftmaxTangent(Linearized):
    """Each anchor has its own tangent, ``sum_l (p_l - t_l) score_l``."""

    _term: SoftmaxTerm

    def losses(self, embedding: Floats) -> Losses:
        return divergences(self._term, embedding)

    def measure(self, embedding: Floats) -> Floats:
        return np.concatenate(
            [
                np.sum(errors * _scores(self._term, embedding, strip), axis=1)
                for strip, errors in self._errors(embedding)
            ]
        )

    def pull_back(self, coefficients: Floats, embedding: Floats) -> Floats:
        choices, product = self._term.comparisons, np.zeros_like(embedding)
        for strip, errors in self._errors(embedding):
            anchors, candidates = choices.anchors[strip], choices.candidates
            gains: Any = self._term.scale * coefficients[strip, None] * errors
            if candidates.ndim == 2:
                candidates, places = np.unique(candidates[strip], return_inverse=True)
                cells = np.indices(gains.shape)[0].ravel(), places.ravel()
                gains = scipy.sparse.csr_array((gains.ravel(), cells))
            left, right = embedding[anchors], embedding[candidates]
            to_anchors, to_candidates = gains @ right / 2, gains.T @ left / 2
            if choices.is_translation_invariant:
                # An anchor's errors sum to zero, so only the candidates have a degree.
                to_anchors *= 2
                to_candidates = 2 * to_candidates - gains.sum(axis=0)[:, None] * right
            np.add.at(product, anchors, to_anchors)
            np.add.at(product, candidates, to_candidates)
        return product

    def spread(self, coefficients: Floats, embedding: Floats) -> Floats:
        choices = self._term.comparisons
        is_seen = np.isin(np.arange(len(embedding)), np.append(choices.anchors, choices.candidates))
        origin = embedding[is_seen].mean(axis=0) * choices.is_translation_invariant
        return np.asarray(np.mean(coefficients) * is_seen[:, None] * (embedding - origin))

    def _errors(self, embedding: Floats) -> Iterator[tuple[slice, Floats]]:
        """Yield strips of the probabilities at the point of tangency, less the targets."""
        for strip in _strips(self._term, max(embedding, self._embedding, key=np.size)):
            scores = _scores(self._term, self._embedding, strip)
            probabilities = np.exp(_log_probabilities(self._term, scores, strip))
            yield strip, probabilities - self._term.comparisons.targets[strip].toarray()


def _strips(term: SoftmaxTerm, embedding: Floats) -> Iterator[slice]:
    n_anchors, n_candidates = term.comparisons.shape
    width = embedding.shape[1] if term.comparisons.candidates.ndim == 2 else 2
    return blocks(n_anchors, Backend().memory_block // (n_candidates * max(width, 1)))


def _scores(term: SoftmaxTerm, embedding: Floats, strip: slice) -> Floats:
    choices = term.comparisons
    is_shared = choices.candidates.ndim == 1
    left = embedding[choices.anchors[strip]]
    right = embedding[choices.candidates if is_shared else choices.candidates[strip]]
    scores: Floats = left @ right.T if is_shared else np.einsum("ir,ilr->il", left, right)
    if choices.is_translation_invariant:
        scores = 2 * scores - np.vecdot(left, left)[:, None] - np.vecdot(right, right)
    return np.asarray(term.scale * scores)


def _log_probabilities(term: SoftmaxTerm, scores: Floats, strip: slice) -> Floats:
    is_own = term.comparisons.all_candidates[strip] == term.comparisons.anchors[strip, None]
    return np.asarray(log_softmax(np.where(is_own, -np.inf, scores), axis=1))
