"""The estimator that chooses its own objective, scaling and weight."""

import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from convexdml._base.backend import Backend, Data, Floats, Indices, fetch, is_on_host, to_host
from convexdml._base.deadline import current_deadline
from convexdml._base.stored import sample_size
from convexdml._base.validation import check_choice, check_number, check_random_state
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._supervision.labels import encode_labels
from convexdml._supervision.relation import Relation
from convexdml.estimators._base import MetricEstimator, fitting, parameters
from convexdml.estimators._docs import shared_docs
from convexdml.estimators._inputs import check_n_components, encoder_of, read_training_rows
from convexdml.estimators._kernel import KernelMapping
from convexdml.estimators._learner_cv.candidates import (
    Candidate,
    Declarer,
    with_weight,
)
from convexdml.estimators._learner_cv.findings import (
    candidate_table,
    held_out_calibration,
    held_out_findings,
    held_out_importances,
)
from convexdml.estimators._learner_cv.fold import Fold
from convexdml.estimators._learner_cv.held_out import HeldOut, Labels
from convexdml.estimators._learner_cv.plans import OBJECTIVES, Plan
from convexdml.estimators._mapping import scale_features
from convexdml.estimators._memory_estimate import check_memory
from convexdml.estimators._scaling import column_scales, keep_euclidean
from convexdml.estimators._targets import is_balanced, labeled_rows, measures, numbered_rows
from convexdml.regularizers import CVND
from convexdml.selection._row_folds import (
    dealt_folds,
    given_splits,
    thin,
    usable_folds,
    without_copies,
)
from convexdml.selection._search import Search
from convexdml.solvers._solve import solve_silently

_MOST_SOFTMAX_ROWS = 12_000
_CUT_SHORT = "The time ran out before all candidates were tried. Raise max_time."
_NO_FOLD = (
    "No fold has both rows to learn from and held-out rows to score, so the Euclidean metric is "
    "kept. Check cv and groups, or fit LMNN or MDML, which need no folds."
)


@shared_docs
@parameters
class MetricLearnerCV(MetricEstimator):
    """Learn a metric, choosing the objective, the scaling and the weight on held-out folds.

    Each candidate is a convex problem: a `SoftmaxTerm` near a prior that the gradients of a smooth
    fit give, a hinge on triplets, or a softmax on a kernel. The best is solved again on all rows,
    with a certificate. If none beats the Euclidean metric, that one is kept. Copies of a row with
    the same label count once, and on large data the folds are thinned to at most 3,000 training
    rows. A last softmax fit takes at most 12,000 rows, and any last fit takes a sample of a large
    memory map.

    Parameters
    ----------
    scoring : {"auto", "knn", "map", "r2"}, default="auto"
        What to be good at: the neighbours' vote, retrieval by mean average precision, or predicting
        a number as the mean of 10 neighbours. "auto" is "r2" if y is a measurement, such as a
        price, and "knn" if it is classes. Where y may be either, it is an error.
    kernel : {"linear", "rbf", "auto"}, default="linear"
        "rbf" learns on the coordinates of a kernel, and "auto" does so if that wins. Such a model
        holds up to 1,000 training rows as landmarks, and has no `components_`.
    cv : int, splitter or iterable of (train, test) indices, default=3
        A number gives shuffled folds that are stratified by class, or that keep the `groups` of
        `fit` whole. Held-out rows search the training rows, or each other if none of their
        classes is among those.
    n_components : int, optional
        Keep this many output columns. Candidates are scored after that truncation, and the
        Euclidean one becomes PCA.
    tol : float, default=1e-4
        The relative duality gap that the last fit reaches. The folds are solved roughly.
    max_time : float, optional
        Seconds for the whole fit. No candidate is started after half of them.
    device : str, default="cpu"
        Where to solve. The fitted model holds NumPy arrays in any case.
    n_jobs : int, optional
        How many folds to solve at once, on threads. -1 uses all cores.
    random_state : int or numpy.random.Generator, optional
        Seeds the folds and the triplets.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    scoring_ : str
        The scoring that was used.
    best_params_ : dict
        The chosen "objective" ("gradient", "nearest", "ranking", "softmax" or "euclidean"),
        "scale" ("global", "features" or None) and "weight". Unless `kernel` is
        "linear" there is also "gamma", for rows of total variance one, which is None for a linear
        metric. A weight that would make M zero on all rows is lowered. Where the
        objective is "euclidean", nothing was solved, and `problem_` and `result_` are None.
    best_score_, euclidean_score_ : float
        The mean held-out scores of that candidate, and of the Euclidean metric on X as given.
        For "knn" they are 3-NN accuracies. With too few rows for any fold they are NaN, and the
        Euclidean metric is kept.
    gain_ : float
        Their difference. It is a little optimistic, since the same folds made the choice. For
        "knn" it can be negative, since the choice goes by a proper score and not by accuracy.
    verdict_ : str
        Whether learning helped, in a sentence. It did if the held-out score is two standard
        errors above both the best plain metric's, raw or standardised, and a constant guess's.
        Each row is scored under the candidate that the other rows chose.
    held_out_ : dict
        The figures behind that: "helped", "n_queries", "scores" (with a ROC area, a Brier skill
        and a balanced accuracy where classes are uneven), and the "errors" by class or by range of
        the number. With `n_components`, "all_columns" is the best plain metric's score with no cut.
    feature_importances_ : ndarray of shape (d,)
        How far the held-out rows' score falls when a column of X is shuffled among them, and 0
        if it rises. That score is the R2, or the share of neighbours in the right class, with
        classes counting alike. Columns that can stand in for each other all get little. Of more
        than 1,000 columns, only those that the map follows most are tried.
    calibration_ : dict or None
        For a number, the tails of the held-out errors, from which `predict` gives a 90% range.
        It is None for classes, and with fewer than 19 held-out rows.
    cv_results_ : dict
        One entry for each tried candidate under "params", "param_objective", "param_scale",
        "param_weight", "split0_test_score" and so on, "mean_test_score", "std_test_score" and
        "rank_test_score". `pandas.DataFrame` takes it. The Euclidean metric comes first. A
        candidate that was dropped early has NaN for its later splits. Its mean assumes that it
        would have stayed as far behind on those.
    best_index_ : int
        The chosen candidate's position in `cv_results_`. It need not rank first, since a simpler
        one is preferred within the noise.
    n_splits_ : int
        The number of folds that could be used.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> model = MetricLearnerCV(random_state=0).fit(*load_wine(return_X_y=True))
    >>> model.best_params_["scale"], model.gain_ > 0.2
    ('features', True)
    """

    scoring: str = "auto"
    kernel: str = "linear"
    cv: Any = 3
    n_components: int | None = None
    class_weight: str | None = None
    unlabeled: Any = None
    tol: float = 1e-4
    max_time: float | None = None
    device: str = "cpu"
    n_jobs: int | None = None
    random_state: Any = None
    verbose: bool = False

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Choose a candidate on held-out folds, and fit it on all rows.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n, d)
            The rows. A DataFrame may have text, dates and gaps, which `tables.TableEncoder` reads.
            `encoder_` then tells which columns were set aside, as ids or free text.
        y : array-like of shape (n,), or 0/1 matrix of shape (n, n_labels)
            The class of each row, or for "r2" its number. With several labels a row, rows that
            share one are similar. Rows with no label are left out, and `n_unlabeled_` counts them.
        groups : array-like of shape (n,), optional
            Rows of one group, such as a patient or a speaker, are held out together. To choose
            a metric for classes that training has not seen, pass y. If `cv` is a number, the
            default is the DataFrame's ids that repeat.

        Returns
        -------
        self
        """
        self._check_options()
        rng = check_random_state(self.random_state)
        backend = Backend.choose(self.device, X)
        # Rows that come on a device are solved there. Otherwise a worker process gets the name.
        device = self.device if is_on_host(X) else backend
        balanced = is_balanced(self.class_weight)
        with fitting(self):
            declarer = Declarer(balanced, device, int(rng.integers(2**31)), current_deadline())
            table = read_training_rows(self, X)
            labeled, labels, classes = self._read_labels(table.rows, y)
            check_n_components(self.n_components, table.rows.shape[1])
            relation = labels.relation
            self.n_unlabeled_ = table.rows.shape[0] - len(labeled)
            if groups is not None:
                groups = _group_codes(groups, table.rows.shape[0])
            elif table.encoder and table.encoder.set_aside_ and isinstance(self.cv, Integral):
                groups = table.encoder.groups(X)
            splits = given_splits(self.cv, table.rows, fetch(y), groups, labeled)
            table = table[labeled]
            X = table.rows
            self.__dict__.pop("_source_rows", None)
            distinct = without_copies(X, relation)
            if self.kernel != "rbf":
                # The folds are small, so the last fit is what may not fit.
                n_rows = min(len(distinct), sample_size(X))
                check_memory(X, 0, CVND(1.0), "auto", backend, n_rows=n_rows)
            if splits is None:
                groups = None if groups is None else groups[labeled]
                folds = dealt_folds(X, relation, distinct, groups, self.cv, balanced, rng)
            else:
                folds = list(usable_folds(X, relation, splits, balanced, rng))
            if not folds and (splits is not None or groups is not None):
                warnings.warn(_NO_FOLD, UserWarning, stacklevel=2)
            parts = [HeldOut.of(table, labels, fold) for fold in folds]
            plan = Plan.of(table, labels, self.scoring_, self.kernel)
            best = self._choose(plan, parts, classes, declarer)
            most = min(
                sample_size(X),
                _MOST_SOFTMAX_ROWS if best.objective in ("softmax", "gradient") else len(relation),
            )
            used = thin(distinct, relation, most, balanced, rng)
            self._refit(X[used], labels[used], best, replace(declarer, is_last=True))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # Only a DataFrame may have gaps.
        tags.input_tags.allow_nan = encoder_of(self) is not None
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {k: value for k, value in super().__getstate__().items() if k != "_source_rows"}

    def _check_options(self) -> None:
        check_choice(self.scoring, "scoring", ("auto", *OBJECTIVES))
        check_choice(self.kernel, "kernel", ("linear", "rbf", "auto"))
        check_number(self.tol, "tol", minimum=0)
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or not self.n_jobs):
            raise ValueError(f"n_jobs must be None or a nonzero integer, not {self.n_jobs!r}.")
        if self.scoring == "r2" and self.class_weight is not None:
            raise ValueError("class_weight is for classes, and scoring='r2' predicts a number.")

    def _read_labels(self, X: Data, y: Any) -> tuple[Indices, Labels, Any]:
        """Return the labelled rows, their labels, and the class that each code stands for."""
        self.scoring_ = self.scoring
        if self.scoring == "auto":
            is_number = self.class_weight is None and measures(y, self.unlabeled)
            self.scoring_ = "r2" if is_number else "knn"
        if self.scoring_ != "r2":
            labeled, classes = labeled_rows(X, y, self.unlabeled, are_classes=True)
            relation = Relation.from_labels(classes)
            firsts = np.unique(relation.groups, return_index=True)[1]
            return (
                labeled,
                Labels(relation),
                classes[firsts] if relation.label_sets is None else None,
            )
        labeled, numbers = numbered_rows(X, y, self.unlabeled)
        # Ranges of equal size stand in for classes, so that every fold has all sizes of number.
        ranks = np.searchsorted(np.sort(numbers), numbers)
        ranges = np.round(ranks / ranks.max() * np.clip(len(ranks) // 20, 1, 9))
        return labeled, Labels(Relation(np.unique(ranges, return_inverse=True)[1]), numbers), None

    def _choose(
        self, plan: Plan, parts: list[HeldOut], classes: Any, declarer: Declarer
    ) -> Candidate:
        """Search the folds, record what was found, and return the winner."""
        # The folds' searches for neighbours are short, and the search itself heeds the time.
        declarer.deadline.end_set_up()
        has_kernel = self.kernel != "linear"
        folds = [Fold(p, self.scoring_, declarer, self.n_components, has_kernel) for p in parts]
        with Search[Candidate](folds, self.n_jobs, self.verbose) as search:
            best = plan.choose(search)
        if search.was_cut_short:
            warnings.warn(_CUT_SHORT, ConvergenceWarning, stacklevel=3)
        self.cv_results_ = candidate_table(search, with_gamma=has_kernel)
        self.n_splits_ = len(parts)
        tried = [Candidate(**params) for params in self.cv_results_["params"]]
        self.best_index_ = tried.index(best)
        self.best_params_ = dict(self.cv_results_["params"][self.best_index_])
        means = self.cv_results_["mean_test_score"]
        self.best_score_, self.euclidean_score_ = float(means[self.best_index_]), float(means[0])
        self.gain_ = self.best_score_ - self.euclidean_score_
        self.held_out_ = held_out_findings(search, plan, best, classes)
        self.verdict_ = self.held_out_["verdict"]
        self.calibration_ = held_out_calibration(search, best)
        self.feature_importances_ = held_out_importances(search, best, self.n_features_in_)
        return best

    def _refit(self, X: Data, labels: Labels, best: Candidate, declarer: Declarer) -> None:
        scales = column_scales(X, best.scale, encoder_of(self))
        if best.weight is None:
            keep_euclidean(self, X, scales)
            return
        rows = scale_features(X, scales)
        kernel = declarer.kernel(rows, labels, best) if best.gamma else None
        problem, factor = declarer.declare(
            kernel.coordinates(rows) if kernel else rows, labels, best
        )
        if kernel is None:
            self._solve(problem, best, scales * factor, None, declarer)
            return
        is_softmax = best.objective == "softmax"
        start = declarer.kernel_start(with_weight(problem, best), labels) if is_softmax else None
        self._solve(problem, best, np.ones(problem.X.shape[1]), start, declarer)
        self._mapping = KernelMapping(scales, self._mapping.metric, self._mapping.width, kernel)
        self.scale_, self._source_rows = scales, rows

    def _solve(
        self,
        declared: Problem,
        best: Candidate,
        scales: Floats,
        start: Metric | None,
        declarer: Declarer,
    ) -> None:
        for weight in (best.weight or 0.0) / 4.0 ** np.arange(4):
            self.best_params_["weight"] = float(weight)
            problem = with_weight(declared, best._replace(weight=float(weight)))
            result, _ = solve_silently(
                problem,
                tol=self.tol,
                max_time=declarer.deadline.time_left,
                device=declarer.device,
                warm_start=start,
                progress=bool(self.verbose),
            )
            if result.metric.rank or result.status != "optimal":
                break
        if result.status != "optimal":
            message = f"{type(self).__name__} did not converge. {result.message}"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        self._store(problem.X, scales, problem, result)


def _group_codes(groups: Any, n_rows: int) -> Indices:
    try:
        codes = encode_labels(to_host(groups))[1]
    except ValueError as error:
        raise ValueError(f"groups must name one group for each row. {error}") from error
    if len(codes) != n_rows:
        raise ValueError(f"groups has {len(codes)} entries, but X has {n_rows} rows.")
    return codes
