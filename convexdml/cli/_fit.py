"""The `fit` command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from convexdml.cli._exits import Exit
from convexdml.cli._inputs import Model, Source, describe, metadata_of
from convexdml.cli._terminal import Printer, show_activity
from convexdml.cli.readers import (
    Dataset,
    InputError,
    Tuples,
    read_table,
    training_dataset,
)
from convexdml.tables._encoder import for_features


@dataclass(frozen=True, kw_only=True)
class FitRequest(Source):
    """The options of `fit`."""

    output: Path | None
    method: str
    settings: tuple[str, ...]
    seed: int
    device: str
    report: Path | None
    dry_run: bool
    ignore: tuple[str, ...]
    use: tuple[str, ...]
    target: str | None
    classes: bool
    categories: bool
    group: str | None
    kernel: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target and (self.label or self.pairs or self.triplets):
            raise click.UsageError("Give only one of --target, --label, --pairs and --triplets.")
        if self.classes and self.has_target:
            raise click.UsageError("Give only one of --classes and --target.")
        if self.group and (self.pairs or self.triplets):
            raise click.UsageError("--group goes with --label or --target.")
        given = {"--target": self.target, "--kernel": self.kernel}
        for option in (name for name, value in given.items() if value not in (None, "linear")):
            if self.method != "auto" or self.pairs or self.triplets:
                raise click.UsageError(
                    f"{option} works with neither pairs, triplets nor a --method other than auto."
                )

    @property
    def files(self) -> list[Path]:
        return super().files + [
            Path(name) for name in [self.target] if name and Path(name).exists()
        ]

    @property
    def has_target(self) -> bool | None:
        """Whether a number is to be predicted, or None if that is left to the labels."""
        settings = {setting.replace(" ", "") for setting in self.settings}
        if self.target or "scoring=r2" in settings:
            return True
        said = {"scoring=knn", "scoring=map", "class_weight=balanced"} & settings
        return False if self.classes or said else None


def run_fit(printer: Printer, **options: Any) -> Exit:
    """Read, fit, save and score."""
    request = FitRequest(**options)
    if request.dry_run:
        _read(request, printer)
        return Exit.OK
    # These modules load the solvers, which a dry run does not need.
    from convexdml._base.backend import Backend
    from convexdml.cli._fitting import save_model, timed_fit
    from convexdml.cli._methods import fit_on, make_estimator, match_unlabeled, tolerance_of
    from convexdml.cli._outputs import check_destination
    from convexdml.cli._scores import held_out_scores, show_scores
    from convexdml.cli._verify import check_report, write_page
    from convexdml.estimators._inputs import record_columns
    from convexdml.verification import verify

    if request.output is None:
        raise InputError("Say where to save the model with -o MODEL, or add --dry-run.")
    check_destination(request.output, request.files)
    if request.report:
        check_report(request.report, [*request.files, request.output])
    estimator = make_estimator(
        request, request.method, request.settings, request.seed, request.device
    )
    dataset, tuples = _read(request, printer)
    match_unlabeled(estimator, dataset.y)
    if request.kernel not in (None, "linear"):
        estimator.set_params(kernel=request.kernel)
    if dataset.schema.label_is_number:
        if estimator.scoring not in ("auto", "r2"):
            raise InputError(f"--set scoring={estimator.scoring} is for classes, not --target.")
        estimator.set_params(scoring="r2")
    Backend.choose(request.device, dataset.encoded.rows)
    with timed_fit(printer, estimator):
        fit_on(estimator, dataset.encoded, dataset.y, tuples, dataset.groups)
    if encoder := dataset.encoded.encoder:
        # The model knows its columns by name only if the file did.
        names = encoder.names_ if dataset.schema.has_header else range(encoder.n_features_in_)
        record_columns(estimator, for_features(encoder, names))
    rows = Model(estimator, dataset.schema).rows(dataset.X)
    # The model is saved before it is scored, so that a later failure does not lose it.
    code = save_model(printer, estimator, request.output, metadata_of(dataset, request))
    with show_activity("Scoring on held-out data"):
        try:
            scores = held_out_scores(estimator, dataset, tuples, request.seed)
        except (ValueError, MemoryError) as error:
            scores = {}, str(error).rstrip(".")
    show_scores(printer, *scores)
    if (
        getattr(estimator, "kernel", None) == "linear"
        and not request.kernel
        and estimator.best_score_ < 0.95
    ):
        printer.say("Tip: --kernel auto also tries a nonlinear metric, which takes longer.")
    if request.report:
        with show_activity("Verifying"):
            problem, tol = estimator.problem_, tolerance_of(estimator)
            verification = None if problem is None else verify(problem, estimator.result_, tol=tol)
        scored = scores if "verdict" in scores[0] else None
        write_page(printer, request.report, estimator, rows, dataset, verification, scored)
    return code


def _read(request: FitRequest, printer: Printer) -> tuple[Dataset, Tuples | None]:
    with show_activity(f"Reading {request.data}"):
        table = read_table(request.data, request)
        label, ignore = request.target or request.label, request.ignore
        if request.key not in (None, "row0", "row1"):
            ignore = (*ignore, table.find(str(request.key), "--key"))
        if label is None and not (request.pairs or request.triplets):
            # Files that hold a matrix name their labels, so --label is not needed.
            usual = [name for name in table.names if name in ("label", "labels", "y")]
            usual = usual or [name for name in table.names if name in ("Y", "gnd")]
            if table.matrix is not None and len(usual) == 1:
                label = usual[0]
            elif not request.dry_run:
                raise InputError(
                    "Name the classes with --label COLUMN or --label FILE, or a number with "
                    f"--target COLUMN, or give --pairs or --triplets. {table.choices()}"
                )
        dataset = training_dataset(
            table,
            label,
            ignore=ignore,
            use=request.use,
            group=request.group,
            missing=request.missing,
            keep_labels=request.keep_labels,
            categories=request.categories,
            is_target=request.has_target,
        )
        tuples = request.read_tuples(dataset)
    describe(printer, dataset, tuples)
    if dataset.schema.label_is_number and request.method != "auto":
        raise InputError(
            f"--method {request.method} needs classes, but {dataset.schema.label!r} looks like the "
            "target of a regression. Leave out --method to fit a number, or add --classes."
        )
    return dataset, tuples
