"""The `adapt` command."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from convexdml._base.backend import Backend
from convexdml.cli._collection import METADATA_KEY, Collection
from convexdml.cli._exits import Exit
from convexdml.cli._fitting import save_model, timed_fit
from convexdml.cli._inputs import digest_of
from convexdml.cli._outputs import check_destination
from convexdml.cli._terminal import Printer
from convexdml.cli.readers import InputError
from convexdml.estimators import RetrievalAdapter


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
    with timed_fit(printer, adapter):
        adapter.fit(queries.X, documents.X, qrels.rows, validation=held_out, exclude=exclude)
    parts = {"queries": queries.X, "documents": documents.X, "judged": queries.X[qrels.answered]}
    digests = {name: digest_of(rows) for name, rows in parts.items()}
    return save_model(printer, adapter, output, {METADATA_KEY: digests})
