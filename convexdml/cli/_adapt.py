"""The `adapt` command."""

import time
import warnings
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from convexdml import storage
from convexdml._base.backend import Backend
from convexdml.cli._collection import METADATA_KEY, Collection
from convexdml.cli._exits import Exit
from convexdml.cli._inputs import digest_of
from convexdml.cli._outputs import check_destination
from convexdml.cli._terminal import Printer, shows_progress
from convexdml.cli.readers import InputError
from convexdml.estimators import RetrievalAdapter
from convexdml.estimators._adapter.estimator import SEARCH_NAMES, FrozenKeptWarning


def run_adapt(printer: Printer, output: Path, validation: Path | None, **options: Any) -> Exit:
    """Read, fit and save, and say how to search with the result."""
    names = ("side", "n_components", "normalize", "max_time", "random_state", "device")
    adapter = RetrievalAdapter(**{name: options.pop(name) for name in names})
    if adapter.side == "query" and adapter.n_components:
        raise InputError("--components needs --side both: shorter queries fit no old index.")
    collection = Collection(**options)
    check_destination(output, [*collection.files, *filter(None, [validation])])
    Backend.choose(adapter.device, None)
    queries, documents = collection.read_sides(printer, None)
    qrels = collection.read_qrels(printer, queries, documents)
    held_out, exclude = None, qrels.own_copies
    if validation:
        own = replace(collection, qrels=validation)
        judged = own.read_qrels(printer, queries, documents, "validation")
        held_out, exclude = judged.rows, np.r_[exclude, judged.own_copies]
    started = time.perf_counter()
    # The verdict and the status are printed afterwards.
    with warnings.catch_warnings(), redirect_stdout(None):
        warnings.simplefilter("ignore", FrozenKeptWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        adapter.set_params(verbose=shows_progress())
        adapter.fit(queries.X, documents.X, qrels.rows, validation=held_out, exclude=exclude)
    seconds = time.perf_counter() - started
    parts = {"queries": queries.X, "documents": documents.X, "judged": queries.X[qrels.answered]}
    digests = {name: digest_of(rows) for name, rows in parts.items()}
    storage.save(adapter.set_params(verbose=False), output, metadata={METADATA_KEY: digests})
    _describe_fit(printer, adapter, seconds)
    printer.say(f"Saved {output}")
    printer.record(model=str(output))
    result = adapter.result_
    return Exit.OK if result is None or result.status == "optimal" else Exit.NOT_CONVERGED


def how_to_search(adapter: RetrievalAdapter) -> str:
    """Say what to map, and how to compare the output."""
    way = SEARCH_NAMES[adapter.metric_]
    if adapter.side == "query":
        return f"Map only queries, and search the index as it is, by {way}."
    if adapter.normalize:
        way = "cosine or inner product"
    return f"Map both queries and documents, and search by {way}."


def _describe_fit(printer: Printer, adapter: RetrievalAdapter, seconds: float) -> None:
    result, width = adapter.result_, len(adapter.matrix_)
    facts = {"method": type(adapter).__name__, "side": adapter.side, "weight": adapter.weight_}
    facts |= {"n_components": width, "metric": adapter.metric_, "seconds": seconds}
    for name in ("status", "gap", "objective", "lower_bound"):
        facts[name] = getattr(result, name, None)
    printer.record(fit=facts, held_out=adapter.held_out_, message=adapter.verdict_)
    if result is None:
        gap = "none, since the frozen embeddings were kept"
    else:
        status = "optimal" if result.status == "optimal" else "NOT optimal"
        gap = f"{result.gap:.1e} ({status}). {result.message}"
    printer.say(
        f"Fitted {facts['method']} in {seconds:.1f} s",
        f"  Held out   {adapter.verdict_}",
        f"  Gap        {gap}",
        f"  Output     {width:,} column(s). {how_to_search(adapter)}",
    )
