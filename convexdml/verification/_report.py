"""Named checks, and the report that holds them."""

import json
import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from convexdml._base.html import report_table

Verdict: TypeAlias = Literal["passed", "failed", "inconclusive"]
Outcome: TypeAlias = Literal["passed", "failed", "inconclusive", "not applicable"]


@dataclass(frozen=True)
class Check:
    """One statement about an answer, which holds if ``value <= threshold``.

    Attributes
    ----------
    name : str
        What the report knows the check by.
    outcome : {"passed", "failed", "inconclusive", "not applicable"}
        The result.
    value, threshold : float or None
        What was measured and how much is allowed. None where there is no such number.
    reason : str
        What the numbers mean. Every check that did not pass has one.
    """

    name: str
    outcome: Outcome
    value: float | None = None
    threshold: float | None = None
    reason: str = ""


def compare(
    name: str, value: float, threshold: float, fault: str, otherwise: Outcome = "failed"
) -> Check:
    """Return a passed check, or one with the outcome `otherwise` and the reason `fault`."""
    if value <= threshold:
        return Check(name, "passed", float(value), float(threshold))
    return Check(name, otherwise, float(value), float(threshold), fault)


def skip(name: str, reason: str) -> Check:
    """Return a check that does not apply."""
    return Check(name, "not applicable", reason=reason)


@dataclass(frozen=True, repr=False, kw_only=True)
class Report:
    """What `verify` found. It prints as a table, and ``report[name]`` is one `Check`.

    Attributes
    ----------
    verdict : {"passed", "failed", "inconclusive"}
        "failed" if any check failed. Otherwise "passed" if the duality gap is within `tol`.
    checks : tuple of Check
        Every check, in the order of the table.
    objective, lower_bound, gap : float
        Recomputed. The optimum is between the first two, so `gap` is the most by which the
        answer can miss it. `objective` and `gap` are infinite for an infeasible answer.
    excess : float
        The least by which the answer misses the optimum, on the scale of `gap`: its distance
        from the best point that was found. Zero if none was better.
    tol : float
        The tolerance that was asked for.
    """

    verdict: Verdict
    checks: tuple[Check, ...]
    objective: float
    lower_bound: float
    gap: float
    excess: float
    tol: float

    @property
    def passed(self) -> bool:
        """Whether the answer is proved optimal within `tol`, or the problem infeasible."""
        return self.verdict == "passed"

    def __bool__(self) -> bool:
        # Otherwise `assert verify(...)` would hold for every answer.
        return self.passed

    def __getitem__(self, name: str) -> Check:
        for check in self.checks:
            if check.name == name:
                return check
        names = ", ".join(repr(check.name) for check in self.checks)
        raise KeyError(f"There is no check {name!r}. The report has {names}.")

    def to_json(self) -> str:
        """Return the report as strict JSON, in which a number that is not finite is null."""
        checks = [_finite_fields(check) for check in self.checks]
        fields = {"passed": self.passed, **_finite_fields(self), "checks": checks}
        return json.dumps(fields, indent=2, allow_nan=False)

    def __str__(self) -> str:
        width = max(len(check.name) for check in self.checks)
        rows = [("check", "value", "threshold", "outcome")]
        for check in self.checks:
            outcome = f"{check.outcome}: {check.reason}" if check.reason else check.outcome
            rows.append((check.name, _format(check.value), _format(check.threshold), outcome))
        table = [f"{row[0]:<{width}}  {row[1]:>9}  {row[2]:>9}  {row[3]}" for row in rows]
        return "\n".join([*table, "", self._summary()])

    def _repr_html_(self) -> str:
        return report_table(self)

    def __repr__(self) -> str:
        return f"Report(verdict={self.verdict!r}, gap={self.gap:.1e}, tol={self.tol:g})"

    def _summary(self) -> str:
        failures = ", ".join(check.name for check in self.checks if check.outcome == "failed")
        opening = f"Verdict: {self.verdict}" + (f" ({failures})." if failures else ".")
        if self.lower_bound == math.inf:
            return f"{opening} No matrix meets the constraints."
        if not math.isfinite(self.objective):
            return f"{opening} The objective is infinite."
        return (
            f"{opening}\nThe objective is {self.objective:.8g} and the optimum is at least "
            f"{self.lower_bound:.8g}: the answer misses it by between {self.excess:.1e} and "
            f"{self.gap:.1e} (relative)."
        )


def _format(number: float | None) -> str:
    return "-" if number is None else f"{number:.2e}"


def _finite_fields(record: Check | Report) -> dict[str, object]:
    return {
        name: None if isinstance(field, float) and not math.isfinite(field) else field
        for name, field in vars(record).items()
    }
