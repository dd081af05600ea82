"""The `predict` command."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from convexdml._base.backend import Indices
from convexdml._kernels.nearest import nearest
from convexdml._supervision.labels import encode_labels
from convexdml.cli._exits import Exit
from convexdml.cli._gallery import (
    is_gallery,
    mapped_blocks,
    mapped_gallery,
    read_gallery,
    require_enough,
    with_new_columns,
)
from convexdml.cli._inputs import Source, describe, open_model, read_for_model
from convexdml.cli._outputs import check_destination, write_array, write_table
from convexdml.cli._scores import with_classes
from convexdml.cli._terminal import Printer
from convexdml.cli.readers import InputError
from convexdml.evaluation._outcomes import NEIGHBORS_OF_A_CLASS, NEIGHBORS_OF_A_NUMBER


def run_predict(
    printer: Printer,
    model_path: Path,
    gallery: Path,
    count: int | None,
    output: Path,
    **options: Any,
) -> Exit:
    """Write the rows with the class that their neighbours vote for, or with their mean."""
    source = Source(**options)
    check_destination(output, [model_path, gallery, *source.files], is_table=True)
    model = open_model(model_path)
    if model.is_adapter:
        raise InputError(f"{model_path} is an adapter, which predicts nothing. Use neighbors.")
    records = read_gallery(printer, model, source, gallery, with_labels=True)
    queries = read_for_model(model, replace(source, label=None))
    describe(printer, queries)
    X, y = with_classes(model.estimator, records.X, records.y)
    is_number = model.schema.label_is_number
    # A row that is in the gallery is predicted from the others.
    own = np.full(len(queries.positions), -1)
    if is_gallery(source.data, gallery):
        voters, _ = with_classes(model.estimator, records.positions, records.y)
        own = pd.Index(voters).get_indexer(pd.Index(queries.positions))
    n_others = len(y) - bool(own.max() >= 0)
    count = count or min(NEIGHBORS_OF_A_NUMBER if is_number else NEIGHBORS_OF_A_CLASS, n_others)
    require_enough(n_others, max(count, 1), gallery)
    mapped = mapped_gallery(model, X)
    classes, codes = encode_labels(y)

    def answers() -> Iterator[tuple[slice, dict[str, Any]]]:
        for block, _, images in mapped_blocks(model, queries.X, "Predicting", 1 + count // 16):
            rows = nearest(mapped, images, count, own=own[block]).rows
            if is_number:
                yield block, {"prediction": y[rows].mean(axis=1)}
            else:
                winners, votes = _vote(codes[rows])
                yield block, {"prediction": classes[winners], "vote_share": votes / count}

    if output.suffix.lower() == ".npy":
        write_array(output, (found["prediction"] for _, found in answers()), len(queries.positions))
    else:
        cells = queries.carried if queries.table.is_numeric_store else queries.cells
        notes = {} if (unfamiliar := queries.unfamiliar) is None else {"unfamiliar": unfamiliar}
        parts = ((b, found | {k: v[b] for k, v in notes.items()}) for b, found in answers())
        write_table(output, (with_new_columns(cells.iloc[b], **found) for b, found in parts))
    printer.record(output=str(output), n_neighbors=count)
    way = "the mean" if is_number else "the vote"
    printer.say(
        f"Wrote {output}: {len(queries.positions):,} predictions, {way} of {count} neighbours"
    )
    return Exit.OK


def _vote(codes: Indices) -> tuple[Indices, Indices]:
    """Return each row's commonest code and its count. In a tie, the code that comes first wins."""
    queries = np.arange(len(codes))
    keys = queries[:, None] * (codes.max() + 1) + codes
    _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    votes = counts[places].reshape(codes.shape)
    return codes[queries, votes.argmax(axis=1)], votes.max(axis=1)
