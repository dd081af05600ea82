"""The speed targets. Each is a ratio of times taken in one run, set-up and certificate included."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click
import numpy as np
import scipy.sparse
from sklearn.preprocessing import normalize

from convexdml import LMNN, Problem, Result, objectives, regularizers, solve
from convexdml.evaluation import knn_accuracy
from convexdml.sampling import sample_pairs
from convexdml.solvers import LinearizedADMM
from solvers import datasets
from solvers.measure import (
    Figure,
    certified,
    eigh_unit,
    in_own_process,
    peak_gigabytes,
    timed,
    timed_beside,
)
from solvers.peers import Peer
from solvers.speed import autograd, constrained, everyday, papers
from solvers.terminal import data_option, print_table
from solvers.workloads import WORKLOADS

_REGULARIZERS = ("CSFN", "CVND", "CLDD")
_LETTER_ACCURACY = 0.968


def small(folder: Path, repeats: int) -> Iterator[Figure]:
    """Against CVXPY with SCS at its defaults, which is stopped after a minute."""
    for name in _REGULARIZERS:
        problem = _declare("small", folder, name)
        seconds, _ = _solve(problem, WORKLOADS["small"].tol, 3 * repeats)
        peer = constrained.scs_seconds(problem)
        more = "over " if peer >= constrained.SCS_SECONDS else ""
        measured = f"{more}{peer / seconds:.0f} times ({seconds:.3f} s, SCS {peer:.1f} s)"
        yield Figure(f"small, {name}", measured, "100 times", peer / seconds >= 100)


def in_eigh_units(
    workload: str, most_units: float, names: tuple[str, ...], folder: Path, repeats: int
) -> Iterator[Figure]:
    """Against one float64 eigendecomposition of order 1,000. The slowest draw counts."""
    split = WORKLOADS[workload].load(folder, 0)
    for name in names:
        units, details = _over_draws(workload, split, name, eigh_unit, repeats)
        measured, is_met = (
            f"at worst {max(units):.0f} eigh units ({details})",
            max(units) <= most_units,
        )
        yield Figure(f"{workload}, {name}", measured, f"{most_units:g} units", is_met)


def against_admm(folder: Path, repeats: int) -> Iterator[Figure]:
    """To the objective that linearized ADMM, as printed, has after 1,000 iterations."""
    problem, printed = _declare("reuters-28", folder), LinearizedADMM(form="printed")
    slow, admm = timed(partial(solve, problem, printed, tol=0, max_iter=1000))
    run = partial(solve, problem, tol=1e-3, callback=lambda now: now.objective <= admm.objective)
    seconds, result = timed(run, repeats)
    measured = (
        f"{slow / seconds:.0f} times ({seconds:.2f} s, ADMM {slow:.0f} s to {admm.objective:.0f})"
    )
    is_met = slow / seconds >= 100 and result.objective <= admm.objective
    yield Figure("reuters-28, against ADMM", measured, "100 times", is_met)


def fashion(folder: Path, repeats: int) -> Iterator[Figure]:
    """Against one float64 product of the rows with a square matrix, on five draws of pairs."""
    split = WORKLOADS["fashion"].load(folder, 0)
    square = np.random.default_rng(0).normal(size=(784, 784))

    def product_unit() -> float:
        return timed(lambda: (split.train @ square).shape, 3)[0]

    units, details = _over_draws("fashion", split, "CVND", product_unit, 5)
    median, worst = float(np.median(units)), max(units)
    measured = f"median {median:.0f}, worst {worst:.0f} X @ M units ({details})"
    yield Figure("fashion, time", measured, "28 and 35 units", median <= 28 and worst <= 35)
    yield Figure("fashion, memory", f"{peak_gigabytes():.2f} GB", "1.5 GB", peak_gigabytes() <= 1.5)


def letter(folder: Path, repeats: int) -> Iterator[Figure]:
    """Against the fewest L-BFGS iterations with which mlpack's LMNN is as accurate as required."""
    X, y, test, test_labels = vars(datasets.letter(folder)).values()

    def accuracy(components: datasets.Rows) -> float:
        return knn_accuracy(test @ components.T, test_labels, X @ components.T, y)

    for n_iter in (2, 3, 5, 7, 10, 15):
        mlpack = _mlpack(n_iter)
        if (theirs := accuracy(mlpack.fit(X, y).components)) >= _LETTER_ACCURACY:
            break
    seconds, peer, model = timed_beside(
        lambda: LMNN().fit(X, y), lambda: mlpack.fit(X, y).seconds, repeats
    )
    ours = accuracy(model.components_)
    measured = (
        f"{peer / seconds:.1f} times ({ours:.4f} in {seconds:.2f} s, mlpack {theirs:.4f} "
        f"in {peer:.1f} s with {n_iter} iterations)"
    )
    is_met = ours >= _LETTER_ACCURACY and peer / seconds >= 8
    yield Figure("letter, LMNN", measured, f"8 times, at 3-NN {_LETTER_ACCURACY}", is_met)


def news_full(folder: Path, repeats: int) -> Iterator[Figure]:
    """All 11,314 training posts, once."""
    seconds, result = _solve(_declare("news-full", folder), WORKLOADS["news-full"].tol, 1)
    measured = f"{peak_gigabytes():.2f} GB ({seconds:.0f} s, {result.n_iter} iterations)"
    yield Figure("news-full", measured, "4 GB", peak_gigabytes() < 4)


def scaling(folder: Path, repeats: int) -> Iterator[Figure]:
    """Ten times the rows and pairs of dense data, and ten times the features of sparse data."""
    for name, generate, size, most in (
        ("rows and pairs", _gaussian, 10_000, 12),
        ("sparse features", _wide, 10_000, 10),
    ):
        costs = [_time_and_memory(generate(times * size), repeats) for times in (1, 10)]
        time, memory = np.divide(costs[1], costs[0])
        measured = f"{time:.1f} times the time, {memory:.1f} times the memory"
        yield Figure(f"10 times the {name}", measured, f"{most} times", max(time, memory) <= most)


TARGETS: dict[str, Callable[[Path, int], Iterator[Figure]]] = {
    "small": small,
    "reuters-1000": partial(in_eigh_units, "reuters-1000", 70, _REGULARIZERS),
    "reuters-28": against_admm,
    "news-1500": partial(in_eigh_units, "news-1500", 40, ("Trace",)),
    "fashion": fashion,
    "letter": letter,
    "news-full": news_full,
    "scaling": scaling,
    "small-constrained": constrained.small,
    "reuters-constrained": constrained.reuters,
    "news-diagonal": constrained.news_diagonal,
    "lrsml-2000": everyday.lrsml_on_letter,
    "l21": everyday.l21_against_default,
    "multi-label": everyday.label_sets_against_classes,
    "autograd-har": partial(autograd.against_autograd, "har"),
    "autograd-reuters": partial(autograd.against_autograd, "reuters-1000"),
    "admm": papers.linearized_admm,
    "ssd-har": partial(papers.prox_ssd, "har"),
    "ssd-reuters": partial(papers.prox_ssd, "reuters-1000"),
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(TARGETS)))
@data_option
@click.option("--fashion", type=click.Path(path_type=Path), help="That of Fashion-MNIST, if apart.")
@click.option("--repeats", type=click.IntRange(1), default=3, help="Take the median of these.")
def main(names: tuple[str, ...], data: Path, fashion: Path | None, repeats: int) -> None:
    """Measure the named speed targets, or all. Keep the machine quiet meanwhile."""
    folders = dict.fromkeys(TARGETS, data) | {"fashion": fashion or data}
    print_table(
        {"Workload": name, "Measured": measured, "Target": target, "": "met" if met else "missed"}
        for key in names or TARGETS
        for name, measured, target, met in in_own_process(_measure, key, folders[key], repeats)
    )


def _measure(name: str, folder: Path, repeats: int) -> list[Figure]:
    return list(TARGETS[name](folder, repeats))


def _declare(workload: str, folder: Path, regularizer: str = "CVND") -> Problem:
    return WORKLOADS[workload].declare(WORKLOADS[workload].load(folder, 0), regularizer)


def _solve(problem: Problem, tol: float, repeats: int) -> tuple[float, Result]:
    return timed(lambda: certified(solve(problem, tol=tol)), repeats)


def _over_draws(
    name: str, split: datasets.Split, regularizer: str, unit: Callable[[], float], n_draws: int
) -> tuple[list[float], str]:
    """Return the time of a solve on each draw of pairs, in units, and a line on all of them."""
    workload, units, details = WORKLOADS[name], [], []
    # Loading the compiled kernels must not count against the first draw.
    solve(workload.declare(split, regularizer), max_iter=1)
    for seed in range(n_draws):
        job = partial(_count_iterations, workload.declare(split, regularizer, seed), workload.tol)
        seconds, unit_seconds, n_iter = timed_beside(job, unit, 1)
        units.append(seconds / unit_seconds)
        details.append(f"{units[-1]:.0f} in {seconds:.1f} s and {n_iter} iterations")
    return units, ", ".join(details)


def _count_iterations(problem: Problem, tol: float) -> int:
    return certified(solve(problem, tol=tol)).n_iter


def _mlpack(n_iter: int) -> Peer:
    options = f"k=3, optimizer='lbfgs', max_iterations={n_iter}"
    fit = f"mlpack.lmnn(input_=X.copy(), labels=y.astype(int), {options})['transformed_data']"
    return Peer("mlpack", ("mlpack>=4.6,<5",), "import mlpack", f"np.linalg.lstsq(X, {fit})[0].T")


def _time_and_memory(problem: Problem, repeats: int) -> tuple[float, float]:
    seconds, _ = _solve(problem, 1e-4, repeats)
    tracemalloc.start()
    solve(problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def _mdml(X: datasets.Rows, labels: datasets.Rows, n_pairs: int) -> Problem:
    pairs = sample_pairs(labels, n_pairs, n_pairs, random_state=0)
    return objectives.mdml(X, *pairs, regularizer=regularizers.CVND(1e-3))


def _gaussian(n_rows: int) -> Problem:
    rng, labels = np.random.default_rng(0), np.arange(n_rows) % 20
    centres = 0.5 * rng.normal(size=(20, 100))
    return _mdml((centres[labels] + rng.normal(size=(n_rows, 100))) / 10, labels, 5 * n_rows)


def _wide(n_features: int) -> Problem:
    """Return 500 unit rows in which a hundredth of the entries is set, and one for the class."""
    labels = np.arange(500) % 10
    noise = normalize(scipy.sparse.random_array((500, n_features), density=0.01, rng=0).tocsr())
    marks = scipy.sparse.csr_array((np.full(500, 0.3), (np.arange(500), labels)), noise.shape)
    return _mdml(noise + marks, labels, 5000)
