"""Pairs and triplets on which one fixed weight does harm."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import StandardScaler

from convexdml import MetricLearnerCV, PairClassifier, TripletClassifier
from convexdml.evaluation import retrieval_scores
from convexdml.sampling import sample_pairs
from solvers.accuracy.retrieval import collections
from solvers.measure import timed
from solvers.terminal import Row, data_option, print_table


def noisy_classes(n_classes: int, n_features: int, n_informative: int, seed: int) -> Any:
    """Return an array of shape (n_classes, 10, n_features), in which the last columns are noise."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n_classes, 10, n_features))
    rows[..., :n_informative] *= 0.5
    rows[..., :n_informative] += rng.normal(size=(n_classes, 1, n_informative))
    return rows


def one_shot_accuracy(classes: Any, transform: Any) -> float:
    """Return how often a row is nearest to the one example of its class, among five classes."""
    mapped = transform(classes.reshape(-1, classes.shape[2])).reshape(*classes.shape[:2], -1)
    rng = np.random.default_rng(0)
    ways = np.argsort(rng.random((5000, len(classes))), axis=1)[:, :5]
    shots = rng.integers(1, classes.shape[1], size=ways.shape)
    distances = np.linalg.norm(mapped[ways, shots] - mapped[ways[:, :1], 0], axis=2)
    return float(np.mean(distances.argmin(axis=1) == 0))


def fit_on_pairs(estimator: Any, X: Any, y: Any, n_each: int, seed: int) -> PairClassifier:
    """Fit to so many random similar pairs, and as many dissimilar."""
    pairs = np.vstack(sample_pairs(y, n_each, n_each, random_state=seed))
    model = PairClassifier(estimator=estimator, preprocessor=X, random_state=seed)
    return model.fit(pairs, np.repeat([1, -1], n_each))


def wine_rand_indices(estimator: Any, n_draws: int) -> tuple[float, list[float]]:
    """Return k-means' adjusted Rand index with no learning, and after each draw of 20 pairs."""
    X, y = load_wine(return_X_y=True)
    X = StandardScaler().fit_transform(X)
    mapped = [X, *(fit_on_pairs(estimator, X, y, 10, seed).transform(X) for seed in range(n_draws))]
    kmeans = KMeans(3, n_init=10, random_state=0)
    plain, *learned = (adjusted_rand_score(y, kmeans.fit_predict(rows)) for rows in mapped)
    return plain, learned


def hardest_triplets(queries: Any, documents: Any, qrels: Any, n_negatives: int) -> Any:
    """Return each judged pair with its nearest other documents, numbered after the queries."""
    similarities = queries @ documents.T
    similarities[qrels[:, 0], qrels[:, 1]] = -np.inf
    hardest = np.argpartition(-similarities, n_negatives, axis=1)[:, :n_negatives]
    triplets = np.c_[np.repeat(qrels[:, :2], n_negatives, axis=0), hardest[qrels[:, 0]].ravel()]
    return triplets + np.array([0, len(queries), len(queries)])


@click.group()
def main() -> None:
    """Measure the search on pairs and triplets, beside no learning and the default weight."""


@main.command()
def one_shot() -> None:
    """Print 5-way one-shot accuracy on new classes: 600 classes, 16 of 128 columns, 2,000 pairs."""
    seen, unseen = noisy_classes(600, 128, 16, seed=0), noisy_classes(200, 128, 16, seed=1)
    X, y = seen.reshape(-1, 128), np.repeat(np.arange(600), 10)
    row: dict[str, object] = {"Euclidean": one_shot_accuracy(unseen, np.asarray)}
    for name, estimator in (("Default", None), ("Tuned", MetricLearnerCV())):
        seconds, model = timed(partial(fit_on_pairs, estimator, X, y, 1000, 0))
        row[name] = f"{one_shot_accuracy(unseen, model.transform):.3f} ({seconds:.1f} s)"
    print_table([row])


@main.command()
def few_pairs() -> None:
    """Print k-means' adjusted Rand index on wine, over ten draws of 10 + 10 pairs."""
    row = {}
    for name, estimator in (("Default", None), ("Tuned", MetricLearnerCV())):
        plain, learned = wine_rand_indices(estimator, 10)
        row[name] = f"{np.mean(learned):.3f}, least {min(learned):.3f}"
    print_table([{"Euclidean": plain, **row}])


@main.command()
@data_option
def hard_negatives(data: Path) -> None:
    """Print nDCG@10 after triplets with the 10 hardest negatives, on the sets of `retrieval`."""
    print_table(_hard_negatives(data))


def _hard_negatives(data: Path) -> Iterator[Row]:
    for name, collection in collections(data).items():
        queries, documents, training, test, _ = collection
        triplets = hardest_triplets(queries, documents, training, 10)
        rows = np.vstack([queries, documents])
        row: dict[str, object] = {"Set": name, "Frozen": collection.ndcg()}
        for weight in ("auto", "cv"):
            model = TripletClassifier(weight=weight, preprocessor=rows, random_state=0)
            seconds, _ = timed(partial(model.fit, triplets))
            mapped = model.transform(queries), model.transform(documents)
            score = retrieval_scores(*mapped, test, metric="euclidean").ndcg
            chosen = getattr(model, "best_params_", "")
            row[f"weight={weight}"] = f"{score:.3f} ({seconds:.1f} s) {chosen}"
        yield row
