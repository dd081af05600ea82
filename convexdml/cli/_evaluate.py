"""The `evaluate` command."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from convexdml.cli._exits import Exit
from convexdml.cli._inputs import Model, Source, describe, digest_of, open_model, read_for_model
from convexdml.cli._scores import label_findings, show_scores, tuple_scores, with_classes
from convexdml.cli._terminal import Printer, show_activity
from convexdml.cli.readers import Dataset, InputError, sample_in_memory
from convexdml.estimators._comparison import MOST_QUERIES


def run_evaluate(printer: Printer, model_path: Path, gallery: Path | None, **options: Any) -> Exit:
    """Score a model on labelled rows, pairs or triplets."""
    source = Source(**options)
    has_tuples = bool(source.pairs or source.triplets)
    if gallery and has_tuples:
        raise InputError("--gallery goes with labels, not with --pairs or --triplets.")
    if gallery and source.label and Path(source.label).is_file():
        raise InputError("With --gallery, --label must be a column that both files have.")
    model = open_model(model_path)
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
    return Exit.OK


def _labeled(model: Model, dataset: Dataset) -> tuple[Any, Any, str]:
    """Return the rows to score, their classes, and how many they are in words."""
    X, y = with_classes(model.estimator, dataset.X, dataset.y)
    rows, chosen = sample_in_memory(X)
    sample = "a sample of " if len(chosen) < len(y) else ""
    return model.rows(rows), y[chosen], f"{sample}{len(chosen):,} rows"
