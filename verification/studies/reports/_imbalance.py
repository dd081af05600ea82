"""The imbalance factor beside its bound, and the hypotheses of Theorem 1."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from verification.studies.reports import tables
from verification.studies.reports.tables import Claim

_FORMS = {
    "Euclidean": ".2f",
    "imbalance": ".3g",
    "bound": ".3g",
    "measured noise": ".2g",
    "noise limit": ".2g",
    "span residual": ".1e",
}
# A stochastic method cannot reach a span exactly.
_SPANNED = 1e-4


def imbalance(frame: pd.DataFrame) -> Iterator[str]:
    """Yield the claims and the figures at each weight."""
    claims = [
        claim
        for (noise, penalty), part in frame.groupby(["noise", "penalty"], sort=False)
        for claim in _claims(f"{penalty}, noise {noise}", part)
    ]
    yield from ("## Claims", tables.verdicts(claims))
    yield from ("## Figures", tables.summary(frame, ["noise", "penalty", "weight"], _FORMS))


def _claims(name: str, frame: pd.DataFrame) -> Iterator[Claim]:
    bounded = frame[np.isfinite(frame["bound"])]
    room = (1 - bounded["imbalance"] / bounded["bound"]).groupby(bounded["seed"]).min()
    statement = "The imbalance is below each finite bound: the least share left"
    yield Claim(statement, name, room, is_theorem=True)
    weakest, strongest = (
        frame[frame["weight"] == weight].set_index("seed")
        for weight in (frame["weight"].min(), frame["weight"].max())
    )
    fall = weakest["imbalance"] - strongest["imbalance"]
    yield Claim("The imbalance falls from the least weight to the largest", name, fall, "+.2f")
    quiet = strongest[strongest["measured noise"] <= strongest["noise limit"]]
    statement = (
        f"Under Lemma 1's noise limit, the largest weight leaves a residual below {_SPANNED}"
    )
    yield Claim(statement, name, _SPANNED - quiet["span residual"], "+.1e", is_theorem=True)
