"""How soon each estimator refuses a job or heeds `max_time`."""

import gc
import warnings
from collections.abc import Callable
from typing import Any

import click
import numpy as np
import scipy.sparse
from sklearn.datasets import make_classification

from convexdml import estimators
from convexdml.sampling import sample_pairs
from solvers.measure import timed
from solvers.terminal import print_table

N_ROWS = 40_000
CASES: list[tuple[str, dict[str, Any]]] = [
    *((name, {}) for name in ("MDML", "ITML", "LDML", "MMC", "OnlineReg", "MLR", "LMNN", "NCA")),
    ("LMNN", {"n_impostors": None}),
    ("LRSML", {}),
    ("LRSML", {"max_rows": None}),
    *((name, {}) for name in ("PairClassifier", "TripletClassifier")),
    ("TripletClassifier", {"weight": "cv"}),
    *((name, {}) for name in ("GMML", "KISSME", "MetricLearnerCV", "RetrievalAdapter")),
    ("MetricLearnerCV", {"kernel": "auto"}),
]


def fit_of(name: str, options: dict[str, Any], X: Any, y: Any) -> Callable[[], Any]:
    """Return the fit to time. Classifiers get tuples that name most rows."""
    kind = getattr(estimators, name)
    similar, dissimilar = sample_pairs(y, N_ROWS, N_ROWS, random_state=0)
    if name == "PairClassifier":
        model = kind(estimator=estimators.MDML(**options), preprocessor=X)
        return lambda: model.fit(np.vstack([similar, dissimilar]), np.repeat([1, -1], N_ROWS))
    if name == "TripletClassifier":
        triplets = np.column_stack([similar, dissimilar[:, 1]])
        return lambda: kind(preprocessor=X, **options).fit(triplets)
    if name == "RetrievalAdapter":
        return lambda: kind(random_state=0, **options).fit(X, X, similar)
    return lambda: kind(random_state=0, **options).fit(X, y)


def outcome(name: str, options: dict[str, Any], X: Any, y: Any) -> str:
    """Return the seconds that the fit takes, and how it ends."""
    # The last fit's arrays would count against the cap.
    gc.collect()
    fit = fit_of(name, options, X, y)

    def run() -> str:
        try:
            model = fit()
        except MemoryError as error:
            return "refused" if "needs about" in str(error) else "ran out of memory"
        except (TypeError, ValueError):
            if not scipy.sparse.issparse(X):
                raise
            return "takes no sparse rows"
        if model.result_ is None:
            return "kept the plain metric"
        is_undeclared = model.problem_ is None and model.result_.status == "max_time"
        return "max_time in the set-up" if is_undeclared else str(model.result_.status)

    return "{:.2f} s, {}".format(*timed(run))


@click.command()
@click.option("--gigabytes", default=3.0, show_default=True, help="The cap on the address space.")
@click.option("--max-time", default=1.0, show_default=True)
def main(gigabytes: float, max_time: float) -> None:
    """Fit 40,000 rows: wide ones that do not fit under the cap, and narrow ones in max_time."""
    # Windows has no such module, and --help imports this one.
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (int(gigabytes * 1e9),) * 2)
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    narrow, y = make_classification(N_ROWS, 16, n_informative=8, n_classes=10, random_state=0)
    too_large = {
        "sparse, 200,000": scipy.sparse.random_array(
            (N_ROWS, 200_000), density=2.5e-4, format="csr", random_state=rng
        ),
        "dense, 4,000": rng.random((N_ROWS, 4000), dtype=np.float32),
    }
    limited = {
        f"max_time, {16 + extra}": np.hstack([narrow, rng.normal(size=(N_ROWS, extra))])
        for extra in (0, 240)
    }
    table = []
    for name, options in CASES:
        table.append({"Features": f"{name} {options or ''}"})
        # By default LRSML takes a sample of the rows, which fits.
        if (name, options) != ("LRSML", {}):
            table[-1] |= {kind: outcome(name, options, X, y) for kind, X in too_large.items()}
    # The wide rows would leave the other fits no room under the cap.
    too_large.clear()
    for row, (name, options) in zip(table, CASES, strict=True):
        if name not in ("GMML", "KISSME"):
            in_time = options | {"max_time": max_time}
            row |= {kind: outcome(name, in_time, X, y) for kind, X in limited.items()}
    print_table(table)
