"""The pictures in the docs. That of the cross-check is what the README's first example saves."""

from pathlib import Path

import click
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from convexdml import MetricLearnerCV, Problem, objectives, plots, solve, solvers
from solvers import datasets
from solvers.workloads import WORKLOADS

_SMALLEST = 1e-7
# Each solver has its colour, and a printed form is dashed.
_SOLVERS = {
    "factored": (solvers.Factored(), "C0.-"),
    "cvxpy (SCS)": (solvers.CVXPY(engine="scs", check_size=False), "C3o"),
    "linearized_admm": (solvers.LinearizedADMM(), "C1.-"),
    "linearized_admm, as printed": (solvers.LinearizedADMM(form="printed"), "C1--"),
    "prox_ssd": (solvers.ProxSSD(), "C2.-"),
    "prox_ssd, as printed": (solvers.ProxSSD(form="printed"), "C2--"),
}


def _problems() -> dict[str, Problem]:
    split = datasets.small(Path())
    lrsml = objectives.lrsml(split.train[:100, :30], split.train_labels[:100], alpha=1.0)
    return {
        "MDML with CSFN on small": WORKLOADS["small"].declare(split, "CSFN"),
        "LRSML on 100 x 30 of small": lrsml,
    }


@click.command()
@click.argument("output", type=click.Path(path_type=Path))
@click.option("--seconds", type=float, default=10.0, help="The budget of each solver.")
def race(output: Path, seconds: float) -> None:
    """Plot each solver's distance from the optimum against time. It needs no data folder."""
    figure = Figure(figsize=(9, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (title, problem) in zip(panels, _problems().items(), strict=True):
        bound = solve(problem, tol=_SMALLEST / 10).lower_bound
        for name, (solver, style) in _SOLVERS.items():
            result = solve(problem, solver, tol=_SMALLEST, max_time=seconds, random_state=0)
            history = result.history[1:]
            excess = [max(problem.gap(record.objective, bound), _SMALLEST) for record in history]
            axes.loglog([record.seconds for record in history], excess, style, label=name)
        axes.set(title=title, xlabel="seconds")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("relative suboptimality")
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(output, dpi=100)


@click.command()
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
def digits(output: Path) -> None:
    """Draw the site's first picture: held-out images of 3, 5, 8 and 9, which look alike."""
    X, y = load_digits(return_X_y=True)
    kept = [digit in (3, 5, 8, 9) for digit in y]
    train, test, y_train, y_test = train_test_split(
        X[kept], y[kept], test_size=0.5, stratify=y[kept], random_state=0
    )
    model = MetricLearnerCV(scoring="map", kernel="auto", random_state=0).fit(train, y_train)
    figure = plots.before_after(model, test, y_test)
    figure.suptitle("Held-out images of four digits that look alike")
    figure.savefig(output, dpi=100)
