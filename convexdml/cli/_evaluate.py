"""The `evaluate` command."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from convexdml.cli._exits import Exit
from convexdml.cli._inputs import (
    Model,
    describe,
    digest_of,
    open_model,
    read_for_model,
    read_source_tuples,
)
from convexdml.cli._options import Source
from convexdml.cli._scores import (
    label_scores,
    show_scores,
    tuple_scores,
    with_classes,
    within_memory,
)
from convexdml.cli._terminal import Printer, working
from convexdml.cli.readers import Dataset, InputError


def run_evaluate(model_path: Path, source: Source, gallery: Path | None, printer: Printer) -> Exit:
    """Score a model on labelled rows, pairs or triplets."""
    has_tuples = bool(source.pairs or source.triplets)
    if gallery and has_tuples:
        raise InputError("--gallery goes with labels, not with --pairs or --triplets.")
    if gallery and source.label and Path(source.label).is_file():
        raise InputError("With --gallery, --label must be a column that both files have.")
    model = open_model(model_path)
    dataset = read_for_model(model, source, with_labels=not has_tuples)
    tuples = read_source_tuples(source, dataset)
    describe(printer, dataset, tuples)
    rows, y, described = (
        _labeled(model, dataset) if tuples is None else (model.rows(dataset.X), None, "")
    )
    searched = None
    if gallery:
        searched = read_for_model(model, replace(source, data=gallery), with_labels=True)
        describe(printer, searched, field="gallery")
    with working("Scoring"):
        if tuples is not None:
            scores = tuple_scores(model.estimator, rows, tuples.indices, tuples.signs)
            scored_on = f"{len(tuples.indices):,} {tuples.kind}"
        elif searched is not None:
            *known, gallery_rows = _labeled(model, searched)
            scores = label_scores(model.estimator, rows, y, *known)
            scored_on = f"{described}, each searching {gallery_rows} of {gallery}"
        else:
            scores = label_scores(model.estimator, rows, y)
            scored_on = f"{described}, each searching the others"
    show_scores(printer, scores, scored_on)
    is_training_data = digest_of(dataset.X) == model.digest
    printer.record(is_training_data=is_training_data)
    if is_training_data and tuples is None:
        printer.say("These are the training rows, so the learned scores are too hopeful.")
    return Exit.OK


def _labeled(model: Model, dataset: Dataset) -> tuple[Any, Any, str]:
    """Return the rows to score, their classes, and how many they are in words."""
    X, y = with_classes(model.estimator, dataset.X, dataset.y)
    rows, classes = within_memory(X, y)
    sample = "a sample of " if len(classes) < len(y) else ""
    return model.rows(rows), classes, f"{sample}{len(classes):,} rows"
