"""What the search reports: its table of candidates, its verdict and the columns that matter."""

from typing import Any

import numpy as np

from convexdml._base.backend import Floats
from convexdml.estimators._importance import Sample, column_importances
from convexdml.estimators._learner_cv.candidates import Candidate
from convexdml.estimators._learner_cv.plans import EUCLIDEAN, Plan
from convexdml.evaluation._outcomes import SCORE_OF, unit_of
from convexdml.selection._ranges import calibrate
from convexdml.selection._search import Search
from convexdml.selection._verdict import TITLES, Trial, judge

NO_VERDICT = "Nothing was learned, since no rows could be held out to check it."
_SHUFFLED_ROWS = 24_000


def candidate_table(search: Search[Candidate], *, with_gamma: bool) -> dict[str, Any]:
    """Return `cv_results_`."""
    # A kernel with no weight stands for its ridge fit, which is not reported.
    scores = {c: s for c, s in search.scores.items() if c.is_plain or c.weight} or {EUCLIDEAN: []}
    table = np.full((len(scores), len(search.folds)), np.nan)
    rows = dict(zip(scores, table, strict=True))
    for candidate, found in scores.items():
        rows[candidate][: len(found)] = [score.value for score in found]
    # Folds differ in how hard they are, so a dropped candidate is placed relative to its better.
    summaries = [_summary(row, rows[search.lost_to.get(c, c)]) for c, row in rows.items()]
    means, deviations = np.transpose(summaries)
    means = means.round(12)
    names = [name for name in Candidate._fields if name != "gamma" or with_gamma]
    return {
        "params": [{name: getattr(c, name) for name in names} for c in scores],
        **{f"param_{name}": [getattr(c, name) for c in scores] for name in names},
        **{f"split{fold}_test_score": column for fold, column in enumerate(table.T.copy())},
        "mean_test_score": means,
        "std_test_score": deviations,
        "rank_test_score": 1 + (means > means[:, None]).sum(axis=1),
    }


def _summary(row: Floats, better: Floats) -> tuple[float, float]:
    """Return the mean and deviation over the folds, with any missing scores estimated."""
    if len(row) == 0:
        return np.nan, np.nan
    filled = np.where(np.isnan(row), np.minimum(better + np.nanmean(row - better), 1), row)
    return filled.mean(), filled.std()


def held_out_findings(
    search: Search[Candidate], plan: Plan, best: Candidate, classes: Any
) -> dict[str, Any]:
    """Return `held_out_`. `classes` has the label of each class code, unless a row has several."""
    if not search.folds:
        return {"verdict": NO_VERDICT, "helped": False, "n_queries": 0, "scores": {}, "errors": {}}
    parts, first = [fold.part for fold in search.folds], search.folds[0]
    scoring, outcomes = first.scoring, _outcomes(search, plan, best)
    # Folds count alike, as in `best_score_`.
    weights = [part.weights(first.declarer.balanced) for part in parts]
    shares = np.concatenate([each / each.sum() for each in weights])
    wanted = [part.query_targets[part.scored] for part in parts]
    labels: Any = np.concatenate(wanted)
    units = None
    if scoring == "r2":
        units = np.repeat([unit_of(numbers) for numbers in wanted], list(map(len, wanted)))
    else:
        labels = None if classes is None else classes[labels]
    trial = Trial(outcomes, labels, shares, units)
    findings = judge(trial, SCORE_OF[scoring], is_learned=best.weight is not None)
    if first.n_components is not None:
        findings["all_columns"] = _best_uncut_score(search)
        findings["verdict"] += (
            f" The plain metrics are cut to {first.n_components} principal component(s) too. With "
            f"all columns, the best has a {TITLES[SCORE_OF[scoring]]} of "
            f"{findings['all_columns']:z.3f}."
        )
    return findings


def _outcomes(search: Search[Candidate], plan: Plan, best: Candidate) -> dict[str, Any]:
    """Return each score's outcomes for the plain metrics, a guess and the search's choice."""

    def outcomes_of(candidate: Candidate, name: str) -> Floats:
        return np.concatenate([score.outcomes[name] for score in search.scores[candidate]])

    plain = {"euclidean": EUCLIDEAN, "standardized": EUCLIDEAN._replace(scale="features")}
    choices = [] if best.is_plain else search.cross_chosen(plan.choose)
    names = [name for name in TITLES if all(name in s.outcomes for s in search.scores[best])]
    outcomes = {}
    for name in names:
        learned = outcomes_of(best, name)
        for choice, is_judged in choices:
            learned[is_judged] = outcomes_of(choice, name)[is_judged]
        guess = np.concatenate([fold.part.guessed(name) for fold in search.folds])
        rivals = {key: outcomes_of(c, name) for key, c in plain.items() if c in search.scores}
        outcomes[name] = rivals | {"learned": learned, "guess": guess}
    return outcomes


def held_out_calibration(search: Search[Candidate], best: Candidate) -> dict[str, Any] | None:
    """Return `calibration_`, from the errors of each fold's own metric on its held-out rows."""
    if not search.folds or search.folds[0].scoring != "r2":
        return None
    numbers = [score.outcomes["numbers"] for score in search.scores[best]]
    depth = min(each.shape[1] for each in numbers)
    wanted = np.concatenate([fold.part.query_targets for fold in search.folds])
    return calibrate(np.vstack([each[:, :depth] for each in numbers]), wanted)


def _best_uncut_score(search: Search[Candidate]) -> float:
    parts, first = [fold.part for fold in search.folds], search.folds[0]
    options = first.scoring, first.declarer.balanced
    return max(
        float(np.mean([part.score(*part.scaled(c.scale), *options).value for part in parts]))
        for c in search.scores
        if c.objective == "euclidean"
    )


def held_out_importances(search: Search[Candidate], best: Candidate, n_features: int) -> Floats:
    """Return `feature_importances_`, from each fold's own metric and its held-out rows."""
    total, folds = np.zeros(n_features), search.folds[:5]
    for fold in folds:
        part, mapping = fold.part, fold.mapping(best)
        queries = Sample(part.queries, part.query_targets)
        gallery = None if part.has_unseen_classes else Sample(part.train, part.train_targets)
        owners = np.arange(n_features) if part.encoder is None else part.encoder.owners
        falls = column_importances(mapping, queries, gallery, owners, _SHUFFLED_ROWS // len(folds))
        total[: len(falls)] += falls / len(folds)
    # SelectFromModel takes absolute values, so a harmful column must not be negative.
    return np.maximum(total, 0)
