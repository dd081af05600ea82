"""Figure 1 of Liu et al. (2015): the objective along a run of linearized ADMM."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from convexdml import LRSML, solve
from convexdml.solvers import LinearizedADMM
from verification.studies.cells import Record
from verification.studies.folds import Fold
from verification.studies.tuning import fit_quietly

EARLY_ITERATIONS = 20
STEPS = {
    "paper": LinearizedADMM(form="printed", rho=1.0, tau=0.01),
    "safe": LinearizedADMM(form="printed", rho=1.0),
}
_LABELS = {"paper": "tau = 0.01", "safe": "tau = 0.99 / ‖X‖⁴"}


def measure(step: str, n_iterations: int, fold: Fold) -> Record:
    """Run ADMM on the problem that `LRSML` declares, and compare it with the certified optimum.

    The curve is the best objective so far over n^2, at each check of the gap.
    """
    reference = fit_quietly(LRSML(tol=1e-3), fold.train, seed=0)
    problem, optimum = reference.problem_, reference.result_.objective
    with warnings.catch_warnings():
        # That the paper's step is too long is the finding here, and the status reports it.
        warnings.filterwarnings("ignore", "tau = .* is not below", UserWarning)
        early, whole = (
            solve(problem, STEPS[step], tol=0, max_iter=limit)
            for limit in (EARLY_ITERATIONS, n_iterations)
        )
    n_pairs, start = len(fold.train.labels) ** 2, whole.history[0].objective
    return {
        "status": whole.status,
        "iterations": whole.n_iter,
        "early share": (start - early.objective) / (start - optimum),
        "excess": whole.objective / optimum - 1,
        "optimum": optimum / n_pairs,
        "curve": [(record.n_iter, record.objective / n_pairs) for record in whole.history],
    }


def draw(records: Sequence[Record], path: Path) -> None:
    """Write a panel for each data set, with a line for each split and step size."""
    runs = [record for record in records if "curve" in record]
    names = list(dict.fromkeys(run["data"] for run in runs))
    figure = Figure(figsize=(3.2 * len(names), 3), layout="constrained")
    panels = dict(zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True))
    lines = {}
    for run in runs:
        axes, colour = panels[run["data"]], f"C{list(STEPS).index(run['step'])}"
        iterations, values = zip(*run["curve"], strict=True)
        (lines[_LABELS[run["step"]]],) = axes.plot(iterations, values, color=colour, alpha=0.7)
        lines["optimum"] = axes.axhline(run["optimum"], color="grey", linestyle=":")
        axes.set_xscale("symlog", linthresh=EARLY_ITERATIONS)
        axes.set(title=f"{run['data']}, {run['per class']} a class", xlabel="iteration")
        axes.set_xlim(left=0, auto=None)
    panels[names[0]].set_ylabel("best objective / n²")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)
