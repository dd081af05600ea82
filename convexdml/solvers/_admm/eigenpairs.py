"""The positive eigenpairs of a matrix that changes little from one iteration to the next."""

from collections.abc import Callable
from typing import NamedTuple

from convexdml._base.backend import Array, namespace
from convexdml._base.linalg import Spectrum, positive_part, qr, read_eigh, symmetrize

# So many vectors are followed beyond the positive ones, to see an eigenvalue as it rises.
_SPARE = 6
# Above this share of all vectors, following some costs as much as finding all.
_LARGEST_SHARE = 1 / 6
# A vector that is orthogonal to all that are followed would never be found. So these
# iterations find all.
_REFRESHES = frozenset(4**power for power in range(3, 16))


class Implicit(NamedTuple):
    """A symmetric matrix that is cheap to apply, and dear to form."""

    times: Callable[[Array], Array]
    to_dense: Callable[[], Array]
    depths: Array
    """Minus the diagonal, roughly, away from the leading vectors."""


def leading_eigenpairs(
    matrix: Implicit, earlier: Spectrum | None, rank: int, n_iter: int
) -> Spectrum:
    """Return ascending eigenpairs that hold the positive ones, of which there were `rank`.

    Where those are few, one step of Davidson's method corrects the earlier vectors. That takes
    products and no partial eigensolver, and its error vanishes as the matrix settles. The values
    are on the host.
    """
    count, is_refresh = rank + _SPARE, n_iter in _REFRESHES
    if earlier is None or is_refresh or count > _LARGEST_SHARE * earlier.vectors.shape[0]:
        return read_eigh(symmetrize(matrix.to_dense()))
    count = min(count, earlier.vectors.shape[1])
    xp, vectors = namespace(earlier.vectors), earlier.vectors[:, -count:]
    images = matrix.times(vectors)
    overlaps = vectors.T @ images
    distances = positive_part(matrix.depths)[:, None] + positive_part(xp.linalg.diagonal(overlaps))
    distances += 1e-3 * xp.mean(distances) + float(xp.finfo(distances.dtype).smallest_normal)
    corrections = (images - vectors @ overlaps) * (xp.min(distances) / distances)
    added = qr(xp.concat([vectors, corrections], axis=1))[0][:, count:]
    basis = xp.concat([vectors, added], axis=1)
    projected = basis.T @ xp.concat([images, matrix.times(added)], axis=1)
    values, rotation = read_eigh(symmetrize(projected))
    return Spectrum(values, basis @ rotation)
