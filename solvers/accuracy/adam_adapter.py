"""The usual adapter, as a peer: a free matrix, trained by Adam on an in-batch softmax."""

from typing import Any

import numpy as np

from convexdml.evaluation import retrieval_scores

_BATCH, _EPOCHS, _PATIENCE = 512, 25, 5
_RATE, _SCALE = 1e-3, 20.0


def fit_adam(
    queries: Any, documents: Any, training: Any, held_out: Any, side: str, width: int | None
) -> Any:
    """Return the (d, k) matrix of the epoch with the best held-out nDCG@10 under the cosine."""
    matrix = np.eye(queries.shape[1], dtype=np.float32)
    if width is not None:
        rows = np.vstack([queries[training[:, 0]], documents[training[:, 1]]])
        matrix = np.linalg.eigh(rows.T @ rows)[1][:, -width:].copy()
    rng, mean, square, n_steps = np.random.default_rng(0), 0.0, 0.0, 0
    best, best_score, best_epoch = matrix, -1.0, 0
    for epoch in range(_EPOCHS):
        shuffled = rng.permutation(training)
        for start in range(0, len(shuffled), _BATCH):
            batch, n_steps = shuffled[start : start + _BATCH], n_steps + 1
            gradient = _gradient(matrix, queries[batch[:, 0]], documents[batch[:, 1]], side)
            mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
            step = mean / (1 - 0.9**n_steps) / (np.sqrt(square / (1 - 0.999**n_steps)) + 1e-8)
            matrix = matrix - _RATE * step
        if (score := adam_ndcg(matrix, queries, documents, held_out, side)) > best_score:
            best, best_score, best_epoch = matrix, score, epoch
        if epoch - best_epoch >= _PATIENCE:
            break
    return best


def adam_ndcg(matrix: Any, queries: Any, documents: Any, qrels: Any, side: str) -> float:
    """Return nDCG@10 of the judged queries under the matrix."""
    numbers, places = np.unique(qrels[:, 0], return_inverse=True)
    mapped = documents @ matrix if side == "both" else documents
    return retrieval_scores(queries[numbers] @ matrix, mapped, np.c_[places, qrels[:, 1]]).ndcg


def _gradient(matrix: Any, queries: Any, documents: Any, side: str) -> Any:
    mapped = queries @ matrix, documents @ matrix if side == "both" else documents
    lengths = [np.linalg.norm(rows, axis=1, keepdims=True) for rows in mapped]
    left, right = mapped[0] / lengths[0], mapped[1] / lengths[1]
    errors = np.exp(_SCALE * (left @ right.T - 1))
    errors /= errors.sum(axis=1, keepdims=True)
    errors[np.diag_indices_from(errors)] -= 1
    errors *= _SCALE / len(errors)

    def through(rows: Any, units: Any, length: Any, slopes: Any) -> Any:
        return rows.T @ ((slopes - units * np.vecdot(slopes, units)[:, None]) / length)

    gradient = through(queries, left, lengths[0], errors @ right)
    if side == "both":
        gradient += through(documents, right, lengths[1], errors.T @ left)
    return gradient
