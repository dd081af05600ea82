"""Means and standard errors over splits, as Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def mean_and_error(values: "pd.Series[float]", form: str = ".3f") -> str:
    """Return "mean ± standard error", the mean alone of one value, or nothing of none."""
    values = values.dropna().astype(float)
    if np.isinf(values).any():
        return f"infinite in {np.isinf(values).sum()} of {len(values)}"
    if len(values) < 2:
        return "".join(format(value, form) for value in values)
    return f"{values.mean():{form}} ± {_standard_error(values):{form.lstrip('+')}}"


def _standard_error(values: "pd.Series[float]") -> float:
    return float(values.std() / np.sqrt(len(values)))


def summary(frame: pd.DataFrame, by: Sequence[str], forms: Mapping[str, str]) -> str:
    """Return a row for each group, and a column for each measured figure, in its format."""
    columns = [name for name in forms if name in frame and frame[name].notna().any()]
    rows = (
        [*map(str, key), *(mean_and_error(group[name], forms[name]) for name in columns)]
        for key, group in frame.groupby(list(by), sort=False)
    )
    return markdown([*by, *columns], rows)


def pivot(frame: pd.DataFrame, across: Sequence[str], figure: str, form: str = ".3f") -> str:
    """Return one figure, with a row for each method and a column for each group."""
    columns = frame[list(across)].astype(str).agg(" ".join, axis=1)
    wide = frame.assign(column=columns).pivot(
        index=["method", "seed"], columns="column", values=figure
    )
    ordered = wide.loc[frame["method"].unique()].reset_index()
    return summary(ordered, ["method"], dict.fromkeys(columns, form))


def shortfalls(frame: pd.DataFrame) -> str:
    """Say which methods' chosen fits ended before they reached their duality gap."""
    solved = frame.dropna(subset="status")
    counts = [
        f"{method} {(statuses != 'optimal').sum()} of {len(statuses)}"
        for method, statuses in solved.groupby("method", sort=False)["status"]
        if (statuses != "optimal").any()
    ]
    return f"Fits that ended short of their duality gap: {', '.join(counts) or 'none'}."


@dataclass(frozen=True)
class Claim:
    """A statement, on one data set, with a value for each split that is positive if it is true.

    The mean decides, but one split is enough to refute a theorem.
    """

    statement: str
    data: str
    margins: "pd.Series[float]"
    form: str = "+.3f"
    is_theorem: bool = False

    @property
    def verdict(self) -> str:
        margins = self.margins.dropna()
        if margins.empty:
            return "cannot be tested"
        if self.is_theorem:
            n_failures = (margins <= 0).sum()
            return f"does not hold in {n_failures} of {len(margins)}" if n_failures else "holds"
        verdict = "holds" if margins.mean() > 0 else "does not hold"
        is_clear = len(margins) > 1 and abs(margins.mean()) > 2 * _standard_error(margins)
        return verdict if is_clear else f"{verdict}, within noise"


def verdicts(claims: Iterable[Claim]) -> str:
    """Return a table of claims, in which those of one statement stand together."""
    listed = list(claims)
    statements = [claim.statement for claim in listed]
    listed.sort(key=lambda claim: statements.index(claim.statement))
    rows = (
        [claim.statement, claim.data, mean_and_error(claim.margins, claim.form), claim.verdict]
        for claim in listed
    )
    return markdown(["Claim", "Data", "Margin", "Verdict"], rows)


def best_by_validation(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the row with the best validation score of each split, indexed by its seed."""
    return frame.loc[frame.groupby("seed")["validation"].idxmax()].set_index("seed")
