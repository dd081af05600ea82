"""The `verify` command, and the page that it shares with `fit`."""

import json
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from convexdml import storage
from convexdml._supervision.judgements import UNKNOWN
from convexdml.cli._collection import Collection
from convexdml.cli._exits import Exit
from convexdml.cli._fitting import why_uncertified
from convexdml.cli._inputs import Model, Source, describe, open_model, own_options, read_for_model
from convexdml.cli._methods import tolerance_of
from convexdml.cli._outputs import check_destination
from convexdml.cli._terminal import Printer, show_activity
from convexdml.cli.readers import Dataset, InputError
from convexdml.estimators._inputs import read_rows
from convexdml.verification import Report, verify


def run_verify(printer: Printer, model_path: Path, data: Path, **options: Any) -> Exit:
    """Rebuild the model's problem from the data, and check the answer against it."""
    model = open_model(model_path)
    estimator, options = model.estimator, own_options(model, model_path, options)
    files = " with ".join(map(str, (data, *options.get("more", ()))))
    if page := options.pop("report", None):
        check_report(page, [model_path, *Source(data=data, **options).files])
    if model.is_adapter:
        X = _read_collection(printer, estimator, model_path, data, **options)
    else:
        dataset = _read(model, Source(data=data, **options), with_labels=page is not None)
        describe(printer, dataset)
        X = model.rows(dataset.X) if hasattr(dataset.X, "columns") else dataset.X
    report = _check_certificate(printer, estimator, X, model_path, files)
    if page:
        write_page(printer, page, estimator, model.rows(dataset.X), dataset, report)
    return Exit.OK if report else Exit.NOT_VERIFIED


def _check_certificate(
    printer: Printer, estimator: Any, X: Any, model_path: Path, data: str
) -> Report | None:
    """Verify on the rows X of the files `data`, and print the verdict."""
    if reason := why_uncertified(estimator):
        printer.record(
            verification={"passed": False, "verdict": "no certificate", "reason": reason}
        )
        printer.say(
            f"Verdict: no certificate. {reason}",
            "That is no fault of the model, but only a proof gives exit code 0. "
            "`convexdml evaluate` scores it.",
        )
        return None
    with show_activity("Verifying"):
        try:
            problem = storage.restore_problem(estimator, X)
        except ValueError as error:
            raise InputError(f"{data} cannot verify {model_path}. {error}") from None
        report = verify(problem, estimator.result_, tol=tolerance_of(estimator))
    printer.record(verification=json.loads(report.to_json()))
    printer.say("", str(report))
    return report


def check_report(page: Path, taken: Iterable[Path]) -> None:
    """Raise now if the page could not be written at the end."""
    check_destination(page, taken)
    if find_spec("matplotlib") is None:
        raise InputError("--report needs matplotlib. Install it, or the extra 'plot'.")


def write_page(
    printer: Printer,
    page: Path,
    estimator: Any,
    X: Any,
    dataset: Dataset,
    report: Report | None,
    scored: tuple[dict[str, Any], str] | None = None,
) -> None:
    """Write the HTML report, in which rows go by their numbers in the file."""
    from convexdml.report import _findings, _page

    with show_activity(f"Writing {page}"):
        numbers: Any = dataset.table.cells.index[dataset.positions]
        shown = _findings.Shown(estimator, X, read_rows(estimator, X), dataset.y, numbers)
        title = f"Metric learned from {dataset.table.path.name}"
        _page.write_page(page, shown, report, title, scored)
    printer.record(report=str(page))
    printer.say(f"Wrote {page}")


def _read_collection(
    printer: Printer, adapter: Any, path: Path, data: Path, more: tuple[Path, ...], **options: Any
) -> Any:
    """Return the queries and then the documents: all, or those that are judged."""
    if len(more) not in (1, 2):
        raise InputError(f"{path} is an adapter, so give MODEL QUERIES DOCUMENTS [QRELS].")
    qrels = more[1] if len(more) == 2 else None
    collection = Collection(queries=data, documents=more[0], qrels=qrels, **options)
    sides = collection.read_sides(printer, adapter.n_features_in_)
    rows = [side.X for side in sides]
    if qrels:
        judged = collection.read_qrels(printer, *sides).rows.astype(np.intp)
        judged = judged[judged[:, 1] != UNKNOWN]
        rows = [X[np.unique(judged[:, place])] for place, X in enumerate(rows)]
    return np.vstack(rows)


def _read(model: Model, source: Source, *, with_labels: bool) -> Dataset:
    if with_labels:
        # The page can do without labels. Any other fault is raised by the next read.
        with suppress(InputError):
            return read_for_model(model, source, with_labels=True)
    return read_for_model(model, source)
