"""The tables and the claims of Liu et al. (2015)."""

from collections.abc import Iterator

import pandas as pd

from verification.studies.classification import MEASURES
from verification.studies.convergence import EARLY_ITERATIONS
from verification.studies.reports import tables
from verification.studies.reports.tables import Claim, best_by_validation

_FORMS = {
    **dict.fromkeys(("accuracy", *MEASURES), ".3f"),
    "classes": ".0f",
    "rank": ".0f",
    "fit seconds": ".2f",
}
_CURVE_FORMS = {"iterations": ".0f", "early share": ".3f", "excess": ".3f"}
# The paper gives no figures for "very close", "converges" and "abruptly".
_CLOSE, _CONVERGED, _ABRUPT = 0.25, 0.01, 0.5


def classification(frame: pd.DataFrame) -> Iterator[str]:
    """Yield the claims, the accuracies, the convergence runs and a table for each training set."""
    fits, curves = frame.dropna(subset="method"), frame.dropna(subset="step")
    claims = [
        claim for name, part in fits.groupby("data", sort=False) for claim in _claims(name, part)
    ]
    for name, part in curves[curves["step"] == "paper"].groupby("data", sort=False):
        early = f"With tau = 0.01, {EARLY_ITERATIONS} iterations make half of the descent"
        final = f"With tau = 0.01, ADMM ends within {_CONVERGED:.0%} of the optimum"
        claims.append(Claim(early, str(name), part["early share"] - _ABRUPT))
        claims.append(Claim(final, str(name), _CONVERGED - part["excess"]))
    yield from ("## Claims", tables.verdicts(claims))
    yield "## Accuracy, under the measure that the validation rows chose"
    yield tables.pivot(fits, ["data", "per class"], "accuracy")
    yield from ("## Convergence", tables.summary(curves, ["data", "step", "status"], _CURVE_FORMS))
    for setting, part in fits.groupby(["data", "per class"], sort=False):
        yield "## {}, {} a class".format(*setting)
        yield tables.summary(part, ["method"], _FORMS)
    yield tables.shortfalls(fits)


def _claims(name: object, frame: pd.DataFrame) -> Iterator[Claim]:
    """Yield the claims on one data set. A split's margin is its mean over the training sizes."""

    def mean(method: str, figure: str) -> "pd.Series[float]":
        return frame[frame["method"] == method].groupby("seed")[figure].mean()

    learners = frame[~frame["method"].str.match("LRSML|Linear SVM")]
    rivals = pd.concat(best_by_validation(part) for _, part in learners.groupby("per class"))
    accuracy, svm = mean("LRSML", "accuracy"), mean("Linear SVM", "accuracy")
    rank, seconds = mean("LRSML", "rank"), mean("LRSML", "fit seconds")
    data = str(name)
    yield Claim("LRSML beats the linear SVM", data, accuracy - svm)
    yield Claim(
        "LRSML beats the best other metric",
        data,
        accuracy - rivals.groupby("seed")["accuracy"].mean(),
    )
    yield Claim("MLNCM is worse than the linear SVM", data, svm - mean("MLNCM", "accuracy"))
    yield Claim(
        f"LRSML's rank is within {_CLOSE:.0%} of the number of classes",
        data,
        _CLOSE - (rank / mean("LRSML", "classes") - 1).abs(),
        "+.2f",
    )
    for method in ("LSA-ITML", "MLR", "MLNCM"):
        yield Claim(
            f"LRSML has a lower rank than {method}", data, mean(method, "rank") - rank, "+.0f"
        )
    for method in ("LSA-ITML", "MLR"):
        statement = f"LRSML trains faster than {method}, in seconds"
        yield Claim(statement, data, mean(method, "fit seconds") - seconds, "+.2f")
