"""The problem that each named workload declares, and how its metric is scored."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convexdml import Problem, objectives, regularizers
from convexdml.evaluation import knn_accuracy, mean_average_precision
from convexdml.sampling import sample_pairs
from solvers import datasets
from solvers.datasets import Split

_MOST_QUERIES = 2000


@dataclass(frozen=True)
class Workload:
    """MDML on `n_pairs` pairs of each kind, or LRSML where that is None."""

    load: Callable[[Path, int], Split]
    n_pairs: int | None
    weight: float
    tol: float

    def __str__(self) -> str:
        return "LRSML" if self.n_pairs is None else f"MDML on {2 * self.n_pairs:,} pairs"

    def declare(self, split: Split, regularizer: str = "CVND", seed: int = 0) -> Problem:
        if self.n_pairs is None:
            return objectives.lrsml(split.train, split.train_labels, alpha=self.weight)
        penalty = getattr(regularizers, regularizer)(self.weight)
        return objectives.mdml(split.train, *self.pairs(split, seed), regularizer=penalty)

    def pairs(self, split: Split, seed: int = 0) -> tuple[Any, Any]:
        """Draw MDML's similar and dissimilar pairs."""
        assert self.n_pairs is not None
        return sample_pairs(split.train_labels, self.n_pairs, self.n_pairs, random_state=seed)

    def score(self, split: Split, transform: Callable[[Any], Any]) -> dict[str, float]:
        """Score held-out rows, evenly thinned, as queries against the training rows."""
        if split.test is None or split.test_labels is None:
            return {}
        every = -(-len(split.test_labels) // _MOST_QUERIES)
        queries = transform(split.test[::every]), split.test_labels[::every]
        gallery = transform(split.train), split.train_labels
        if self.n_pairs is None:
            return {
                "cosine 1-NN": knn_accuracy(*queries, *gallery, n_neighbors=1, metric="cosine"),
                "cosine mAP": mean_average_precision(*queries, *gallery, metric="cosine"),
            }
        return {
            "3-NN": knn_accuracy(*queries, *gallery),
            "mAP": mean_average_precision(*queries, *gallery),
        }


WORKLOADS = {
    "small": Workload(datasets.small, 1_000, weight=1e-2, tol=1e-6),
    "reuters-1000": Workload(datasets.reuters_1000, 50_000, weight=1e-3, tol=1e-4),
    "har": Workload(datasets.har, 50_000, weight=1e-3, tol=1e-4),
    "reuters-28": Workload(datasets.reuters_28, None, weight=10, tol=1e-3),
    "reuters-28-mdml": Workload(datasets.reuters_28, 50_000, weight=1e-3, tol=1e-3),
    "news-1500": Workload(datasets.news_1500, None, weight=10, tol=1e-2),
    "news-full": Workload(datasets.news_full, None, weight=10, tol=5e-2),
    "fashion": Workload(datasets.fashion, 500_000, weight=1e-3, tol=1e-3),
}
