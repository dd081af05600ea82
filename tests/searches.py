"""Generated search tasks: queries, documents and rows of (query, document)."""

import numpy as np
from scipy.spatial.distance import cdist

SEARCHES = ("cosine", "euclidean", "inner")


def nearest(queries, documents, search):
    costs = -queries @ documents.T if search == "inner" else cdist(queries, documents, search)
    return costs.argmin(axis=1)


def unequal(search, noise):
    """Documents of many lengths. `search` finds each answer, until noise fills two columns."""
    rng = np.random.default_rng(0)
    documents = np.repeat(rng.normal(size=(100, 8)), 3, axis=0) + 0.1 * rng.normal(size=(300, 8))
    documents *= rng.uniform(0.5, 2, size=(300, 1))
    queries = documents[rng.integers(300, size=400)] + 0.1 * rng.normal(size=(400, 8))
    if search == "cosine":
        queries = rng.normal(size=(400, 8))
    answers = nearest(queries, documents, search)
    queries[:, :2] += noise * rng.normal(size=(400, 2))
    return queries, documents, np.c_[:400, answers]


def faq():
    """Twelve intents with many queries each. An intent's document is worded as loosely as they."""
    rng, intents = np.random.default_rng(0), np.arange(492) % 12
    rows = rng.normal(size=(12, 48))[intents] * 0.5 + rng.normal(size=(492, 48))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return rows[12:], rows[:12], np.c_[:480, intents[12:]]
