"""The `evaluate` command."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from convexdml.cli._collection import Collection, role_in_fit
from convexdml.cli._exits import Exit
from convexdml.cli._inputs import (
    Model,
    Source,
    describe,
    digest_of,
    open_model,
    own_options,
    read_for_model,
)
from convexdml.cli._scores import label_findings, show_scores, tuple_scores, with_classes
from convexdml.cli._terminal import Printer, show_activity
from convexdml.cli.readers import Dataset, InputError, sample_in_memory
from convexdml.estimators._adapter.estimator import SEARCH_NAMES
from convexdml.estimators._adapter.search import frozen_searches
from convexdml.estimators._comparison import MOST_QUERIES
from convexdml.evaluation import retrieval_scores


def run_evaluate(printer: Printer, model_path: Path, data: Path, **options: Any) -> Exit:
    """Score a model beside the plain metrics, or an adapter beside the frozen embeddings."""
    model = open_model(model_path)
    options = own_options(model, model_path, options)
    if model.is_adapter:
        _score_search(printer, model.estimator, model_path, data, **options)
    else:
        _score_rows(printer, model, options.pop("gallery"), Source(data=data, **options))
    return Exit.OK


def _score_rows(printer: Printer, model: Model, gallery: Path | None, source: Source) -> None:
    """Score labelled rows, pairs or triplets."""
    has_tuples = bool(source.pairs or source.triplets)
    if gallery and has_tuples:
        raise InputError("--gallery goes with labels, not with --pairs or --triplets.")
    if gallery and source.label and Path(source.label).is_file():
        raise InputError("With --gallery, --label must be a column that both files have.")
    dataset = read_for_model(model, source, with_labels=not has_tuples)
    tuples = source.read_tuples(dataset)
    describe(printer, dataset, tuples)
    known: list[Any] = []
    searching = "the others"
    if gallery:
        searched = read_for_model(model, replace(source, data=gallery), with_labels=True)
        describe(printer, searched, key="gallery")
        *known, n_searched = _labeled(model, searched)
        searching = f"{n_searched} of {gallery}"
    with show_activity("Scoring"):
        if tuples is None:
            rows, y, n_rows = _labeled(model, dataset)
            scores = label_findings(model.estimator, rows, y, *known)
            if len(y) > MOST_QUERIES:
                n_rows = f"a sample of {MOST_QUERIES:,} of {dataset.X.shape[0]:,} rows"
            scored_on = f"{n_rows}, each searching {searching}"
        else:
            scores = tuple_scores(model.estimator, model.rows(dataset.X), tuples)
            scored_on = f"{len(tuples.indices):,} {tuples.kind}"
    show_scores(printer, scores, scored_on)
    is_training_data = digest_of(dataset.X) == model.digest
    printer.record(is_training_data=is_training_data)
    if is_training_data and tuples is None:
        printer.say("These are the training rows, so the learned scores are too hopeful.")


def _labeled(model: Model, dataset: Dataset) -> tuple[Any, Any, str]:
    """Return the rows to score, their classes, and how many they are in words."""
    X, y = with_classes(model.estimator, dataset.X, dataset.y)
    rows, chosen = sample_in_memory(X)
    sample = "a sample of " if len(chosen) < len(y) else ""
    return model.rows(rows), y[chosen], f"{sample}{len(chosen):,} rows"


def _score_search(
    printer: Printer, adapter: Any, path: Path, data: Path, more: tuple[Path, ...], **options: Any
) -> None:
    """Score the search of all documents by the judged queries, frozen and adapted."""
    if len(more) != 2:
        raise InputError(f"{path} is an adapter, so give MODEL QUERIES DOCUMENTS QRELS.")
    collection = Collection(queries=data, documents=more[0], qrels=more[1], **options)
    queries, documents = collection.read_sides(printer, adapter.n_features_in_)
    qrels = collection.read_qrels(printer, queries, documents)
    with show_activity("Scoring"):
        score = partial(retrieval_scores, qrels=qrels.rows, exclude=qrels.own_copies)
        searches = frozen_searches(documents.X, adapter.side, adapter.normalize)
        frozen = {search: score(queries.X, documents.X, metric=search) for search in searches}
        mapped = adapter.transform_queries(queries.X), adapter.transform_documents(documents.X)
        adapted = score(*mapped, metric=adapter.metric_)
    best = max(frozen, key=lambda search: frozen[search].ndcg)
    pairs = zip(("ndcg_at_10", "mrr", "recall_at_10"), frozen[best], adapted, strict=True)
    scores = {name: {"frozen": before, "adapted": after} for name, before, after in pairs}
    scored_on = f"{len(qrels.answered):,} queries, each searching {len(documents.X):,} documents"
    show_scores(printer, {"scores": scores}, scored_on)
    is_training_data = "judged" in role_in_fit(path, queries.X[qrels.answered])
    printer.record(is_training_data=is_training_data, frozen_metric=best)
    if len(frozen) > 1:
        printer.say(f"The best frozen search is by {SEARCH_NAMES[best]}.")
    if is_training_data:
        printer.say("These are the training queries, so the adapted scores are too hopeful.")
