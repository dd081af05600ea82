"""The estimator that chooses its own objective, scaling and weight."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from convexdml._base.backend import Backend, Data, Floats, Indices, fetch, is_on_host, to_host
from convexdml._base.stored import sample_size, select_rows
from convexdml._base.validation import check_choice, check_number, check_random_state
from convexdml._supervision.labels import encode_labels
from convexdml._supervision.relation import Relation
from convexdml.estimators._base import MetricEstimator, fitting, parameters
from convexdml.estimators._docs import shared_docs
from convexdml.estimators._inputs import check_n_components, read_rows
from convexdml.estimators._mapping import scale_features
from convexdml.estimators._room import require_room
from convexdml.estimators._scaling import feature_scales
from convexdml.estimators._search.candidates import Declarer, euclidean_mapping, with_weight
from convexdml.estimators._search.folds import (
    dealt_folds,
    given_splits,
    subset,
    thin,
    usable_folds,
    without_copies,
)
from convexdml.estimators._search.search import EUCLIDEAN, PLANS, Candidate, Search
from convexdml.estimators._targets import is_balanced, labeled_rows
from convexdml.regularizers import CVND
from convexdml.solvers._solve import solve_silently

_NO_FOLD = (
    "No fold has both rows to learn from and held-out rows to score, so the Euclidean metric is "
    "kept. Check cv and groups, or fit LMNN or MDML, which need no folds."
)


@shared_docs
@parameters
class MetricLearnerCV(MetricEstimator):
    """Learn a metric, choosing the objective, the scaling and the weight on held-out folds.

    Each candidate is a convex problem: a hinge on triplets drawn from the labels, a pull on their
    similar pairs, and `CVND`. The best one is solved again on all rows, with a certificate. If
    none beats the Euclidean metric, that one is kept. Copies of a row with the same label count
    once, and on large data the folds are thinned to at most 3,000 training rows. From a large
    memory map, the last fit takes a sample too.

    Parameters
    ----------
    scoring : {"knn", "map"}, default="knn"
        What to be good at: 3-NN accuracy, or retrieval by mean average precision.
    cv : int, splitter or iterable of (train, test) indices, default=3
        A number gives shuffled folds that are stratified by class, or that keep the `groups` of
        `fit` whole. Held-out rows search the training rows, or each other if none of their
        classes is among those.
    n_components : int, optional
        Keep this many output columns. Candidates are scored after that truncation, and the
        Euclidean one becomes PCA.
    tol : float, default=1e-4
        The relative duality gap that the last fit reaches. The folds are solved roughly.
    device : str, default="cpu"
        Where to solve. The fitted model holds NumPy arrays in any case.
    n_jobs : int, optional
        How many paths to follow at once, through joblib. -1 uses all cores.
    random_state : int or numpy.random.Generator, optional
        Seeds the folds and the triplets.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    best_params_ : dict
        The chosen "objective" ("nearest", "neighborhood", "ranking" or "euclidean"), "scale"
        ("global", "features" or None) and "weight". Where the objective is "euclidean", nothing
        was solved, and `problem_` and `result_` are None.
    best_score_, euclidean_score_ : float
        The mean held-out scores of that candidate, and of the Euclidean metric on X as given.
        With too few rows for any fold they are NaN, and the Euclidean metric is kept.
    gain_ : float
        Their difference. It is a little optimistic, since the same folds made the choice.
    cv_results_ : dict
        One entry for each candidate under "params", "param_objective", "param_scale",
        "param_weight", "split0_test_score" and so on, "mean_test_score", "std_test_score" and
        "rank_test_score". `pandas.DataFrame` takes it. The Euclidean metric comes first.
    best_index_ : int
        The chosen candidate's position in `cv_results_`.
    n_splits_ : int
        The number of folds that could be used.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> model = MetricLearnerCV(random_state=0).fit(*load_wine(return_X_y=True))
    >>> model.best_params_["scale"], model.gain_ > 0.2
    ('features', True)
    """

    scoring: str = "knn"
    cv: Any = 3
    n_components: int | None = None
    class_weight: str | None = None
    unlabeled: Any = None
    tol: float = 1e-4
    device: str = "cpu"
    n_jobs: int | None = None
    random_state: Any = None
    verbose: bool = False

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Choose a candidate on held-out folds, and fit it on all rows.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n, d)
            The rows.
        y : array-like of shape (n,), or 0/1 matrix of shape (n, n_labels)
            The class of each row. With several labels a row, rows that share one are similar.
        groups : array-like of shape (n,), optional
            Rows of one group, such as a patient or a speaker, are held out together. To choose
            a metric for classes that training has not seen, pass y.

        Returns
        -------
        self
        """
        self._check_options()
        rng = check_random_state(self.random_state)
        backend = Backend.choose(self.device, X)
        # Rows that come on a device are solved there. Otherwise a worker process gets the name.
        device = self.device if is_on_host(X) else backend
        declarer = Declarer(is_balanced(self.class_weight), device, int(rng.integers(2**31)))
        search = Search(self.scoring, declarer, self.n_components)
        with fitting(self):
            X = read_rows(self, X, reset=True)
            labeled, labels = labeled_rows(X, y, self.unlabeled)
            check_n_components(self.n_components, X.shape[1])
            relation = Relation.from_labels(labels)
            groups = None if groups is None else _group_codes(groups, X.shape[0])
            splits = given_splits(self.cv, X, fetch(y), groups, labeled)
            X = X if len(labeled) == X.shape[0] else select_rows(X, labeled)
            distinct = without_copies(X, relation)
            # The folds are small, so the last fit is what may not fit.
            require_room(
                X, 0, CVND(1.0), "auto", backend, n_rows=min(len(distinct), sample_size(X))
            )
            if splits is None:
                groups = None if groups is None else groups[labeled]
                folds = dealt_folds(X, relation, distinct, groups, self.cv, declarer.balanced, rng)
            else:
                folds = list(usable_folds(X, relation, splits, declarer.balanced, rng))
            scores, best = {EUCLIDEAN: np.zeros(0)}, EUCLIDEAN
            if folds:
                scores = search.run(X, relation, folds, self.n_jobs, bool(self.verbose))
                best = search.choose(scores)
            elif splits is not None or groups is not None:
                warnings.warn(_NO_FOLD, UserWarning, stacklevel=2)
            self._report(scores, best)
            used = thin(distinct, relation, sample_size(X), declarer.balanced, rng)
            self._refit(X[used], subset(relation, used), best, declarer)
        return self

    def _check_options(self) -> None:
        check_choice(self.scoring, "scoring", tuple(PLANS))
        check_number(self.tol, "tol", minimum=0)
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or not self.n_jobs):
            raise ValueError(f"n_jobs must be None or a nonzero integer, not {self.n_jobs!r}.")

    def _report(self, scores: dict[Candidate, Floats], best: Candidate) -> None:
        table = np.array(list(scores.values()))
        self.n_splits_ = table.shape[1]
        filled = table if self.n_splits_ else np.full((len(table), 1), np.nan)
        means = filled.mean(axis=1).round(12)
        self.cv_results_: dict[str, Any] = {
            "params": [candidate._asdict() for candidate in scores],
            **{f"param_{name}": [getattr(c, name) for c in scores] for name in Candidate._fields},
            **{f"split{fold}_test_score": column for fold, column in enumerate(table.T.copy())},
            "mean_test_score": means,
            "std_test_score": filled.std(axis=1),
            "rank_test_score": 1 + (means > means[:, None]).sum(axis=1),
        }
        self.best_index_, self.best_params_ = list(scores).index(best), best._asdict()
        self.best_score_, self.euclidean_score_ = float(means[self.best_index_]), float(means[0])
        self.gain_ = self.best_score_ - self.euclidean_score_

    def _refit(self, X: Data, relation: Relation, best: Candidate, declarer: Declarer) -> None:
        scales = feature_scales(X, best.scale)
        if best.weight is None:
            self._mapping = euclidean_mapping(X, scales, self.n_components)
            self.problem_ = self.result_ = None
            self.scale_, self.n_iter_ = scales, 0
            self.truncation_cost_ = 0.0 if self.n_components in (None, X.shape[1]) else np.nan
            return
        problem, factor = declarer.declare(scale_features(X, scales), relation, best.objective)
        problem = with_weight(problem, best.weight)
        result, _ = solve_silently(
            problem, tol=self.tol, device=declarer.device, progress=bool(self.verbose)
        )
        if result.status != "optimal":
            message = f"{type(self).__name__} did not converge. {result.message}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self._store(problem.X, scales * factor, problem, result)


def _group_codes(groups: Any, n_rows: int) -> Indices:
    try:
        codes = encode_labels(to_host(groups))[1]
    except ValueError as error:
        raise ValueError(f"groups must name one group for each row. {error}") from error
    if len(codes) != n_rows:
        raise ValueError(f"groups has {len(codes)} entries, but X has {n_rows} rows.")
    return codes
