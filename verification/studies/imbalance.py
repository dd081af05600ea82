"""Theorem 1 of Xie et al. (2018) as an experiment, on Gaussian classes of unequal size."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from scipy.spatial.distance import pdist

from convexdml._base.backend import Floats
from convexdml.evaluation import imbalance_factor
from convexdml.verification import bounds
from convexdml.verification._imbalance import _noise_limit
from verification.methods import PDML
from verification.methods.penalties import PENALTIES
from verification.methods.subspaces import class_means, span_basis
from verification.studies.cells import Cell, Record
from verification.studies.folds import Part
from verification.studies.sources import Source
from verification.studies.tuning import fit_quietly

CLASS_SIZES = (1000, 300, 100, 30)
_N_FEATURES = 20
# Lemma 7 asks for more than the number of classes times the largest squared distance of means.
_MARGIN = 1.1 * len(CLASS_SIZES)


@dataclass(frozen=True)
class Design:
    """The noise levels, the penalty's weights and the steps of a fit."""

    noises: tuple[float, ...]
    weights: tuple[float, ...]
    n_steps: int
    datasets: tuple[str, ...] = ()

    def plan(self, sources: Mapping[str, Source], seeds: Sequence[int]) -> Iterator[Cell]:
        """Yield a cell for each noise level, penalty, weight and draw of the classes."""
        for noise, penalty, weight, seed in product(
            self.noises, ("VND", "LDD"), self.weights, seeds
        ):
            model = PDML(
                penalty=penalty,
                weight=weight,
                n_components=len(CLASS_SIZES) - 1,
                margin=_MARGIN,
                rescale=False,
                n_steps=self.n_steps,
                batch_size=200,
                step_size=0.1,
            )
            yield Cell(
                {"noise": noise, "penalty": penalty, "weight": weight, "seed": seed},
                {"class sizes": CLASS_SIZES} | model.get_params(),
                partial(gaussian_classes, noise, seed),
                partial(measure, model, seed),
            )


FULL = Design(noises=(1e-4, 0.5), weights=(0.01, 0.1, 1.0, 10.0, 100.0), n_steps=4000)
QUICK = Design(noises=(1e-3,), weights=(0.1, 10.0), n_steps=400)


def gaussian_classes(noise: float, seed: int) -> Part:
    """Draw classes whose means are at most 1 apart, and whose rows are `noise` from their mean."""
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(len(CLASS_SIZES), _N_FEATURES))
    labels = np.repeat(np.arange(len(CLASS_SIZES)), CLASS_SIZES)
    scatter = rng.normal(scale=noise / np.sqrt(_N_FEATURES), size=(len(labels), _N_FEATURES))
    return Part(means[labels] / pdist(means).max() + scatter, labels)


def span_residual(A: Floats, means: Floats) -> float:
    """Return the largest share of a squared difference of means outside the rows of A."""
    inside = pdist(means @ span_basis(A).T, "sqeuclidean") / pdist(means, "sqeuclidean")
    return max(float(1 - inside.min()), 0.0)


def measure(model: PDML, seed: int, data: Part) -> Record:
    """Fit PDML, and return the imbalance factor, its bound and the theorem's hypotheses."""
    rows, labels = data
    A, means = fit_quietly(model, data, seed).components_, class_means(rows, labels)
    assert model.penalty is not None
    divergence = max(PENALTIES[model.penalty](A, rows)[0], 0.0)
    condition = bounds.condition_bound("vnd" if model.penalty == "VND" else "ldd", divergence)
    sizes, values = np.bincount(labels), np.linalg.eigvalsh(A @ A.T)[::-1]
    shares, squares = sizes / len(labels), np.sum((rows - means[labels]) ** 2, axis=1)
    diameter = pdist(means, "sqeuclidean").max()
    return {
        "Euclidean": imbalance_factor(rows, labels),
        "imbalance": imbalance_factor(rows @ A.T, labels),
        "bound": bounds.imbalance_bound(condition, means),
        "measured noise": float(np.sqrt(np.max(np.bincount(labels, squares) / sizes))),
        "noise limit": _noise_limit(means - shares @ means, shares, values, diameter),
        "span residual": span_residual(A, means),
    }
