"""What `fit` and `adapt` share: running a fit, saying what came of it, and saving it."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from convexdml import storage
from convexdml.cli._exits import Exit
from convexdml.cli._terminal import Printer, show_activity, shows_progress
from convexdml.estimators import RetrievalAdapter
from convexdml.estimators._adapter.estimator import SEARCH_NAMES, FrozenKeptWarning


@contextmanager
def timed_fit(printer: Printer, estimator: Any) -> Iterator[None]:
    """Show the progress of a fit, and then its outcome."""
    started, method = time.perf_counter(), type(estimator).__name__
    # An estimator with `verbose` shows its own progress bar.
    bars = [name for name in estimator.get_params() if name.endswith("verbose")]
    estimator.set_params(**dict.fromkeys(bars, shows_progress()))
    activity = nullcontext() if bars else show_activity(f"Fitting {method}")
    # The status and the verdict are printed afterwards.
    with warnings.catch_warnings(), redirect_stdout(None), activity:
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", FrozenKeptWarning)
        yield
    estimator.set_params(**dict.fromkeys(bars, False))
    seconds = time.perf_counter() - started
    printer.say(f"Fitted {method} in {seconds:.1f} s")
    _describe(printer, estimator, {"method": method, "seconds": seconds})


def save_model(printer: Printer, estimator: Any, path: Path, metadata: dict[str, Any]) -> Exit:
    """Save a fitted model, and return the exit code that its gap calls for."""
    storage.save(estimator, path, metadata=metadata)
    printer.say(f"Saved {path}")
    printer.record(model=str(path))
    is_done = estimator.result_ is None or estimator.result_.status in ("optimal", "closed_form")
    return Exit.OK if is_done else Exit.NOT_CONVERGED


def how_to_search(adapter: RetrievalAdapter) -> str:
    """Say what to map, and how to compare the output."""
    way = SEARCH_NAMES[adapter.metric_]
    if adapter.side == "query":
        return f"Map only queries, and search the index as it is, by {way}."
    if adapter.normalize:
        way = "cosine or inner product"
    return f"Map both queries and documents, and search by {way}."


def why_uncertified(estimator: Any) -> str | None:
    """Return why a fitted model has no certificate, if it has none."""
    if estimator.result_ is not None:
        is_formula = estimator.result_.status == "closed_form"
        return "This metric is a formula, so nothing was solved." if is_formula else None
    if isinstance(estimator, RetrievalAdapter):
        return "The adapter kept the frozen embeddings, so it solves no problem."
    is_standardised = getattr(estimator, "best_params_", {}).get("scale") == "features"
    rows = " on standardised features" if is_standardised else ""
    return f"The search kept the Euclidean metric{rows}, so the model solves no problem."


def _describe(printer: Printer, estimator: Any, facts: dict[str, Any]) -> None:
    result, chosen, advice = estimator.result_, getattr(estimator, "best_params_", None), ""
    for name in ("status", "gap", "objective", "lower_bound"):
        facts[name] = getattr(result, name, None)
    if is_adapter := isinstance(estimator, RetrievalAdapter):
        width, advice = len(estimator.matrix_), f". {how_to_search(estimator)}"
        facts |= {"side": estimator.side, "weight": estimator.weight_, "metric": estimator.metric_}
        printer.record(held_out=estimator.held_out_, message=estimator.verdict_)
        printer.say(f"  Held out   {estimator.verdict_}")
    else:
        width, facts["chosen"] = len(estimator.get_feature_names_out()), chosen
    printer.record(fit=facts | {"n_components": width})
    if chosen:
        parts = [
            f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in chosen.items()
            if value is not None
        ]
        printer.say(f"  Chose      {', '.join(parts)}")
    if reason := why_uncertified(estimator):
        gap = f"none. {reason}"
    elif result.status != "optimal":
        gap = f"{result.gap:.1e} (NOT optimal). {result.message}"
    else:
        # An adapter's message says which candidates its certificate covers.
        detail = f". {result.message}" if is_adapter else f", objective {result.objective:.6g}"
        gap = f"{result.gap:.1e} (optimal){detail}"
    printer.say(f"  Gap        {gap}", f"  Output     {width:,} column(s){advice}")
