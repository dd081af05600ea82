"""A problem written out, in plain text and in LaTeX."""

from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from convexdml import constraints as kinds
from convexdml._terms.class_pairs import ClassPairTerm
from convexdml._terms.softmax import SoftmaxTerm
from convexdml._terms.term import Term
from convexdml.regularizers import ElasticNet, Frobenius, Regularizer, Trace

if TYPE_CHECKING:
    from convexdml._problem.problem import Problem


class Formula(NamedTuple):
    """One expression in both forms. A "#" marks the place of an argument."""

    text: str
    latex: str

    @classmethod
    def join(cls, *parts: "Formula | str") -> "Formula":
        pairs = [(part, part) if isinstance(part, str) else part for part in parts]
        return cls(*map("".join, zip(("", ""), *pairs, strict=True)))

    @classmethod
    def words(cls, text: str) -> "Formula":
        return cls(text, r"\text{" + text.replace("_", r"\_") + "}")

    def of(self, argument: "Formula") -> "Formula":
        return Formula(
            self.text.replace("#", argument.text), self.latex.replace("#", argument.latex)
        )


_LOSSES = {
    "Linear": Formula("#", "#"),
    "Hinge": Formula("max(#, 0)", r"\max(#, 0)"),
    "Absolute": Formula("|#|", r"\lvert # \rvert"),
    "Squared": Formula("(#)^2", "(#)^2"),
    "Logistic": Formula("log(1 + exp(#))", r"\log(1 + \exp(#))"),
    "MeanRootShortfall": Formula(
        "max(1 - mean of sqrt(#), 0)", r"\max(1 - \operatorname{mean} \sqrt{#}, 0)"
    ),
}
_TRIPLET = Formula("d(i, j) - d(i, l)", "d_M(i, j) - d_M(i, l)")
_SIMILARITY = Formula("x_i' M x_j", r"x_i^\top M x_j")
_COMPARISONS = {
    "Distances": ("pairs", Formula("d(i, j)", "d_M(i, j)")),
    "Similarities": ("pairs", _SIMILARITY),
    "AllSimilarities": ("pairs", _SIMILARITY),
    "Triplets": ("triplets", _TRIPLET),
    "Impostors": ("triplets", _TRIPLET),
    "Quadruplets": ("quadruplets", Formula("d(i, j) - d(k, l)", "d_M(i, j) - d_M(k, l)")),
}
_REGULARIZERS = {
    "Trace": Formula("tr(#)", r"\operatorname{tr}(#)"),
    "Frobenius": Formula("||#||_F^2", r"\lVert # \rVert_F^2"),
    "LogDet": Formula("(tr(#) - log det(#))", r"(\operatorname{tr}(#) - \log\det(#))"),
    "CSFN": Formula("(||# - I||_F^2 + tr(#))", r"(\lVert # - I \rVert_F^2 + \operatorname{tr}(#))"),
    "L1": Formula("||#||_1", r"\lVert # \rVert_1"),
    "L21": Formula("||#||_2,1", r"\lVert # \rVert_{2,1}"),
}
_AT_MOST = Formula(" <= ", r" \le ")
_DISTANCE = Formula(
    "d(i, j) = (x_i - x_j)' M (x_i - x_j)", r"d_M(i, j) = (x_i - x_j)^\top M (x_i - x_j)"
)


def as_text(problem: "Problem") -> str:
    """Return the formula, a line for each term and each constraint."""
    return "\n".join(f"{label:>10}  {formula.text}" for label, formula in _lines(problem))


def as_latex(problem: "Problem") -> str:
    """Return the formula as display mathematics."""
    rows = (rf"\text{{{label}}} \quad & {formula.latex}" for label, formula in _lines(problem))
    return "$$\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}$$"


def _lines(problem: "Problem") -> list[tuple[str, Formula]]:
    argument = Formula("M", "M")
    if problem.prior is not None:
        argument = Formula("P^-1/2 M P^-1/2", "P^{-1/2} M P^{-1/2}")
    summands = [
        *map(_term, problem.terms),
        *(part.of(argument) for part in _parts(problem.regularizer)),
    ]
    order = problem.X.shape[1]
    cone = Formula(
        f"M positive semidefinite, {order} x {order}", rf"M \in \mathbb{{S}}_+^{{{order}}}"
    )
    conditions = [cone, *map(_constraint, problem.constraints)]
    lines = [("+" if i else "minimise", each) for i, each in enumerate(summands or [_number(0)])]
    lines += [("" if i else "subject to", each) for i, each in enumerate(conditions)]
    has_distance = any("d(i, " in formula.text for _, formula in lines)
    return [*lines, ("where", _DISTANCE)] if has_distance else lines


def _term(term: Term) -> Formula:
    size = len(term.comparisons)
    if isinstance(term, SoftmaxTerm):
        score = _SIMILARITY if term.score == "similarity" else _COMPARISONS["Distances"][1]
        scores = _affine(0.0, term.comparisons.sign * term.scale, score)
        divergence = Formula(
            "KL(t_i || softmax_j(#))", r"\mathrm{KL}(t_i \Vert \operatorname{softmax}_j(#))"
        )
        return _sum(term.weight, size, "anchors", divergence.of(scores))
    noun, comparison = _COMPARISONS[type(term.comparisons).__name__]
    loss = _LOSSES.get(type(term.loss).__name__) or _call(term.loss)
    # The coefficients of all pairs are not listed just to be printed.
    if isinstance(term, ClassPairTerm):
        listed = np.arange(2.0)
        weight = 1.0 if term.row_weights is None else listed
        return _sum(weight, size, noun, loss.of(_affine(listed, listed, comparison)))
    argument = _affine(term.offset, term.scale, comparison)
    if term.loss.is_smooth:
        vector = Formula.join(argument, Formula.words(f" of {size:,} {noun}"))
        return Formula.join(_factor(term.weight, "w"), loss.of(vector))
    return _sum(term.weight, size, noun, loss.of(argument))


def _sum(weight: Any, size: int, noun: str, summand: Formula) -> Formula:
    over = f"{size:,} {noun}"
    if np.ptp(weight):
        factor, summand = Formula("", ""), Formula.join(_factor(weight, "w"), summand)
    elif size > 1 and np.isclose(np.max(weight) * size, 1, rtol=1e-12):
        mean = Formula(f"mean over {over} of ", rf"\operatorname*{{mean}}_{{\text{{{over}}}}} ")
        return Formula.join(mean, summand)
    else:
        factor = _factor(weight, "w")
    return Formula.join(
        factor, Formula(f"sum over {over} of ", rf"\sum_{{\text{{{over}}}}} "), summand
    )


def _affine(offset: Any, scale: Any, comparison: Formula) -> Formula:
    is_negative, has_offset = not np.ptp(scale) and np.max(scale) < 0, np.any(offset)
    factor = _factor(-scale if is_negative else scale, "s")
    if " - " in comparison.text and (factor.text or is_negative):
        comparison = Formula.join("(", comparison, ")")
    sign = (" - " if is_negative else " + ") if has_offset else "-" * bool(is_negative)
    return Formula.join(_number(offset, "b") if has_offset else "", sign, factor, comparison)


def _parts(regularizer: Regularizer | None) -> list[Formula]:
    formulas = []
    for part in regularizer.summands if regularizer else ():
        shares: list[Regularizer] = [part]
        if isinstance(part, ElasticNet):
            shares = [
                part.weight * Trace(part.trace_ratio),
                part.weight * Frobenius(1 - part.trace_ratio),
            ]
        for share in shares:
            formula = _REGULARIZERS.get(type(share).__name__) or _call(share)
            formulas.append(Formula.join(_factor(share.weight, "w"), formula))
    return formulas


def _constraint(constraint: kinds.Constraint) -> Formula:
    if isinstance(constraint, kinds.TraceBound):
        return _between(None, _REGULARIZERS["Trace"].of(Formula("M", "M")), constraint.upper)
    if isinstance(constraint, kinds.EigenvalueBounds):
        upper = constraint.upper if constraint.upper < np.inf else None
        return _between(constraint.lower, Formula("eigenvalues of M", r"\lambda(M)"), upper)
    if isinstance(constraint, kinds.LinearBound):
        product = Formula("<A, M>", r"\langle A, M \rangle")
        return _between(constraint.lower, product, constraint.upper)
    if isinstance(constraint, kinds.ComparisonBounds):
        noun, comparison = _COMPARISONS[type(constraint.comparisons).__name__]
        scope = Formula.words(f" for {constraint.n_multipliers:,} {noun}")
        return Formula.join(_between(constraint.lower, comparison, constraint.upper), scope)
    if isinstance(constraint, kinds.BlockDiagonal):
        return Formula.join(
            "M", Formula.words(f" block-diagonal, in {len(set(constraint.groups))} groups")
        )
    return Formula.join("M", Formula.words(" diagonal"))


def _between(lower: Any, middle: Formula, upper: Any) -> Formula:
    if np.array_equal(lower, upper):
        return Formula.join(middle, " = ", _number(upper, "b"))
    left = [] if lower is None else [_number(lower, "l"), _AT_MOST]
    return Formula.join(*left, middle, *([] if upper is None else [_AT_MOST, _number(upper, "u")]))


def _call(part: object) -> Formula:
    """Return a part that has no formula here as a call, with its numeric parameters."""
    names = [field.name for field in fields(part)] if is_dataclass(part) else []
    parameters = [
        Formula.join(", ", Formula.words(name), "=", _number(value))
        for name in names
        if name != "weight" and isinstance(value := getattr(part, name), float)
    ]
    return Formula.join(Formula.words(type(part).__name__), "(#", *parameters, ")")


def _factor(value: Any, letter: str) -> Formula:
    if not np.ptp(value) and np.max(value) == 1:
        return Formula("", "")
    return Formula.join(_number(value, letter), Formula(" * ", r" \cdot "))


def _number(value: Any, letter: str = "") -> Formula:
    """Return a number, or the letter where each comparison has its own."""
    if np.min(value) != np.max(value):
        return Formula(f"{letter}_k", f"{letter}_k")
    text = f"{np.max(value):.4g}"
    digits, _, exponent = text.partition("e")
    return Formula(text, rf"{digits} \times 10^{{{int(exponent)}}}" if exponent else text)
