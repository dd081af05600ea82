"""Adapting frozen embeddings for search: the estimator, its problem and its held-out choice."""
