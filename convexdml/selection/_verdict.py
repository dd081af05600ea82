"""Whether learning helped, judged against the best plain metric and against a constant guess."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from convexdml._base.backend import Floats, Indices
from convexdml.evaluation._outcomes import UNEVEN
from convexdml.selection._search import CLEAR, Gain

TITLES = {
    "knn_accuracy": "k-NN accuracy",
    "balanced_accuracy": "balanced accuracy",
    "roc_area": "ROC area",
    "brier_skill": "Brier skill",
    "recall_at_1": "Recall@1",
    "mean_average_precision": "mean average precision",
    "r2": "k-NN R2",
    "pair_auc": "pair AUC",
    "triplet_accuracy": "triplets in the right order",
    "ndcg_at_10": "nDCG@10",
    "mrr": "MRR",
    "recall_at_10": "Recall@10",
}
_GUESSES = {
    "r2": "always guessing the mean",
    "mean_average_precision": "no ranking at all",
    "roc_area": "chance",
    "brier_skill": "always giving the classes' shares",
}
_COLUMNS = {
    "guess": "guessing",
    "euclidean": "Euclidean",
    "standardized": "standardised",
    "learned": "learned",
    "frozen": "frozen",
    "adapted": "adapted",
    "gain": "gain",
    "standard_error": "std. error",
}
_PLAIN = {"euclidean": "raw", "standardized": "standardised"}

_MOST_CLASSES_LISTED, _N_RANGES = 20, 5


@dataclass(frozen=True, eq=False)
class Trial:
    """How each query fared.

    ``outcomes[score]`` has an array for "guess", "euclidean", "learned" and maybe "standardized".
    `labels` are classes or numbers, or None with several labels a row. For numbers, `units` turn
    an outcome back into a squared error.
    """

    outcomes: dict[str, dict[str, Floats]]
    labels: Any
    weights: Floats
    units: Floats | float | None = None


def judge(trial: Trial, main: str, *, is_learned: bool) -> dict[str, Any]:
    """Return the scores, the errors by class or range, and a verdict on the score `main`."""
    weights = trial.weights / trial.weights.mean()
    scores = {name: _compare(found, weights) for name, found in trial.outcomes.items()}
    if main == "knn_accuracy" and trial.labels is not None:
        codes = pd.factorize(trial.labels)[0]
        totals = np.bincount(codes, weights)
        if totals.max() >= UNEVEN * totals.min():
            balancing = weights * totals.mean() / totals[codes]
            scores["balanced_accuracy"] = _compare(trial.outcomes[main], balancing)
    deciding = [
        name for name in (main, "roc_area", "brier_skill", "balanced_accuracy") if name in scores
    ]
    won = [name for name in deciding if is_learned and scores[name]["is_clear"]]
    return {
        "verdict": _sentence(scores, main, won, is_learned),
        "helped": bool(won),
        "main": main,
        "n_queries": len(weights),
        "scores": scores,
        "errors": _errors(trial, trial.outcomes[main], scores[main]["best_plain"]),
    }


def _compare(outcomes: dict[str, Floats], weights: Floats) -> dict[str, Any]:
    means = {name: round(float(np.mean(weights * each)), 12) for name, each in outcomes.items()}
    plain = max((name for name in _PLAIN if name in means), key=means.__getitem__)
    gains = [Gain.of(weights * (outcomes["learned"] - outcomes[name])) for name in (plain, "guess")]
    return means | {
        "best_plain": plain,
        "gain": means["learned"] - means[plain],
        "standard_error": gains[0].standard_error,
        "is_clear": all(gain.exceeds(CLEAR) for gain in gains),
    }


def _sentence(scores: dict[str, Any], main: str, won: list[str], is_learned: bool) -> str:
    name = won[0] if won else "roc_area" if "roc_area" in scores else main
    score, title = scores[name], TITLES[name]
    plain = f"{score[score['best_plain']]:z.3f}"
    guess = f"{score['guess']:z.3f} for {_GUESSES.get(name, 'always guessing the commonest class')}"
    if not is_learned:
        return (
            f"Learning did not help, so a plain metric is kept: its {title} is "
            f"{score['learned']:z.3f}, against {guess}."
        )
    figures = (
        f"{title} is {score['learned']:z.3f}, against {plain} for Euclidean distance on "
        f"{_PLAIN[score['best_plain']]} columns and {guess}"
    )
    if not won and score["gain"] < -CLEAR * score["standard_error"]:
        return f"Learning did not help, and did harm: {figures}."
    if not won:
        return f"Learning did not help beyond the noise: {figures}."
    whom = " with the rarer classes only" if name == "balanced_accuracy" else ""
    return f"Learning helped{whom}: {figures}."


def _errors(trial: Trial, outcomes: dict[str, Floats], plain: str) -> dict[str, dict[str, float]]:
    """Return the share missed in the classes with most misses, or the RMS error in each range."""
    if trial.labels is None:
        return {}
    misses = pd.DataFrame({"plain": 1 - outcomes[plain], "learned": 1 - outcomes["learned"]})
    if trial.units is None:
        groups = misses.groupby(pd.Series(trial.labels).map(str))
        table = groups.mean().loc[groups.sum().nlargest(_MOST_CLASSES_LISTED, "learned").index]
        table["rows"] = groups.size()
    else:
        codes, names = number_ranges(trial.labels)
        table = misses.mul(trial.units, axis=0).groupby(codes).mean() ** 0.5
        table = table.assign(rows=np.bincount(codes)).set_axis(names)
    return {
        str(name): {
            "rows": int(row["rows"]),
            "plain": float(row.plain),
            "learned": float(row.learned),
        }
        for name, row in table.iterrows()
    }


def number_ranges(numbers: Floats) -> tuple[Indices, list[str]]:
    """Cut numbers into up to five ranges of like size. Return each one's range, and the names."""
    ranks = np.searchsorted(np.sort(numbers), numbers)
    codes = np.unique(ranks * _N_RANGES // len(numbers), return_inverse=True)[1]
    ends = pd.Series(numbers).groupby(codes).agg(["min", "max"]).to_numpy()
    return codes, [f"{low:,.8g} to {high:,.8g}" for low, high in ends]


def is_standardizing_best(held_out: dict[str, Any]) -> bool:
    """Tell whether the best plain metric is that of standardised columns."""
    scores = held_out.get("scores", {})
    main = held_out.get("main")
    return main in scores and bool(scores[main]["best_plain"] == "standardized")


def score_table(held_out: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of the scores, for a person."""
    scores = held_out["scores"]
    keys = [key for key in _COLUMNS if key in next(iter(scores.values()))]
    rows = [
        [TITLES[name], *(format(score[key], "+z.3f" if key == "gain" else "z.3f") for key in keys)]
        for name, score in scores.items()
    ]
    return ["score", *(_COLUMNS[key] for key in keys)], rows
