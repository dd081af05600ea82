"""Low-rank similarity metric learning, with a nearest-neighbour classifier."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import ClassifierMixin

from convexdml import objectives
from convexdml._base.backend import Data, Floats, Indices, to_dense, to_host
from convexdml._base.linalg import eigvalsh
from convexdml._base.validation import check_choice, check_count, check_number
from convexdml._kernels.gallery import Gallery
from convexdml._kernels.nearest import nearest
from convexdml._problem.problem import Problem, place
from convexdml._program.collapse import gradient_at_zero
from convexdml._program.placement import regularizer_of
from convexdml._supervision.labels import encode_labels
from convexdml._supervision.relation import Relation
from convexdml.estimators._base import mapping_of, parameters
from convexdml.estimators._convex import ConvexEstimator
from convexdml.estimators._docs import shared_docs
from convexdml.estimators._inputs import read_rows
from convexdml.estimators._labels import LabelEstimator
from convexdml.estimators._mapping import scale_features
from convexdml.estimators._memory_estimate import check_memory_for_all_pairs
from convexdml.estimators._scaling import feature_scales, root_mean_square, standardizes
from convexdml.estimators._targets import row_weights
from convexdml.regularizers import Trace

_SHARE_OF_MEDIAN = 0.1
_NEGLIGIBLE = 1e-10


@shared_docs
@parameters
class LRSML(ClassifierMixin, LabelEstimator, ConvexEstimator):
    """Low-rank similarity metric learning, for data with many features such as text.

    It solves `objectives.lrsml`, and classifies a row by the most similar training row. For
    that, the model keeps the mapped training rows, which have about one column for each class.

    Parameters
    ----------
    alpha : float, optional
        The weight of the trace, as it stands in the objective. None uses `alpha_ratio`.
    alpha_ratio : float or "auto", default="auto"
        The weight as a fraction of the largest useful one, at which M becomes zero. That one
        is set by the strongest direction alone, such as the mean of uncentred data or the
        largest class. So "auto" takes 0.1 of the weight at which the median class direction
        stops being useful. Either way the data's unit does not matter, so ``scale="auto"``
        leaves features of one unit as they are. Otherwise the rows get a mean squared norm of one.
    dissimilar_max : float, default=0.1
        The similarity that rows of different classes may have at no cost.
    similarity : {"cosine", "inner"}, default="cosine"
        How `predict` and `pair_score` compare mapped rows.
    max_rows : int or None, default=2000
        The objective covers all pairs of rows, so it takes at most this many, drawn from each
        class in proportion. `predict` uses all rows. None lifts the limit.

    Attributes
    ----------
    alpha_ : float
        The weight that was used.
    classes_ : ndarray
        The labels that `predict` returns.
    """

    alpha: float | None = None
    alpha_ratio: float | str = "auto"
    dissimilar_max: float = 0.1
    similarity: str = "cosine"
    max_rows: int | None = 2000

    _learns_distances = False

    def predict(self, X: Any) -> Any:
        """Return the label of the most similar training row, for each of the (n, d) rows."""
        queries = mapping_of(self).transform(read_rows(self, X))
        gallery = Gallery(self._gallery, "cosine" if is_cosine(self) else "inner")
        targets = self._gallery_targets[nearest(gallery, queries, 1).rows[:, 0]]
        return targets if targets.ndim == 2 else self.classes_[targets]

    def pair_score(self, pairs: Any, others: Any = None) -> Floats:
        """Return the learned similarity of each pair: ``a' M b``, or the cosine under M.

        The arguments are those of `pair_distance`.
        """
        similarity = mapping_of(self).similarity
        A, B = self._check_pairs(pairs, others)
        if not is_cosine(self):
            return similarity(A, B)
        norms = np.sqrt(similarity(A, A) * similarity(B, B))
        return similarity(A, B) / np.where(norms > 0, norms, 1.0)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _fit_labels(self, X: Data, y: Any, rng: np.random.Generator) -> None:
        is_cosine(self)
        chosen = self._choose_rows(Relation.from_labels(y), rng)
        check_memory_for_all_pairs(X, Relation.from_labels(y[chosen]), self._backend)
        scale = "features" if standardizes(X, self.scale) else self.scale
        scales = feature_scales(X, "features" if scale == "features" else None)
        if scale in ("global", "features"):
            scales /= root_mean_square(scale_features(X, scales)) or 1.0
        weights = row_weights(y[chosen], self.class_weight)
        problem = objectives.lrsml(
            scale_features(X[chosen], scales),
            y[chosen],
            alpha=1.0 if self.alpha is None else self.alpha,
            dissimilar_max=self.dissimilar_max,
            sample_weight=weights,
        )
        if self.alpha is None:
            alpha = self._relative_alpha(self._descents(problem, y[chosen], weights))
            problem = replace(problem, regularizer=Trace(alpha))
        self._solve(problem, scales, rng)
        self.alpha_ = regularizer_of(problem).weight
        self._gallery = self._mapping.transform(X.astype(np.float64, copy=False))
        if y.ndim == 2:
            self.classes_, self._gallery_targets = np.arange(y.shape[1]), y.astype(np.int64)
        else:
            self.classes_, self._gallery_targets = encode_labels(y)

    def _descents(self, problem: Problem, y: Any, weights: Floats | None) -> Floats:
        """Return the eigenvalues of minus the gradient at M = 0. A larger weight drops each."""
        if y.ndim == 1 and self.dissimilar_max >= 0:
            # At M = 0 only pairs within a class have a loss, so the class sums give the gradient.
            members = (
                np.ones(len(y)) if weights is None else weights,
                (encode_labels(y)[1], np.arange(len(y))),
            )
            sums = scipy.sparse.csr_array(members) @ problem.X
            return np.asarray(eigvalsh(to_dense(sums @ sums.T)))
        program = place(problem, self._backend).reduction().program
        return np.asarray(to_host(eigvalsh(-gradient_at_zero(program))))

    def _relative_alpha(self, descents: Floats) -> float:
        is_auto = isinstance(self.alpha_ratio, str) and self.alpha_ratio == "auto"
        ratio = (
            _SHARE_OF_MEDIAN
            if is_auto
            else check_number(self.alpha_ratio, "alpha_ratio", minimum=0, strict=True)
        )
        useful = descents[descents > _NEGLIGIBLE * np.abs(descents).max()]
        if len(useful) == 0:
            return ratio
        # With two eigenvalues the median is the lower one, since the higher belongs to the mean.
        return ratio * float(useful[(len(useful) - 1) // 2 if is_auto else -1])

    def _advice(self, factor: float) -> str:
        if self.alpha is None:
            return f"alpha_ratio={self.alpha_ratio} is too large. The largest useful one is 1."
        return (
            f"alpha={self.alpha:g} is too large. "
            f"The largest useful alpha is {factor * self.alpha:.4g}."
        )

    def _choose_rows(self, relation: Relation, rng: np.random.Generator) -> Indices:
        n_rows = len(relation)
        if self.max_rows is None or n_rows <= check_count(self.max_rows, "max_rows", minimum=4):
            return np.arange(n_rows)
        shuffled = rng.permutation(n_rows)
        by_group = shuffled[np.argsort(relation.groups[shuffled], kind="stable")]
        sizes = np.bincount(relation.groups)
        places = np.arange(n_rows) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        # Rows come in twos, so that even a small class gives a similar pair.
        shares = (places // 2) / (1 if self.class_weight else np.repeat(sizes, sizes))
        return np.sort(by_group[np.argsort(shares, kind="stable")[: self.max_rows]])


def is_cosine(model: LRSML) -> bool:
    """Return whether the model compares mapped rows by their cosine, and not their product."""
    check_choice(model.similarity, "similarity", ("cosine", "inner"))
    return model.similarity == "cosine"
