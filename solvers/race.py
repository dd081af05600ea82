"""Plot each solver's distance from the optimum against time: ``python -m solvers.race OUT.png``."""

from pathlib import Path

import click
from matplotlib.figure import Figure

from convexdml import Problem, objectives, solve, solvers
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
def main(output: Path, seconds: float) -> None:
    """Race the solvers on an MDML and an LRSML problem, which need no data folder."""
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


if __name__ == "__main__":
    main()
