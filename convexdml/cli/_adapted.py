"""`transform`, `evaluate` and `verify`, for a model that `adapt` made."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from convexdml import storage
from convexdml._base.stored import parts_of
from convexdml._supervision.judgements import UNKNOWN
from convexdml.cli._adapt import how_to_search
from convexdml.cli._collection import METADATA_KEY, Collection, read_side
from convexdml.cli._exits import Exit
from convexdml.cli._inputs import digest_of
from convexdml.cli._outputs import check_destination, write_array, write_table
from convexdml.cli._terminal import Printer, show_activity
from convexdml.cli._transform import beside, describe_output
from convexdml.cli._verify import check_certificate
from convexdml.cli.readers import Embeddings, InputError
from convexdml.estimators._adapter.estimator import SEARCH_NAMES
from convexdml.estimators._adapter.selection import frozen_searches
from convexdml.evaluation import retrieval_scores

_TITLES = {"ndcg_at_10": "nDCG@10", "mrr": "MRR", "recall_at_10": "Recall@10"}


def run_transform(
    printer: Printer, model_path: Path, data: Path, output: Path, role: str | None, ids: str | None
) -> Exit:
    """Write the mapped embeddings beside their ids."""
    check_destination(output, [model_path, data, *([Path(ids)] if ids else [])], is_table=True)
    adapter = storage.load(model_path)
    only_queries = f"{model_path} maps only queries, and documents must stay as they are."
    if adapter.side == "query" and role != "queries":
        advice = "Index them unmapped." if role else f"If {data} holds queries, add --as queries."
        raise InputError(f"{only_queries} {advice}")
    side = read_side(printer, "data", data, ids, "--ids", adapter.n_features_in_)
    if adapter.side == "query" and _role_in_fit(model_path, side.X) == ["documents"]:
        raise InputError(f"{only_queries} {data} holds the documents of its fit.")
    suffix = output.suffix.lower()
    with show_activity(f"Writing {output}"):
        # With side="both", queries and documents have one map.
        parts = map(adapter.transform_queries, parts_of(side.X))
        if suffix == ".npy":
            write_array(output, parts, len(side.X))
        elif suffix == ".parquet" and side.list_name:
            write_table(output, _as_lists(side, parts))
        else:
            write_table(output, beside(side.carried, parts))
    describe_output(printer, output, side.carried, len(adapter.matrix_))
    printer.record(metric=adapter.metric_)
    printer.say(how_to_search(adapter))
    return Exit.OK


def run_evaluate(
    printer: Printer, model_path: Path, data: Path, more: tuple[Path, ...], **options: Any
) -> Exit:
    """Score the search of all documents by the judged queries, frozen and adapted."""
    if len(more) != 2:
        raise InputError(f"{model_path} is an adapter, so give MODEL QUERIES DOCUMENTS QRELS.")
    adapter = storage.load(model_path)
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
    rows = list(zip(_TITLES, frozen[best], adapted, strict=True))
    scored_on = f"{len(qrels.answered):,} queries, each searching {len(documents.X):,} documents"
    is_training_data = "judged" in _role_in_fit(model_path, queries.X[qrels.answered])
    scores = {name: {"frozen": before, "adapted": after} for name, before, after in rows}
    printer.record(scores=scores, scored_on=scored_on, is_training_data=is_training_data)
    printer.say(f"Scores on {scored_on}:")
    printer.table(
        ("score", "frozen", "adapted"),
        [(_TITLES[name], f"{before:.3f}", f"{after:.3f}") for name, before, after in rows],
    )
    printer.record(frozen_metric=best)
    if len(frozen) > 1:
        printer.say(f"The best frozen search is by {SEARCH_NAMES[best]}.")
    if is_training_data:
        printer.say("These are the training queries, so the adapted scores are too hopeful.")
    return Exit.OK


def run_verify(
    printer: Printer, model_path: Path, data: Path, more: tuple[Path, ...], **options: Any
) -> Exit:
    """Rebuild the adapter's problem from the embeddings, and check the answer against it."""
    if len(more) not in (1, 2):
        raise InputError(f"{model_path} is an adapter, so give MODEL QUERIES DOCUMENTS [QRELS].")
    adapter = storage.load(model_path)
    documents, qrels = (*more, None)[:2]
    assert documents is not None
    collection = Collection(queries=data, documents=documents, qrels=qrels, **options)
    sides = collection.read_sides(printer, adapter.n_features_in_)
    rows = [side.X for side in sides]
    if qrels:
        judged = collection.read_qrels(printer, *sides).rows.astype(np.intp)
        judged = judged[judged[:, 1] != UNKNOWN]
        rows = [X[np.unique(judged[:, place])] for place, X in enumerate(rows)]
    files = " with ".join(map(str, (data, *more)))
    report = check_certificate(printer, adapter, np.vstack(rows), model_path, files)
    return Exit.OK if report else Exit.NOT_VERIFIED


def _role_in_fit(model_path: Path, X: Any) -> list[str]:
    """Return what these rows were to `adapt`: its queries, its documents or its judged queries."""
    digests, digest = storage.read_metadata(model_path).get(METADATA_KEY, {}), digest_of(X)
    return [role for role in ("queries", "documents", "judged") if digests.get(role) == digest]


def _as_lists(side: Embeddings, parts: Iterable[Any]) -> Iterator[pd.DataFrame]:
    """Yield each block of mapped rows as one column of lists, after the carried columns."""
    carried = side.carried
    for mapped in parts:
        these, carried = carried.iloc[: len(mapped)], carried.iloc[len(mapped) :]
        yield these.assign(**{str(side.list_name): list(mapped)})
