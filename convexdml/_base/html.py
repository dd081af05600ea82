"""Results and reports as HTML tables, for notebooks and for the report page."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

# Notebooks strip style sheets, so styles are inline. These colours read on light and on dark.
_COLORS = {
    "optimal": "#1f883d",
    "passed": "#1f883d",
    "failed": "#d93a3a",
    "inconclusive": "#b07500",
}


class Markup(str):
    """A cell that is HTML already. Every other cell is escaped."""


def text(value: object) -> str:
    """Return HTML that shows `value` letter for letter."""
    return value if isinstance(value, Markup) else escape(str(value))


def outcome(word: str) -> Markup:
    """Return a status or a verdict in its colour."""
    color = _COLORS.get(word, "inherit")
    return Markup(f'<span style="color:{color};font-weight:600">{text(word)}</span>')


def table(rows: Iterable[Any], header: Sequence[str] = (), *, grouped: bool = False) -> Markup:
    """Return a table of rows, or of `grouped` lists of rows. A row's first cell is its heading."""
    head = "".join(_cell("th", name) for name in header)
    body = "".join(map(_body, rows if grouped else [rows]))
    # The classes stop notebooks from reading text between dollar signs as a formula.
    return Markup(
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"{f'<thead><tr>{head}</tr></thead>' if head else ''}{body}</table>"
    )


def result_table(result: Any) -> str:
    """Return a `Result` as a table."""
    rows: list[tuple[str, object]] = [("status", outcome(result.status))]
    if result.status != "closed_form":
        rows += [
            ("objective", f"{result.objective:.8g}"),
            ("lower bound", f"{result.lower_bound:.8g}"),
            ("gap", f"{result.gap:.1e}"),
            ("solver", result.solver),
            ("iterations", f"{result.n_iter:,}"),
        ]
    rank = f"{result.metric.rank:,} of {result.metric.n_features:,}"
    return table([*rows, ("rank", rank), ("message", result.message)])


def report_table(report: Any) -> str:
    """Return a verification `Report` as its verdict and a table of its checks."""
    summary = text(report._summary()).replace(report.verdict, outcome(report.verdict), 1)
    made = [
        (c.name, outcome(c.outcome), _number(c.value), _number(c.threshold), c.reason)
        for c in report.checks
        if c.outcome != "not applicable"
    ]
    skipped = [(c.name, c.reason) for c in report.checks if c.outcome == "not applicable"]
    parts = [f"<p>{summary}</p>", table(made, ("check", "outcome", "value", "threshold", "reason"))]
    if skipped:
        heading = f"<summary>Checks that do not apply: {len(skipped)}</summary>"
        parts.append(f"<details>{heading}{table(skipped)}</details>")
    return "\n".join(parts)


def _body(rows: Iterable[Sequence[object]]) -> str:
    lines = "".join(
        f"<tr>{_cell('th', first)}{''.join(_cell('td', cell) for cell in rest)}</tr>\n"
        for first, *rest in rows
    )
    return f"<tbody>\n{lines}</tbody>"


def _cell(tag: str, value: object) -> str:
    return f'<{tag} style="text-align:left">{text(value)}</{tag}>'


def _number(number: float | None) -> Markup:
    shown = "" if number is None else f"{number:.2e}"
    return Markup(f'<span style="white-space:nowrap">{shown}</span>')
