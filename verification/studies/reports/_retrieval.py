"""The tables and the claims of Xie et al. (2018)."""

from collections.abc import Iterator

import pandas as pd

from verification.studies.reports import tables
from verification.studies.reports.tables import Claim, best_by_validation
from verification.studies.retrieval import SWEPT_METHODS
from verification.studies.retrieval_methods import PROPOSED

_KINDS = ("all", "frequent", "infrequent")
_FORMS = {
    **{f"{area} {kind}": ".3f" for area in ("ROC", "PR") for kind in _KINDS},
    "balance": ".3f",
    "rank": ".0f",
    "compactness": ".4f",
    "train - test": ".3f",
    "tuning seconds": ".1f",
}
# The paper's Table 6 calls differences of up to 0.008 between dimensions insignificant.
_INSIGNIFICANT = 0.01


def retrieval(frame: pd.DataFrame) -> Iterator[str]:
    """Yield the claims, a table for each data set, and the sweep over dimensions."""
    frame = frame.reindex(columns=list(dict.fromkeys([*frame.columns, *_FORMS])))
    is_main = frame["dimension"] == frame["dimension"].iloc[0]
    datasets = {str(name): part for name, part in frame[is_main].groupby("data", sort=False)}
    claims = [claim for name, part in datasets.items() for claim in _claims(name, part)]
    swept = frame[frame["data"].isin(frame["data"][~is_main]) & frame["method"].isin(SWEPT_METHODS)]
    if not swept.empty:
        widest = swept[swept["dimension"] == swept["dimension"].max()]
        claims += _claims("{data} at {dimension}".format(**widest.iloc[0]), widest)
        claims.append(_dimension_claim(swept))
    yield from ("## Claims", tables.verdicts(claims))
    for name, part in datasets.items():
        yield from (f"## {name}", tables.summary(part, ["method"], _FORMS))
    if not swept.empty:
        yield f"## Dimensions, on {swept['data'].iloc[0]}"
        yield tables.summary(swept, ["dimension", "method"], _FORMS)
    best = pd.concat(
        best_by_validation(part)
        for _, part in frame[frame["method"].str.startswith("MDML")].groupby("data", sort=False)
    )
    yield "## The best MDML of each split, by its validation score"
    yield tables.summary(best, ["data"], _FORMS)
    yield tables.shortfalls(frame)


def _claims(name: str, frame: pd.DataFrame) -> Iterator[Claim]:
    methods = frame["method"]
    is_proposed, is_penalised_pdml = methods.isin(PROPOSED), methods.str.match("PDML-(?!O)")
    proposed = best_by_validation(frame[is_proposed])
    rival = best_by_validation(frame[~is_proposed])
    plain = frame[methods == "MDML"].set_index("seed")
    for figure, sign, statement in (
        ("ROC all", 1, "Higher ROC area"),
        ("PR all", 1, "Higher precision-recall area"),
        ("ROC frequent", 1, "Higher ROC area on frequent classes"),
        ("ROC infrequent", 1, "Higher ROC area on infrequent classes"),
        ("balance", -1, "Better balance"),
        ("compactness", 1, "More compact"),
        ("train - test", -1, "Smaller train-test gap"),
    ):
        for label, other in (("the best baseline", rival), ("plain MDML", plain)):
            margins = sign * (proposed[figure] - other[figure])
            yield Claim(f"{statement} than {label}", name, margins, "+.4f")

    def mean(rows: "pd.Series[bool]", figure: str) -> "pd.Series[float]":
        return frame[rows].groupby("seed")[figure].mean()

    yield Claim(
        "Faster to tune than penalised PDML, in seconds",
        name,
        mean(is_penalised_pdml, "tuning seconds") - mean(is_proposed, "tuning seconds"),
        "+.1f",
    )
    yield Claim(
        "Near-orthogonality (PDML-SFN) beats strict orthogonality (PDML-OC)",
        name,
        mean(methods == "PDML-SFN", "ROC all") - mean(methods == "PDML-OC", "ROC all"),
        "+.4f",
    )
    is_worse = (frame["ROC infrequent"] < frame["ROC frequent"]).where(frame["balance"].notna())
    yield Claim(
        "Most methods do worse on infrequent classes: their share, minus a half",
        name,
        is_worse.astype(float).groupby(frame["seed"]).mean() - 0.5,
        "+.2f",
    )


def _dimension_claim(swept: pd.DataFrame) -> Claim:
    areas = swept.groupby(["seed", "method"])["ROC all"]
    widest = (areas.max() - areas.min()).groupby("seed").max()
    statement = f"The dimension moves no method's ROC area by {_INSIGNIFICANT}"
    return Claim(statement, swept["data"].iloc[0], _INSIGNIFICANT - widest, "+.4f")
