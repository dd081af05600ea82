"""What every loss and regulariser promises. A new one is found through ``__all__``."""

import inspect

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from convexdml import losses, objectives, regularizers, solve
from tests.problems import all_pairs, wine_rows

# Constructor arguments, by class name, where the defaults below will not do.
ARGUMENTS = {}
DEFAULT_ARGUMENTS = {losses: (), regularizers: (0.7,)}
# The interval of t to test, by class name, for a loss that is not finite everywhere.
DOMAINS = {"LogDetExcess": (0.05, 3.0), "LogDetShortfall": (0.05, 3.0)}
DEFAULT_DOMAIN = (-3.0, 3.0)
ORDER = 3


class SquaredDistanceToTwo(regularizers.SpectralRegularizer):
    """A user's own regulariser: ``weight * ||M - 2 I||_F^2``."""

    def penalty(self, p):
        return (p - 2) ** 2

    def slope(self, p):
        return 2 * (p - 2)

    def inverse_slope(self, g):
        return g / 2 + 2

    def shrink(self, v, t):
        return (v + 4 * t) / (1 + 2 * t)

    def expression(self, matrix):
        return cp.sum_squares(matrix - 2 * np.eye(matrix.shape[0]))


def instances(module):
    return [
        member(*ARGUMENTS.get(name, DEFAULT_ARGUMENTS[module]))
        for name in module.__all__
        if inspect.isclass(member := getattr(module, name)) and not inspect.isabstract(member)
    ]


def minimise(objective, constraints=()):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    problem.solve(solver="CLARABEL")
    assert problem.status == "optimal"
    return problem.value


class LossCase:
    """A loss as a function of a vector: the sum over the entries."""

    def __init__(self, loss):
        self.loss = loss
        self.name = type(loss).__name__
        self.subgradient, self.prox = loss.subgradient, loss.prox

    def point(self, rng):
        return rng.uniform(*DOMAINS.get(self.name, DEFAULT_DOMAIN), size=12)

    def anywhere(self, rng):
        return np.append(rng.uniform(*DEFAULT_DOMAIN, size=11), 0.0)

    def dual_point(self, rng):
        # A mixture of slopes is in the conjugate's domain, and need not be on its edge.
        share = rng.uniform(size=12)
        first, second = (self.subgradient(self.point(rng)) for _ in range(2))
        return share * first + (1 - share) * second

    def value(self, t):
        return float(np.sum(self.loss.value(t)))

    def conjugate(self, slopes):
        low, high = self.loss.slope_range
        assert np.all((low - 1e-12 <= slopes) & (slopes <= high + 1e-12))
        return float(np.sum(self.loss.conjugate(slopes)))

    def in_cvxpy(self):
        t = cp.Variable(12)
        return t, cp.sum(self.loss.to_cvxpy(t)), []


class RegularizerCase:
    """A spectral regulariser on the semidefinite cone, or another one on all matrices."""

    def __init__(self, regularizer):
        self.regularizer = regularizer
        self.name = type(regularizer).__name__
        self.is_spectral = isinstance(regularizer, regularizers.SpectralRegularizer)
        self.value, self.subgradient = regularizer.value, regularizer.subgradient
        self.prox = regularizer.prox

    def point(self, rng):
        factor = rng.normal(size=(ORDER, ORDER))
        return factor @ factor.T / ORDER + 0.05 * np.eye(ORDER)

    def anywhere(self, rng):
        matrix = rng.normal(size=(ORDER, ORDER))
        return matrix + matrix.T if self.is_spectral else matrix

    def dual_point(self, rng):
        share = rng.uniform()
        first, second = (self.subgradient(self.point(rng)) for _ in range(2))
        return share * first + (1 - share) * second

    def conjugate(self, matrix):
        # A subgradient of the trace is on the edge of the domain, where rounding decides.
        return self.regularizer.conjugate((1 - 1e-12) * matrix)

    def in_cvxpy(self):
        matrix = cp.Variable((ORDER, ORDER), symmetric=self.is_spectral)
        return matrix, self.regularizer.to_cvxpy(matrix), [matrix >> 0] * self.is_spectral


LOSSES = [LossCase(loss) for loss in instances(losses)]
REGULARIZERS = [RegularizerCase(r) for r in (*instances(regularizers), SquaredDistanceToTwo(0.7))]


def each_of(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_discovery_finds_the_concrete_classes():
    names = {case.name for case in LOSSES + REGULARIZERS}
    assert names >= {"Hinge", "Linear", "CSFN", "CVND", "CLDD", "Trace", "LogDet", "L1", "L21"}


@each_of(LOSSES + REGULARIZERS)
class TestContract:
    def test_value_equals_the_cvxpy_form(self, case, rng):
        point = case.point(rng)
        variable, expression, _ = case.in_cvxpy()
        # Solved, not evaluated: a form may have variables of its own.
        least = minimise(expression, [variable == point])
        assert case.value(point) == pytest.approx(least, rel=1e-6, abs=1e-6)

    @pytest.mark.parametrize("step", [0.1, 2.0])
    def test_prox_equals_a_cvxpy_solve(self, case, step, rng):
        centre = case.anywhere(rng)
        variable, expression, constraints = case.in_cvxpy()
        least = minimise(step * expression + cp.sum_squares(variable - centre) / 2, constraints)
        nearest = case.prox(centre, step)
        assert_allclose(nearest, variable.value, atol=1e-3)
        reached = step * case.value(nearest) + np.sum((nearest - centre) ** 2) / 2
        assert reached == pytest.approx(least, rel=1e-6, abs=1e-6)

    def test_fenchel_young_inequality(self, case, rng):
        for _ in range(25):
            point, dual = case.point(rng), case.dual_point(rng)
            conjugate = case.conjugate(dual)
            assert np.isfinite(conjugate)
            assert case.value(point) + conjugate >= np.vdot(point, dual) - 1e-9

    def test_fenchel_young_equality_at_a_subgradient(self, case, rng):
        for _ in range(25):
            point = case.point(rng)
            dual = case.subgradient(point)
            total = case.value(point) + case.conjugate(dual)
            assert total == pytest.approx(np.vdot(point, dual), rel=1e-8, abs=1e-8)

    def test_arguments_are_left_alone(self, case, rng):
        point = case.point(rng)
        before = point.copy()
        case.value(point), case.prox(point, 0.5), case.conjugate(case.subgradient(point))
        assert np.array_equal(point, before)


@each_of(REGULARIZERS)
def test_conjugate_bounds_every_direction(case, rng):
    """Far outside a bounded domain, a finite conjugate would prove a false bound."""
    for size in (0.1, 1.0, 30.0):
        dual = size * case.anywhere(rng)
        conjugate = case.conjugate(dual)
        top = np.linalg.eigh(dual + dual.T)[1][:, -1]
        for length in (0.0, 1.0, 1e4):
            point = length * np.outer(top, top) + 0.1 * np.eye(ORDER)
            assert case.value(point) + conjugate >= np.vdot(point, dual) - 1e-6


@each_of(REGULARIZERS)
def test_rest_value_minimises_the_regularizer(case):
    _, expression, constraints = case.in_cvxpy()
    at_rest = case.value(case.regularizer.rest_value * np.eye(ORDER))
    assert at_rest == pytest.approx(minimise(expression, constraints), abs=1e-6)


def test_a_users_regularizer_works_with_both_solvers():
    X, y = wine_rows()
    problem = objectives.mdml(X, *all_pairs(y), regularizer=SquaredDistanceToTwo(0.01))
    reference, factored = (solve(problem, name, tol=1e-6) for name in ("cvxpy", "factored"))
    assert reference.status == factored.status == "optimal"
    assert factored.objective == pytest.approx(reference.objective, rel=2e-6)
