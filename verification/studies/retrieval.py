"""The study of Xie et al. (2018): each test row queries the other test rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from convexdml import evaluation
from verification.studies.cells import Cell, Record
from verification.studies.folds import Fold, Part, principal_fold
from verification.studies.retrieval_methods import Effort, contenders
from verification.studies.sources import Source
from verification.studies.tuning import Contender, tune

RANK_THRESHOLD = 1e-3
SWEPT_METHODS = ("PDML", "MDML", "PDML-VND", "MDML-CVND")


@dataclass(frozen=True)
class Design:
    """The size of the study.

    Attributes
    ----------
    datasets : tuple of str
        The first one also gets the `sweep`.
    sizes : tuple of int
        The numbers of training, validation and test rows.
    dimension : int
        The number of principal components that all methods run at.
    sweep : tuple of int
        Other numbers of components, for `SWEPT_METHODS`.
    frequent_above : int
        A class with more rows than this in the whole data set is frequent.
    effort : Effort
    """

    datasets: tuple[str, ...]
    sizes: tuple[int, int, int]
    dimension: int
    sweep: tuple[int, ...]
    frequent_above: int
    effort: Effort

    def plan(self, sources: Mapping[str, Source], seeds: Sequence[int]) -> Iterator[Cell]:
        """Yield a cell for each data set, split, dimension and method."""
        methods = contenders(self.effort)
        project = lru_cache(1)(principal_fold)

        def prepare(source: Source, widest: int, dimension: int, seed: int) -> Fold:
            return project(source, self.sizes, widest, seed).leading(dimension)

        for name, source in sources.items():
            dimensions = (self.dimension, *(self.sweep if name == self.datasets[0] else ()))
            groups = evaluation.split_by_frequency(source.labels, threshold=self.frequent_above)
            common = {"data": source.digest, "sizes": self.sizes, "frequent": self.frequent_above}
            for seed in seeds:
                for dimension in dimensions:
                    for method in methods if dimension == self.dimension else SWEPT_METHODS:
                        yield Cell(
                            {"data": name, "seed": seed, "dimension": dimension, "method": method},
                            common | methods[method].settings(),
                            partial(prepare, source, max(dimensions), dimension, seed),
                            partial(measure, methods[method], groups, seed),
                        )


FULL = Design(
    datasets=("reuters", "news", "har"),
    sizes=(4152, 1000, 1779),
    dimension=100,
    sweep=(300, 1000),
    frequent_above=1000,
    effort=Effort(),
)
QUICK = Design(
    datasets=("digits",),
    sizes=(120, 80, 80),
    dimension=6,
    sweep=(8,),
    frequent_above=100,
    effort=Effort(weights=(1e-4, 1e-2), ranks=(4,), n_pairs=500, n_steps=40, max_iter=20, n_bits=4),
)


def measure(
    contender: Contender, groups: evaluation.FrequencySplit, seed: int, fold: Fold
) -> Record:
    """Tune a method on the validation rows, and score it on the test rows.

    Tuning takes the mean of the ROC areas of frequent and of infrequent classes, where both kinds
    exist: pairs from frequent classes would all but decide the area of all classes.
    """
    kinds = groups._asdict() if all(map(len, groups)) else {}

    def roc(model: Any, part: Part, kinds: Mapping[str, Any]) -> float:
        area = partial(evaluation.pair_auc, model.transform(part.rows), part.labels)
        return float(np.mean([area(classes=classes).roc for classes in kinds.values() or [None]]))

    score = partial(roc, part=fold.validation, kinds=kinds)
    model, validation_roc, record = tune(contender, fold.train, score, seed)
    mapped, labels = model.transform(fold.test.rows), fold.test.labels
    for kind, classes in ({"all": None} | kinds).items():
        areas = evaluation.pair_auc(mapped, labels, classes=classes)
        record |= {f"ROC {kind}": areas.roc, f"PR {kind}": areas.precision_recall}
    if kinds:
        record["balance"] = evaluation.balance_score(
            frequent_auc=record["ROC frequent"], infrequent_auc=record["ROC infrequent"]
        )
    rank = numerical_rank(model.components_) if hasattr(model, "components_") else mapped.shape[1]
    # The training rows are in random order, so the first ones are a fair sample.
    seen = Part(*(values[: len(labels)] for values in fold.train))
    return record | {
        "validation": validation_roc,
        "rank": rank,
        "compactness": evaluation.compactness(record["ROC all"], max(rank, 1)),
        "train - test": roc(model, seen, {}) - record["ROC all"],
    }


def numerical_rank(components: Any) -> int:
    """Count the eigenvalues of ``M = L'L`` above `RANK_THRESHOLD` times the largest."""
    values = np.linalg.eigvalsh(components @ components.T)
    return int(np.count_nonzero(values > RANK_THRESHOLD * values[-1]))
