"""The study of Liu et al. (2015): 1-NN accuracy from a few training rows of each class."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from typing import Any

from sklearn.preprocessing import FunctionTransformer

from convexdml import ITML, LRSML, MLR
from convexdml._kernels.gallery import Metric
from convexdml.evaluation import knn_accuracy
from verification import methods
from verification.studies import convergence
from verification.studies.cells import Cell, Record
from verification.studies.folds import Fold, Part, few_shot_fold
from verification.studies.sources import Source
from verification.studies.tuning import Contender, tune

MEASURES: tuple[Metric, ...] = ("euclidean", "inner", "cosine")


@dataclass(frozen=True)
class Design:
    """The size of the study.

    Attributes
    ----------
    per_class : dict
        For each data set, the numbers of training rows of a class.
    n_held_out : int
        The most validation rows, and the most test rows.
    ranks : tuple of int
        The ranks of LSA to choose from, as far as they are below the number of training rows.
    n_pairs : int
        ITML's pairs of each kind. MLR takes ten times as many triplets, and AROMA twice as many.
    tol, max_iter
        The limits of the package's solvers.
    curve_per_class, curve_length : int
        The training rows of a class, and the iterations, for the convergence curves.
    """

    per_class: Mapping[str, tuple[int, ...]]
    n_held_out: int
    ranks: tuple[int, ...]
    n_pairs: int
    tol: float
    max_iter: int
    curve_per_class: int
    curve_length: int

    @property
    def datasets(self) -> tuple[str, ...]:
        return tuple(self.per_class)

    def plan(self, sources: Mapping[str, Source], seeds: Sequence[int]) -> Iterator[Cell]:
        """Yield a cell for each data set, split, training size and method or ADMM setting."""
        draw = lru_cache(1)(few_shot_fold)
        for (name, source), seed in product(sources.items(), seeds):
            common = {"data": source.digest, "held out": self.n_held_out}
            for per_class in self.per_class[name]:
                key = {"data": name, "seed": seed, "per class": per_class}
                prepare = partial(draw, source, per_class, self.n_held_out, seed)
                for method, contender in self._contenders().items():
                    task = partial(measure, contender, seed)
                    yield Cell(
                        key | {"method": method}, common | contender.settings(), prepare, task
                    )
                if per_class == self.curve_per_class:
                    for step in convergence.STEPS:
                        task = partial(convergence.measure, step, self.curve_length)
                        settings = common | {"iterations": self.curve_length}
                        yield Cell(key | {"step": step}, settings, prepare, task)

    def _contenders(self) -> dict[str, Contender]:
        limits: dict[str, Any] = {"tol": self.tol, "max_iter": self.max_iter}
        itml, ranks = ITML(n_pairs=self.n_pairs, **limits), {"lsa__n_components": self.ranks}
        return {
            "Original": Contender(FunctionTransformer()),
            "Linear SVM": Contender(methods.linear_svm(), {"C": (0.01, 0.1, 1.0, 10.0)}),
            "LSA": Contender(methods.lsa(), ranks),
            "FLDA": Contender(methods.flda(), ranks),
            "LSA-ITML": Contender(methods.lsa_itml(itml), ranks),
            "CM-ITML": Contender(methods.cm_itml(itml)),
            "MLR": Contender(MLR(n_triplets=10 * self.n_pairs, **limits), {"C": (1e2, 1e3, 1e4)}),
            "MLNCM": Contender(methods.MLNCM(), {"n_components": self.ranks}),
            "AROMA": Contender(methods.AROMA(n_steps=2 * self.n_pairs), {"damping": (0.01, 1.0)}),
            "LRSML": Contender(LRSML(**limits), {"alpha": (0.3, 1.0, 3.0, 10.0, 30.0)}),
            "LRSML default": Contender(LRSML(**limits)),
        }


FULL = Design(
    per_class={"reuters": (5, 10, 20, 30), "news": (5, 10, 20, 30), "fashion": (10, 30)},
    n_held_out=2000,
    ranks=(30, 60, 120, 240),
    n_pairs=2000,
    tol=1e-2,
    max_iter=300,
    curve_per_class=10,
    curve_length=1000,
)
QUICK = Design(
    per_class={"digits": (5,)},
    n_held_out=60,
    ranks=(6, 12, 50),
    n_pairs=50,
    tol=1e-1,
    max_iter=30,
    curve_per_class=5,
    curve_length=60,
)


def accuracies(model: Any, train: Part, held_out: Part) -> dict[str, float]:
    """Return a map's 1-NN accuracy under each of `MEASURES`, or a classifier's own accuracy."""
    if not hasattr(model, "transform"):
        return {"own": float((model.predict(held_out.rows) == held_out.labels).mean())}
    queries, gallery = model.transform(held_out.rows), model.transform(train.rows)
    accuracy = partial(knn_accuracy, queries, held_out.labels, gallery, train.labels, n_neighbors=1)
    return {metric: accuracy(metric=metric) for metric in MEASURES}


def measure(contender: Contender, seed: int, fold: Fold) -> Record:
    """Tune a method and choose its measure on the validation rows, and score the test rows."""
    n_rows = len(fold.train.labels)
    grid = {
        name: [value for value in values if not name.endswith("n_components") or value < n_rows]
        for name, values in contender.grid.items()
    }
    model, _, record = tune(
        Contender(contender.estimator, grid),
        fold.train,
        lambda model: max(accuracies(model, fold.train, fold.validation).values()),
        seed,
    )
    validation, test = (accuracies(model, fold.train, part) for part in fold[1:])
    best = max(validation, key=validation.__getitem__)
    if hasattr(model, "transform"):
        record["rank"] = model.transform(fold.train.rows[:1]).shape[1]
    return {
        **record,
        **test,
        "measure": best,
        "validation": validation[best],
        "accuracy": test[best],
        "classes": len(set(fold.train.labels)),
    }
