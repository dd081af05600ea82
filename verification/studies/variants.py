"""What narrows the gap between LRSML and the linear SVM? No test row is read here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from itertools import product

from convexdml import LRSML, solve
from convexdml.evaluation import knn_accuracy
from convexdml.regularizers import Frobenius, Trace
from verification.methods import linear_svm
from verification.methods.subspaces import span_basis
from verification.studies.cells import Cell, Record
from verification.studies.folds import Fold, Part, few_shot_fold
from verification.studies.sources import Source
from verification.studies.tuning import fit_quietly

DEFAULT, SVM = "default", "Linear SVM"


@dataclass(frozen=True)
class Variant:
    """A change to the default of `LRSML`.

    Attributes
    ----------
    centred : bool
        Subtract the mean of the training rows.
    alpha_factor : float
        Multiplies the automatic alpha.
    frobenius : float
        Adds the squared Frobenius norm, with this multiple of the automatic alpha.
    dissimilar_max, class_weight
        As for `LRSML`.
    """

    centred: bool = False
    alpha_factor: float = 1.0
    frobenius: float = 0.0
    dissimilar_max: float = LRSML.dissimilar_max
    class_weight: str | None = LRSML.class_weight


VARIANTS = {
    DEFAULT: Variant(),
    "centred": Variant(centred=True),
    **{f"alpha x {factor:g}": Variant(alpha_factor=factor) for factor in (0.3, 3, 6)},
    **{f"dissimilar_max {top:g}": Variant(dissimilar_max=top) for top in (-0.1, 0.3, 0.5)},
    "balanced": Variant(class_weight="balanced"),
    **{f"Frobenius x {factor:g}": Variant(frobenius=factor) for factor in (0.3, 3)},
}


@dataclass(frozen=True)
class Design:
    """The data sets, the training rows of a class, the validation rows and the gap to reach."""

    datasets: tuple[str, ...]
    per_class: tuple[int, ...]
    n_held_out: int
    tol: float

    def plan(self, sources: Mapping[str, Source], seeds: Sequence[int]) -> Iterator[Cell]:
        """Yield a cell for each data set, split, training size and variant, and for the SVM."""
        draw = lru_cache(1)(few_shot_fold)
        for (name, source), seed, per_class in product(sources.items(), seeds, self.per_class):
            key = {"data": name, "seed": seed, "per class": per_class}
            common = {"data": source.digest, "held out": self.n_held_out, "tol": self.tol}
            prepare = partial(draw, source, per_class, self.n_held_out, seed)
            for label, variant in VARIANTS.items():
                task = partial(measure, variant, self.tol)
                yield Cell(key | {"method": label}, common | asdict(variant), prepare, task)
            yield Cell(key | {"method": SVM}, common, prepare, partial(_measure_svm, seed))


FULL = Design(("reuters", "news", "fashion"), per_class=(10, 30), n_held_out=2000, tol=1e-2)
QUICK = Design(("digits",), per_class=(5,), n_held_out=60, tol=1e-1)


def measure(variant: Variant, tol: float, fold: Fold) -> Record:
    """Return a variant's cosine 1-NN accuracy on the validation rows."""
    # The optimum lies in the span of the training rows, where text is cheap to centre.
    basis = span_basis(fold.train.rows)
    train, queries = fold.train.rows @ basis.T, fold.validation.rows @ basis.T
    if variant.centred:
        train, queries = train - train.mean(axis=0), queries - train.mean(axis=0)
    # With no iterations, the estimator only declares its problem.
    model = LRSML(
        dissimilar_max=variant.dissimilar_max, class_weight=variant.class_weight, max_iter=0
    )
    fit_quietly(model, Part(train, fold.train.labels), seed=0)
    trace = Trace(variant.alpha_factor * model.alpha_)
    assert model.problem_ is not None
    problem = replace(
        model.problem_, regularizer=trace + Frobenius(variant.frobenius * model.alpha_)
    )
    result = solve(problem, tol=tol)
    accuracy = knn_accuracy(
        result.metric.transform(queries),
        fold.validation.labels,
        result.metric.transform(train),
        fold.train.labels,
        n_neighbors=1,
        metric="cosine",
    )
    return {"validation": accuracy, "rank": result.metric.rank, "status": result.status}


def _measure_svm(seed: int, fold: Fold) -> Record:
    model = fit_quietly(linear_svm(), fold.train, seed)
    return {"validation": float(model.score(*fold.validation))}
