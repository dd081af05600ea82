"""Scores for rows that a metric has already transformed: k-NN, retrieval and class balance."""

from convexdml.evaluation._balance import (
    FrequencySplit,
    balance_score,
    compactness,
    imbalance_factor,
    split_by_frequency,
)
from convexdml.evaluation._judged import RetrievalScores, retrieval_scores
from convexdml.evaluation._neighbors import knn_accuracy, recall_at_k
from convexdml.evaluation._pairs import PairAUC, pair_auc
from convexdml.evaluation._ranking import mean_average_precision

__all__ = [
    "FrequencySplit",
    "PairAUC",
    "RetrievalScores",
    "balance_score",
    "compactness",
    "imbalance_factor",
    "knn_accuracy",
    "mean_average_precision",
    "pair_auc",
    "recall_at_k",
    "retrieval_scores",
    "split_by_frequency",
]
