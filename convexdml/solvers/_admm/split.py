"""Linearized ADMM with a second copy N of the matrix, which carries a norm of entries.

Thresholding and then projecting is not the proximal step of such a norm among semidefinite
matrices. So W keeps the cone, N keeps the norm, and a multiplier Y ties them together::

    minimise  losses(Z) + <C, M> + R(N)   subject to   Z = t(M),  N = M,  M = T W T',  W >= 0

T whitens the data, which the cone does not mind and the norm would. The steps are those of the
paper, in the primal-dual order of Chambolle and Pock (2011), accelerated by the reflected and
restarted Halpern iteration of Lu and Yang (2024).
"""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from convexdml._base.backend import Array, cast
from convexdml._base.entrywise import add_scaled, towards
from convexdml._base.linalg import Spectrum, eigh, inner, read_eigh, symmetrize
from convexdml._program.in_memory import InMemoryProgram
from convexdml.regularizers._norms import GroupNorm
from convexdml.solvers._admm.coupling import Coupling, Iterate
from convexdml.solvers._admm.step_sizes import DampedNorm, balanced
from convexdml.solvers._driver.steps import Start
from convexdml.solvers._identity_start import best_identity

_NORM = DampedNorm()
# The share of the step limit that goes to the losses. The rest goes to the copy.
_LOSS_SHARE = 0.5
# Full whitening, at 1/2, would suit the losses and leave all the bad conditioning to the copy.
_WHITENING_POWER = 0.4
_RIDGE = 1e-12

_RESTART_INTERVAL = 10
_SUFFICIENT_DECAY, _NECESSARY_DECAY, _LONGEST_SHARE = 0.2, 0.8, 0.36


class _SplitState(NamedTuple):
    """The variables. `rotated_multiplier` is Y in the eigenbasis of the whitening."""

    whitened: Array
    copy: Array
    rotated_multiplier: Array
    arguments: list[Array]
    slopes: list[Array]

    def reflect(self, image: "_SplitState", anchor: "_SplitState", age: int) -> "_SplitState":
        """Return the reflection through `image`, drawn towards `anchor` less as it ages."""
        pull = 1 / (age + 1)

        def mix(own: Array, imaged: Array, anchored: Array) -> Array:
            return towards(towards(own, imaged, 2.0), anchored, pull)

        return _SplitState(
            mix(self.whitened, image.whitened, anchor.whitened),
            mix(self.copy, image.copy, anchor.copy),
            mix(self.rotated_multiplier, image.rotated_multiplier, anchor.rotated_multiplier),
            list(map(mix, self.arguments, image.arguments, anchor.arguments)),
            list(map(mix, self.slopes, image.slopes, anchor.slopes)),
        )


class SplitForm:
    """The iteration with two copies. Its whitening and step limit are found in float64."""

    def __init__(self, program: InMemoryProgram) -> None:
        self.program = program

    @cached_property
    def whitening(self) -> Spectrum:
        """The scales and the orthonormal axes whose product is T."""
        program, xp = self.program, self.program.backend.xp
        values, vectors = eigh(program.linear + program.scatter)
        ridge = program.regularizer.weight + _RIDGE * float(values[-1])
        return Spectrum((xp.maximum(values, 0.0) + ridge) ** -_WHITENING_POWER, vectors)

    @cached_property
    def squared_norm(self) -> float:
        """The square of the norm of A, after whitening and damping, over its share."""
        program, coupling = self.program, Coupling(self.program)
        frame = self.whitening.vectors * self.whitening.values

        def normal(matrix: Array) -> Array:
            return frame.T @ coupling.normal(matrix, frame) @ frame

        return _NORM.squared_norm_of(normal, program) / _LOSS_SHARE

    def iterates(
        self, coupling: Coupling, start: Start, rho: float, tau: float, *, adapt: bool
    ) -> Iterator[tuple[Iterate, float]]:
        """Yield the start and then each iterate, with the penalty of the moment."""
        steps = _Steps(self, coupling, rho, tau)
        point, iterate = steps.start(start)
        yield iterate, rho
        anchor, age = point, 0
        first_residual = last_residual = math.inf
        for n_iter in itertools.count(1):
            image, iterate = steps.take(point)
            yield iterate, steps.rho
            age += 1
            if age == 1:
                first_residual = last_residual = steps.distance(point, image)
            elif age % _RESTART_INTERVAL == 0:
                residual = steps.distance(point, image)
                if (
                    residual <= _SUFFICIENT_DECAY * first_residual
                    or last_residual < residual <= _NECESSARY_DECAY * first_residual
                    or age >= _LONGEST_SHARE * n_iter
                ):
                    steps.rebalance(anchor, image, adapt_rho=adapt)
                    point, anchor, age = image, image, 0
                    continue
                last_residual = residual
            point = point.reflect(image, anchor, age)


class _Steps:
    """One step on all variables, and the two step sizes that balance them."""

    def __init__(self, form: SplitForm, coupling: Coupling, rho: float, tau: float) -> None:
        program = self._program = coupling.program
        assert isinstance(program.regularizer, GroupNorm)
        self._regularizer = program.regularizer
        self._exact, self._coupling, self._xp = form.program, coupling, program.backend.xp
        self._scales, self._axes = (cast(part, program.dtype) for part in form.whitening)
        self._frame = self._axes * self._scales
        self._stretch = self._scales[:, None] * self._scales
        self.rho, self._tau = rho, tau
        self._copy_step = tau / rho * float(self._xp.mean(self._stretch)) ** 2

    def start(self, start: Start) -> tuple[_SplitState, Iterate]:
        program = self._program
        spectrum = start.spectrum or eigh(best_identity(self._exact))
        factor = cast(spectrum.factor(), program.dtype)
        matrix, arguments = factor @ factor.T, program.arguments(factor)
        slopes = self._coupling.first_slopes(start)
        weight = self._regularizer.weight
        if size := self._regularizer.value(matrix) / weight:
            self._copy_step = size / (weight * program.order)
        self._set_resistance()
        # At an optimum, Y points along the large entries and cancels the gradient at the others.
        gradient = program.linear + program.adjoint(slopes)
        guess = 100 * matrix / self._copy_step - gradient if start.matrix is None else start.matrix
        guess = self._regularizer.project(cast(guess, program.dtype), weight)
        point = _SplitState(
            self._rotate(matrix) / self._stretch, matrix, self._rotate(guess), arguments, slopes
        )
        return point, Iterate(factor, arguments, arguments, slopes, slopes, guess)

    def take(self, point: _SplitState) -> tuple[_SplitState, Iterate]:
        program, step = self._program, self._tau / self.rho
        gradient = self._rotate(program.linear + program.adjoint(point.slopes))
        gradient = self._stretch * symmetrize(gradient + point.rotated_multiplier)
        root = _NORM.project(read_eigh(add_scaled(point.whitened, -step, gradient)), point.whitened)
        whitened, factor = root @ root.T, self._frame @ root

        shifted = self._axes @ point.rotated_multiplier @ self._axes.T
        shifted += point.copy / self._copy_step
        norm_multiplier = self._regularizer.project(shifted, self._regularizer.weight)
        copy = self._copy_step * (shifted - norm_multiplier)

        arguments = program.arguments(factor)
        copies, slopes = self._coupling.step(
            [2 * new - old for new, old in zip(arguments, point.arguments, strict=True)],
            point.slopes,
            self.rho,
        )
        mismatch = self._stretch * (2 * whitened - point.whitened)
        mismatch -= self._rotate(2 * copy - point.copy)
        rotated_multiplier = point.rotated_multiplier + mismatch / self._resistance
        return (
            _SplitState(whitened, copy, rotated_multiplier, arguments, slopes),
            Iterate(factor, arguments, copies, slopes, slopes, norm_multiplier),
        )

    def distance(self, first: _SplitState, second: _SplitState) -> float:
        """Return the distance in the norm that the step sizes define."""
        primal, dual, copy, copy_dual = self._squared_moves(first, second)
        step = self._tau / self.rho
        total = primal / step + dual * step + copy / self._copy_step + copy_dual * self._copy_step
        return math.sqrt(total)

    def rebalance(self, first: _SplitState, second: _SplitState, *, adapt_rho: bool) -> None:
        """Move the step sizes towards those under which the two points are closest."""
        primal, dual, copy, copy_dual = self._squared_moves(first, second)
        if adapt_rho:
            self.rho = self._tau / balanced(self._tau / self.rho, primal, dual)
        self._copy_step = balanced(self._copy_step, copy, copy_dual)
        self._set_resistance()

    def _set_resistance(self) -> None:
        """Find what divides the step of Y. It changes only with the two step sizes."""
        step = self._tau / self.rho
        self._resistance = step / (1 - _LOSS_SHARE) * self._stretch**2 + self._copy_step

    def _squared_moves(
        self, first: _SplitState, second: _SplitState
    ) -> tuple[float, float, float, float]:
        """Return how far W, its multipliers, N and its multiplier moved."""
        whitened, copy, multiplier = (a - b for a, b in zip(first[:3], second[:3], strict=True))
        stretched = self._stretch * multiplier
        dual = inner(stretched, stretched) / (1 - _LOSS_SHARE)
        dual += self._coupling.squared_multiplier_move(first.slopes, second.slopes) / self._tau
        return (
            _NORM.squared(whitened),
            float(dual),
            float(inner(copy, copy)),
            float(inner(multiplier, multiplier)),
        )

    def _rotate(self, matrix: Array) -> Array:
        return self._axes.T @ matrix @ self._axes
