"""The mean and the scatter of rows, summed over blocks or shards."""

from dataclasses import dataclass

import numpy as np

from convexdml._base.backend import Data, Floats
from convexdml._base.linalg import nearest_psd
from convexdml._base.stored import parts_of


@dataclass(frozen=True, eq=False)
class Moments:
    """The sums of squares about the mean: of each feature, or the whole (d, d) matrix."""

    count: int
    mean: Floats
    scatter: Floats

    @classmethod
    def of(cls, rows: Data, *, full: bool) -> "Moments":
        d = rows.shape[1]
        nothing = cls(0, np.zeros(d), np.zeros((d, d) if full else d))
        return sum((cls._of_block(part, full) for part in parts_of(rows)), nothing)

    @classmethod
    def _of_block(cls, block: Floats, full: bool) -> "Moments":
        mean = block.mean(axis=0, dtype=np.float64)
        centered = block - mean
        scatter = centered.T @ centered if full else np.square(centered, out=centered).sum(axis=0)
        return cls(len(block), mean, scatter)

    def stand_in(self, *, center: bool) -> Floats:
        """Return d rows Z with ``Z'Z = X'X``, where X are the rows, less their mean if asked."""
        offset = 0.0 if center else self.count * np.outer(self.mean, self.mean)
        return np.asarray(nearest_psd(self.scatter + offset).factor().T)

    def __add__(self, other: "Moments") -> "Moments":
        if other.count == 0:
            return self
        # Merging about the means keeps the digits that raw sums of squares would lose.
        count, shift = self.count + other.count, other.mean - self.mean
        between = np.outer(shift, shift) if self.scatter.ndim == 2 else shift**2
        scatter = self.scatter + other.scatter + between * (self.count * other.count / count)
        return Moments(count, self.mean + shift * (other.count / count), scatter)
