"""The run on a block-diagonal M, whose factor is square in each block."""

from collections.abc import Generator

from convexdml._base.linalg import Spectrum, count_true, positive_part
from convexdml.solvers._driver.steps import Feedback, Step
from convexdml.solvers._factored.lagrangian import Lagrangian, Point
from convexdml.solvers._factored.model import CurvatureModel
from convexdml.solvers._factored.rank import full_rank_start, is_dying, step_lengths
from convexdml.solvers._factored.run import Run, finite


class BlockRun(Run):
    """A column that is not needed is set to zero. No step moves it, until a cycle revives it."""

    def _cold_start(self) -> Generator[Step, Feedback | None, Spectrum]:
        yield from ()
        return full_rank_start(self.exact, self.exact)

    def _refit(
        self, lagrangian: Lagrangian, spectrum: Spectrum, end: Point | None
    ) -> tuple[Point, CurvatureModel]:
        layout, regularizer = self.exact.layout, lagrangian.regularizer
        if not count_true(spectrum.values > 0):
            spectrum = full_rank_start(self.exact, self.exact)
        point = end or finite(lagrangian.at(spectrum))
        model, xp = CurvatureModel.fit(lagrangian, point, spectrum), self.exact.backend.xp
        is_live = ~is_dying(spectrum, model, regularizer, self._negligible)
        if count_true(is_live & (spectrum.values > 0)):
            spectrum = spectrum._replace(values=spectrum.values * xp.astype(is_live, xp.float64))
        point = finite(lagrangian.at(spectrum))

        # A gradient step in M, along the directions in which the gradient is negative.
        slopes, frame = model.descent
        if (count := count_true(slopes < 0)) == 0:
            return point, model
        norms, curvature = layout.column_sums(frame**2), lagrangian.mean_curvature(point)
        steps, _ = step_lengths(
            -positive_part(-slopes), norms, count, model, regularizer, curvature
        )
        matrix, move = layout.compose(spectrum), layout.compose(Spectrum(steps, frame))
        for exponent in range(8):
            values, vectors = layout.eigh(matrix + 0.1**exponent * move)
            grown = lagrangian.at(Spectrum(positive_part(values), vectors))
            if grown.value <= point.value + point.rounding:
                return grown, model
        return point, model
