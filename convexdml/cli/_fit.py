"""The `fit` command."""

import time
import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from convexdml.cli._exits import Exit
from convexdml.cli._inputs import Source, describe, metadata_of, with_names
from convexdml.cli._terminal import Printer, show_activity, shows_progress
from convexdml.cli.readers import (
    Dataset,
    InputError,
    Tuples,
    read_table,
    training_dataset,
    warn_of_written_measurement,
)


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
    categories: bool
    kernel: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target and (self.label or self.pairs or self.triplets):
            raise click.UsageError("Give only one of --target, --label, --pairs and --triplets.")
        given = {"--target": self.target, "--categories": self.categories, "--kernel": self.kernel}
        for option in (
            name for name, value in given.items() if value not in (None, False, "linear")
        ):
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
    def has_target(self) -> bool:
        """Whether a number is to be predicted."""
        return bool(self.target) or "scoring=r2" in (s.replace(" ", "") for s in self.settings)


def run_fit(printer: Printer, **options: Any) -> Exit:
    """Read, fit, save and score."""
    request = FitRequest(**options)
    if request.dry_run:
        _read(request, printer)
        return Exit.OK
    # These modules load scikit-learn, which a dry run does not need.
    from convexdml import storage
    from convexdml._base.backend import Backend, is_sparse
    from convexdml.cli._held_out import held_out_scores
    from convexdml.cli._methods import make_estimator, match_unlabeled, tolerance_of
    from convexdml.cli._outputs import check_destination
    from convexdml.cli._scores import show_scores
    from convexdml.cli._verify import check_report, write_page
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
        if estimator.scoring == "map":
            raise InputError("--set scoring=map is for classes, but --target is a number.")
        estimator.set_params(scoring="r2")
    Backend.choose(request.device, dataset.X)
    # A DataFrame would make sparse rows dense. The model's record has their names all the same.
    is_named = dataset.schema.has_header and not is_sparse(dataset.X)
    rows = with_names(dataset.X, dataset.schema.features if is_named else None)
    seconds = _fit(estimator, rows, dataset, tuples)
    # The model is saved before it is scored, so that a later failure does not lose it.
    storage.save(estimator, request.output, metadata=metadata_of(dataset, request))
    result = estimator.result_
    _describe_fit(printer, estimator, seconds)
    printer.say(f"Saved {request.output}")
    printer.record(model=str(request.output))
    with show_activity("Scoring on held-out data"):
        try:
            scores = held_out_scores(estimator, rows, dataset.y, tuples, request.seed)
        except (ValueError, MemoryError) as error:
            scores = {}, str(error).rstrip(".")
    show_scores(printer, *scores)
    if (
        getattr(estimator, "kernel", None) == "linear"
        and not request.kernel
        and estimator.best_score_ < 0.95
    ):
        printer.say("Tip: --kernel auto also tries a metric that bends, which takes longer.")
    if request.report:
        with show_activity("Verifying"):
            problem, tol = estimator.problem_, tolerance_of(estimator)
            verification = None if problem is None else verify(problem, result, tol=tol)
        scored = scores if "verdict" in scores[0] else None
        write_page(printer, request.report, estimator, rows, dataset, verification, scored)
    is_done = result is None or result.status in ("optimal", "closed_form")
    return Exit.OK if is_done else Exit.NOT_CONVERGED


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
            missing=request.missing,
            keep_labels=request.keep_labels,
            categories=request.categories,
            is_target=request.has_target,
        )
        tuples = request.read_tuples(dataset)
    describe(printer, dataset, tuples)
    # Of whole numbers, the estimator warns when it is fitted.
    has_classes = not dataset.schema.label_is_number
    if has_classes and dataset.y is not None and (request.dry_run or dataset.y.dtype.kind == "U"):
        warn_of_written_measurement(dataset.y)
    return dataset, tuples


def _fit(estimator: Any, rows: Any, dataset: Dataset, tuples: Tuples | None) -> float:
    """Fit, and return the seconds that it took."""
    from sklearn.exceptions import ConvergenceWarning

    from convexdml.cli._held_out import fit_on

    started = time.perf_counter()
    # The status is printed afterwards, and sets the exit code.
    quiet = warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
    # An estimator with `verbose` shows its own progress bar.
    bars = [name for name in estimator.get_params() if name.endswith("verbose")]
    estimator.set_params(**dict.fromkeys(bars, shows_progress()))
    with quiet, nullcontext() if bars else show_activity(f"Fitting {type(estimator).__name__}"):
        fit_on(estimator, rows, dataset.y, tuples)
    estimator.set_params(**dict.fromkeys(bars, False))
    return time.perf_counter() - started


def _describe_fit(printer: Printer, estimator: Any, seconds: float) -> None:
    result, method = estimator.result_, type(estimator).__name__
    chosen = getattr(estimator, "best_params_", None)
    n_components = len(estimator.get_feature_names_out())
    facts = {"method": method, "chosen": chosen, "n_components": n_components, "seconds": seconds}
    for name in ("status", "gap", "objective", "lower_bound"):
        facts[name] = getattr(result, name, None)
    printer.record(fit=facts)
    printer.say(f"Fitted {method} in {seconds:.1f} s")
    if chosen:
        parts = [
            f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in chosen.items()
            if value is not None
        ]
        printer.say(f"  Chose      {', '.join(parts)}")
    if result is None:
        rows = "standardised features" if (chosen or {}).get("scale") == "features" else "the data"
        printer.say(f"  Gap        none: nothing beat the Euclidean metric on {rows}")
    elif result.status == "closed_form":
        printer.say("  Gap        none, since this metric is a formula and nothing was solved")
    elif result.status == "optimal":
        printer.say(f"  Gap        {result.gap:.1e} (optimal), objective {result.objective:.6g}")
    else:
        printer.say(f"  Gap        {result.gap:.1e} (NOT optimal). {result.message}")
    printer.say(f"  Output     {n_components:,} column(s)")
