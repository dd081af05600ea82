"""What the parts of a run cost, in floating-point operations.

Costs are counted and never timed, so that a run can be repeated.
"""

from convexdml._program.program import Program

_COMPARISON = 300
_COLUMN_OF_COMPARISON = 12
_INTERPRETER = 1e7
_STEPS_A_BLOCK_CYCLE = 3


def step_cost(program: Program, rank: int) -> float:
    """Return the cost of one evaluation of the Lagrangian, and of the step that follows."""
    if not program.layout.is_whole:
        return _block_step_cost(program)
    own_rows = 4 * rank * program.order * (program.n_rows - program.n_fixed_rows)
    return fixed_step_cost(program, rank) + own_rows + _comparisons_cost(program, rank)


def fixed_step_cost(program: Program, rank: int) -> float:
    """Return the part of a step that does not shrink with the number of comparisons."""
    if not program.layout.is_whole:
        return _INTERPRETER
    return 4 * rank * program.order * (program.n_fixed_rows + program.order) + _INTERPRETER


def cycle_cost(program: Program) -> float:
    """Return the cost of fitting the model and of checking the gap."""
    if not program.layout.is_whole:
        return _STEPS_A_BLOCK_CYCLE * _block_step_cost(program)
    order = program.order
    return 16 * order**2 * (program.n_rows + 4 * order) + 5 * _comparisons_cost(program, order)


def residual_cost(program: Program) -> float:
    """Return the cost of the dual residual, in the precision of the steps."""
    order = program.order
    return order**2 * (program.n_rows + 6 * order) + _comparisons_cost(program, order) / 2


def is_large(program: Program) -> bool:
    """Return whether arithmetic, and not the interpreter, sets the pace."""
    smooth = program.smooth.cost(1) if program.smooth else 0.0
    products = program.n_rows * program.order * program.width
    return products + 50 * program.n_comparisons + smooth > _INTERPRETER


def _block_step_cost(program: Program) -> float:
    products = 4 * program.order * program.width * (program.n_rows + 5 * program.width)
    return products + _comparisons_cost(program, min(program.order, 128)) + _INTERPRETER


def _comparisons_cost(program: Program, rank: int) -> float:
    smooth = program.smooth.cost(rank) if program.smooth else 0.0
    return smooth + (_COMPARISON + _COLUMN_OF_COMPARISON * rank) * program.n_comparisons
