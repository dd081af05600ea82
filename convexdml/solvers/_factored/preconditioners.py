"""Changes of variable under which the Lagrangian's Hessian is near the identity."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

from convexdml._base.backend import Array, cast, namespace
from convexdml._base.layout import Layout
from convexdml._base.linalg import count_true, eigh, positive_part
from convexdml._program.bound_term import BoundTerm
from convexdml._program.program import Program, Slopes
from convexdml.solvers._factored.lagrangian import Lagrangian, Point
from convexdml.solvers._factored.model import CurvatureModel, is_taken_exactly
from convexdml.solvers._factored.penalties import Penalty, Pull

_MAX_JACOBIAN = 2**24
# A sample of this many comparisons for each variable has about the curvature of all.
_ROWS_PER_VARIABLE = 20


class Preconditioner(NamedTuple):
    """The map ``Y -> frame @ (scales * ((I - K K') vec Y))``, where K is the `correction`."""

    frame: Array
    scales: Array
    correction: Array
    layout: Layout

    def push(self, direction: Array) -> Array:
        """Return the move of the factor for a direction in the new variable."""
        return self.layout.times(self.frame, self.scales * self._correct(direction))

    def rotate(self, gradient: Array) -> Array:
        """Return the gradient in the frame."""
        return self.layout.cross(self.frame, gradient)

    def pull(self, rotated_gradient: Array) -> Array:
        """Return the gradient in the new variable, given ``frame.T @ gradient``."""
        return self._correct(self.scales * rotated_gradient)

    def _correct(self, matrix: Array) -> Array:
        xp = namespace(matrix)
        flat = xp.reshape(matrix, (-1,))
        weights = flat @ self.correction
        # BLAS is slow on a matrix of one long column.
        is_single = weights.shape[0] == 1
        change = self.correction[:, 0] * weights if is_single else self.correction @ weights
        return xp.reshape(flat - change, matrix.shape)


def kronecker(
    lagrangian: Lagrangian, point: Point, model: CurvatureModel, sizes: Array
) -> Preconditioner:
    """Spread the losses' curvature evenly over the comparisons, a column at a time.

    That misses one stiff direction, in which all columns move all comparisons the same way.
    """
    program = lagrangian.program
    xp = program.backend.xp
    scales = cast(
        model.scales(point.factor, sizes, lagrangian.mean_curvature(point)), program.dtype
    )
    frame = cast(model.frame, program.dtype)
    curvatures = lagrangian.curvatures(point)
    mass = 1e-30 + program.total(BoundTerm.total, curvatures)
    pushed = program.pull_back(curvatures, point.factor)
    mean_row = (2 / math.sqrt(mass)) * scales * program.layout.cross(frame, pushed)
    jacobian = xp.reshape(cast(mean_row, "float64"), (1, -1))
    few = [pair for pair in lagrangian.pulls(point) if is_taken_exactly(pair[0], point)]
    exact = _scaled(_penalty_rows(few, point, model.frame), cast(scales, "float64")) if few else ()
    correction = cast(_correction([jacobian, *exact]), program.dtype)
    return Preconditioner(frame, scales, correction, program.layout)


def newton(
    lagrangian: Lagrangian, point: Point, model: CurvatureModel, sizes: Array
) -> Preconditioner:
    """Take the exact curvature of the comparisons that are on their margin.

    With their Jacobian J in the scaled frame, the Hessian is ``I + J'J``. This is what a
    nearly linear problem needs, such as one with a tiny weight.
    """
    # A little of the even curvature stays, for the comparisons about to reach their margin.
    scales = model.scales(point.factor, sizes, 1e-3 * lagrangian.mean_curvature(point))
    rows = chain(
        _comparison_rows(lagrangian, point, model.frame),
        _penalty_rows(lagrangian.pulls(point), point, model.frame),
    )
    parts = model.frame, scales, _correction(_scaled(rows, scales))
    frame, scales, correction = (cast(part, lagrangian.program.dtype) for part in parts)
    return Preconditioner(frame, scales, correction, model.layout)


def _comparison_rows(lagrangian: Lagrangian, point: Point, frame: Array) -> Iterator[Array]:
    """Yield stacks with the gradient of each comparison on its margin, in the frame."""
    program, curvatures = lagrangian.program, lagrangian.curvatures(point)
    stride, _ = _sample_size(program, curvatures, math.prod(point.factor.shape))
    if stride > 1:
        curvatures = program.each(partial(_thinned, stride), curvatures)
    for curved in program.curved(curvatures):
        yield from curved.jacobian(program.layout, cast(point.factor, "float64"), frame)


def _penalty_rows(
    pulls: Iterable[tuple[Penalty, Pull]], point: Point, frame: Array
) -> Iterator[Array]:
    for penalty, pull in pulls:
        yield from penalty.jacobian(pull, cast(point.factor, "float64"), frame)


def _scaled(stacks: Iterable[Array], scales: Array) -> Iterator[Array]:
    """Yield the blocks of the Jacobian in the scaled frame."""
    for stack in stacks:
        stack *= scales
        yield namespace(stack).reshape(stack, (stack.shape[0], math.prod(scales.shape)))


def _correction(jacobian_blocks: Iterable[Array]) -> Array:
    """Return K with ``I - K K' = (I + J'J)^(-1/2)``, from the smaller Gram matrix of J."""
    rest = iter(jacobian_blocks)
    jacobian = _until_square(rest)
    xp, is_wide = namespace(jacobian), jacobian.shape[0] < jacobian.shape[1]
    gram = jacobian @ jacobian.T if is_wide else jacobian.T @ jacobian
    # A tall Jacobian is never held whole.
    for block in rest:
        gram += block.T @ block
    values, vectors = eigh(gram)
    roots = xp.sqrt(1 + positive_part(values))
    if is_wide:
        return jacobian.T @ (vectors / xp.sqrt(roots * (1 + roots)))
    return vectors * xp.sqrt(1 - 1 / roots)


def _until_square(row_blocks: Iterator[Array]) -> Array:
    """Stack blocks until they have as many rows as columns, or run out."""
    first, height = [], 0
    for block in row_blocks:
        first.append(block)
        height += block.shape[0]
        if height >= block.shape[1]:
            break
    return namespace(first[0]).concat(first)


def newton_cost(lagrangian: Lagrangian, point: Point) -> float:
    """Return about how many operations `newton` takes, or infinity if it is of no use."""
    n_variables = math.prod(point.factor.shape)
    _, n_curved = _sample_size(lagrangian.program, lagrangian.curvatures(point), n_variables)
    n_curved += sum(penalty.n_curved(pull) for penalty, pull in lagrangian.pulls(point))
    if not 0 < n_curved * n_variables <= _MAX_JACOBIAN:
        return math.inf
    smaller = min(n_curved, n_variables)
    return n_curved * n_variables * (2 * smaller + 300) + 10 * smaller**3


def _sample_size(program: Program, curvatures: Slopes, n_variables: int) -> tuple[int, float]:
    """Return the stride at which to take the comparisons on their margin, and how many that is."""
    # Where a loss couples its comparisons, as a norm does, none can stand for the others.
    n_coupled, n_separable = (
        program.total(partial(_count_positive, is_separable), curvatures)
        for is_separable in (False, True)
    )
    stride = max(int(n_separable / (_ROWS_PER_VARIABLE * max(n_variables, 1))), 1)
    return stride, n_coupled + n_separable / stride


def _thinned(stride: int, term: BoundTerm, curvatures: Array) -> Array:
    """Let one in `stride` of the positive curvatures stand for the others."""
    if not term.loss.is_separable:
        return curvatures
    xp = namespace(curvatures)
    counts = xp.cumulative_sum(xp.astype(curvatures > 0, xp.int32), dtype=xp.int32)
    return xp.where(counts % stride == 1, stride * curvatures, xp.zeros_like(curvatures))


def _count_positive(is_separable: bool, term: BoundTerm, values: Array) -> int:
    return count_true(values > 0) if term.loss.is_separable == is_separable else 0
