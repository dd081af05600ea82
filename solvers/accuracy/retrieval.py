"""Measure `RetrievalAdapter` beside an Adam adapter."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from sklearn.model_selection import GroupShuffleSplit
from sklearn.preprocessing import normalize

from convexdml import RetrievalAdapter, verify
from convexdml.evaluation import retrieval_scores
from solvers.accuracy.adam_adapter import adam_ndcg, fit_adam
from solvers.measure import in_own_process, peak_gigabytes, timed
from solvers.terminal import Row, data_option, print_table

FORMS: dict[str, dict[str, Any]] = {
    "both sides": {"side": "both", "n_components": None},
    "queries alone": {"side": "query", "n_components": None},
    "64 columns": {"side": "both", "n_components": 64},
}


class Collection(NamedTuple):
    """Embeddings, the judgements of the training and the test queries, and each query's group."""

    queries: Any
    documents: Any
    training: Any
    test: Any
    groups: Any

    def ndcg(self, adapter: RetrievalAdapter | None = None) -> float:
        if adapter is None:
            return retrieval_scores(self.queries, self.documents, self.test).ndcg
        mapped = (
            adapter.transform_queries(self.queries),
            adapter.transform_documents(self.documents),
        )
        metric: Any = adapter.metric_
        return retrieval_scores(*mapped, self.test, metric=metric).ndcg


def collections(folder: Path) -> dict[str, Collection]:
    """Return each set in the folder that has judgements."""
    found = {}
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as file:
            if "qrels" in file:
                qrels, is_test = file["qrels"], file["query_is_test"][file["qrels"][:, 0]]
                rows = normalize(np.float32(file["Q"])), normalize(np.float32(file["D"]))
                found[path.stem] = Collection(
                    *rows, qrels[~is_test], qrels[is_test], file["query_group"]
                )
    if not found:
        raise click.UsageError(f"{folder} has no .npz file with qrels.")
    return found


class _Run(NamedTuple):
    ndcg: float
    seconds: float
    remark: str = ""

    def __str__(self) -> str:
        return f"{self.ndcg:.3f} ({self.seconds:.1f} s{self.remark})"


@click.group()
def main() -> None:
    """Measure the adapter's quality, its harm on poor judgements, or how it scales.

    The data folder holds .npz files with Q, D, qrels, query_is_test and query_group.
    """
    warnings.filterwarnings("ignore", "No clear gain")


@main.command()
@data_option
def quality(data: Path) -> None:
    """Print nDCG@10 of the test queries, the time of the whole fit, and its ratio to Adam's."""
    print_table(_quality(collections(data)))


def _quality(sets: dict[str, Collection]) -> Iterator[Row]:
    def row(name: str, cells: Any, mean: object = "") -> Row:
        return {"": f"{name:<35}", **dict(zip(sets, cells, strict=True)), "Mean": mean}

    frozen = [collection.ndcg() for collection in sets.values()]
    yield row("Frozen", frozen, np.mean(frozen))
    for form, options in FORMS.items():
        ours, peers = zip(*(_compare(c, options) for c in sets.values()), strict=True)
        for name, runs in (("Ours", ours), ("Adam", peers)):
            yield row(f"{name}, {form}", runs, np.mean([run.ndcg for run in runs]))
        ratios = [own.seconds / peer.seconds for own, peer in zip(ours, peers, strict=True)]
        yield row(f"Our time over Adam's, {form}", (f"{ratio:.1f}" for ratio in ratios))


def _compare(collection: Collection, options: dict[str, Any]) -> tuple[_Run, _Run]:
    queries, documents, training, test, groups = collection
    splitter = GroupShuffleSplit(1, test_size=0.2, random_state=0)
    fit, held = (training[p] for p in next(splitter.split(training, groups=groups[training[:, 0]])))
    peer = partial(
        fit_adam, queries, documents, fit, held, options["side"], options["n_components"]
    )
    peer_seconds, matrix = timed(peer)
    adapter = RetrievalAdapter(random_state=0, **options)
    seconds, _ = timed(lambda: adapter.fit(queries, documents, training))
    problem, result = adapter.problem_, adapter.result_
    is_proven = problem and result and result.status == "optimal" and verify(problem, result).passed
    ours = _Run(collection.ndcg(adapter), seconds, "" if is_proven else ", NOT PROVEN")
    peer_score = adam_ndcg(matrix, queries, documents, test, options["side"])
    return ours, _Run(peer_score, peer_seconds)


@main.command()
@data_option
@click.option("--seeds", type=click.IntRange(1), default=3, help="How many draws of each kind.")
def harm(data: Path, seeds: int) -> None:
    """Print the least gain over frozen with 30 judgements, and with shuffled ones."""
    print_table(_harm(data, seeds))


def _harm(data: Path, seeds: int) -> Iterator[Row]:
    for name, collection in collections(data).items():
        queries, documents, training = collection[:3]
        for side in ("both", "query"):
            gains: dict[str, list[float]] = {"30 judgements": [], "shuffled": []}
            for rng in map(np.random.default_rng, range(seeds)):
                shuffled = np.c_[training[:, 0], rng.permutation(training[:, 1])]
                for kind, qrels in zip(
                    gains, (rng.permutation(training)[:30], shuffled), strict=True
                ):
                    adapter = RetrievalAdapter(side=side, random_state=rng)
                    adapter.fit(queries, documents, qrels)
                    gains[kind].append(collection.ndcg(adapter) - collection.ndcg())
            least = {kind: f"{min(found):+.3f}" for kind, found in gains.items()}
            yield {"Set": name, "Side": side, **least}


@main.command()
@click.option("--queries", type=click.IntRange(100), default=20_000)
@click.option("--documents", type=click.IntRange(100), default=200_000)
def scale(queries: int, documents: int) -> None:
    """Fit to generated embeddings of 384 columns, with a tenth of the queries and with all."""
    if queries > documents:
        raise click.UsageError("Each query needs a document of its own.")
    few, many = (in_own_process(_fit_generated, n, documents) for n in (queries // 10, queries))
    print_table([few, many])
    click.echo(f"Ten times the queries take {many['Seconds'] / few['Seconds']:.1f} times as long.")


def _fit_generated(n_queries: int, n_documents: int) -> dict[str, Any]:
    """Fit to queries that are their documents under noise, which is loud in a few directions."""
    rng, columns = np.random.default_rng(0), np.arange(384)
    documents = rng.standard_normal((n_documents, 384), np.float32)
    documents /= np.sqrt(1 + columns / 16, dtype=np.float32)
    noise = np.where(columns % 8 == 0, 4.0, 0.8) * rng.standard_normal((n_queries, 384))
    queries = np.float32(documents[:n_queries] + noise)
    adapter, qrels = RetrievalAdapter(random_state=0, verbose=True), np.c_[:n_queries, :n_queries]
    seconds, _ = timed(lambda: adapter.fit(queries, documents, qrels))
    outcome = adapter.result_.message if adapter.result_ else "Nothing was solved."
    peak = f"{peak_gigabytes():.2f} GB"
    return {"Queries": f"{n_queries:,}", "Seconds": seconds, "Memory": peak, "Outcome": outcome}
