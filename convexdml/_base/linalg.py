"""Dense linear algebra on any backend."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convexdml._base import cuda
from convexdml._base.backend import Array, Backend, Floats, is_on_host, namespace, to_host
from convexdml._base.entrywise import can_fuse, fuse

EPSILON = float(np.finfo(np.float64).eps)

# Squaring a matrix squares its condition number. Above this ratio of eigenvalues, a Gram matrix
# still gives singular vectors that are orthonormal to about 1e-10.
GRAM_RESOLUTION = 1e-6
_WORTH_ROUGH_EIGH = 256
# An inner product on a GPU is shared among warps, of which this many fill a card.
_NUMBERS_A_WARP, _MOST_WARPS = 256, 4096


class Spectrum(NamedTuple):
    """The matrix ``vectors @ diag(values) @ vectors.T``, with orthonormal `vectors`.

    `to_dense` and `factor` also take `values` on the host beside `vectors` on a device.
    """

    values: Array
    vectors: Array

    def to_dense(self) -> Array:
        return self._scaled(self.values) @ self.vectors.T

    def factor(self) -> Array:
        """Return F with ``F @ F.T`` equal to the matrix."""
        return self._scaled(namespace(self.values).sqrt(self.values))

    def select(self, keep: Array) -> "Spectrum":
        """Return the eigenpairs at which `keep` is true."""
        chosen = true_positions(keep)
        take = namespace(keep).take
        return Spectrum(take(self.values, chosen), take(self.vectors, chosen, axis=1))

    def _scaled(self, scales: Array) -> Array:
        is_apart = is_on_host(scales) and not is_on_host(self.vectors)
        return self.vectors * (Backend.of(self.vectors).upload(scales) if is_apart else scales)


def read_numbers(numbers: Sequence[Any]) -> list[float]:
    """Return numbers that may be on a device. It is waited for once, and not for each."""
    waiting = [number for number in numbers if not is_on_host(number)]
    if len(waiting) < 2:
        return list(map(float, numbers))
    values = iter(to_host(namespace(waiting[0]).stack(waiting)).tolist())
    return [float(number) if is_on_host(number) else next(values) for number in numbers]


def read_inners(pairs: Sequence[tuple[Array, Array]]) -> Floats:
    """Return the inner product of each pair of arrays on the host, with one wait for a device."""
    if is_on_host(pairs[0][0]):
        return np.array([inner(*pair) for pair in pairs], dtype=np.float64)
    return np.asarray(to_host(_inners(pairs)), dtype=np.float64)


def _inners(pairs: Sequence[tuple[Array, Array]]) -> Array:
    """Return a vector of inner products. On a GPU, each takes one launch and all share one sum."""
    like = pairs[0][0]
    xp = namespace(like)
    if not all(can_fuse(*pair) and pair[0].dtype == like.dtype for pair in pairs):
        return xp.stack([inner(*pair) for pair in pairs])
    n_parts = min(max(left.size for left, _ in pairs) // _NUMBERS_A_WARP + 1, _MOST_WARPS)
    parts = xp.empty((len(pairs), n_parts), dtype=like.dtype, device=like.device)
    for row, pair in enumerate(pairs):
        arguments = *map(cuda.packed, pair), pair[0].size, parts[row, :], n_parts
        cuda.launch("inner_parts", arguments, n_parts, cuda.lanes_for(_NUMBERS_A_WARP))
    return xp.sum(parts, axis=1)


def count_true(mask: Array) -> int:
    """Return how many entries of a boolean array are true."""
    return int(namespace(mask).count_nonzero(mask))


def true_positions(mask: Array) -> Array:
    """Return where a boolean vector is true. Only the count leaves the device."""
    xp = namespace(mask)
    if xp is np:
        return np.flatnonzero(mask)
    return xp.argsort(xp.astype(~mask, xp.int8), stable=True)[: count_true(mask)]


def scatter(target: Array, positions: Array, values: Array) -> Array:
    """Return a vector with `values` at its ascending `positions`. It may be `target` itself."""
    xp, count = namespace(target), positions.shape[0]
    if xp is np:
        target[positions] = values
    elif cuda.owns(target):
        values = cuda.packed(xp.astype(values, target.dtype, copy=False))
        positions = cuda.packed(xp.astype(positions, xp.int64, copy=False))
        cuda.launch("scatter", (target, positions, values, count), count)
    elif count:
        # The array API cannot write to listed positions, so each entry looks for its own.
        every = xp.arange(target.shape[0], dtype=positions.dtype, device=target.device)
        places = xp.minimum(xp.searchsorted(positions, every), count - 1)
        return xp.where(xp.take(positions, places) == every, xp.take(values, places), target)
    return target


def eigh(matrix: Array) -> Spectrum:
    """Return the eigenpairs of a symmetric matrix, in ascending order."""
    if matrix.shape[0] == 0:
        return Spectrum(namespace(matrix).sum(matrix, axis=0), matrix)
    values, vectors = namespace(matrix).linalg.eigh(matrix)
    _check_spectrum(matrix, values, vectors)
    return Spectrum(values, vectors)


def read_eigh(matrix: Array) -> Spectrum:
    """Do as `eigh`, but return the values on the host.

    The check of a device's answer waits for it anyway, and on the host a formula starts no kernel.
    """
    if matrix.shape[0] == 0:
        return Spectrum(to_host(eigh(matrix).values), matrix)
    values, vectors = namespace(matrix).linalg.eigh(matrix)
    return Spectrum(_check_spectrum(matrix, values, vectors, read=True), vectors)


def rough_eigh(matrix: Array) -> Spectrum:
    """Do as `read_eigh`, but decompose a large float32 matrix in float32, in half the time.

    `numpy.linalg.eigh` converts it to float64. SciPy's does not, but it has a second BLAS, whose
    threads compete with NumPy's. So this calls the routine behind NumPy's, where that exists.
    """
    routine = getattr(getattr(np.linalg, "_umath_linalg", None), "eigh_lo", None)
    is_single = isinstance(matrix, np.ndarray) and matrix.dtype == np.float32
    if routine is None or not is_single or len(matrix) < _WORTH_ROUGH_EIGH:
        return read_eigh(matrix)
    values, vectors = routine(matrix, signature="f->ff")
    return Spectrum(values, vectors) if np.isfinite(values).all() else eigh(matrix)


def eigvalsh(matrix: Array) -> Array:
    """Return the eigenvalues of a symmetric matrix, in ascending order."""
    values = namespace(matrix).linalg.eigvalsh(matrix)
    _check_spectrum(matrix, values)
    return values


def _check_spectrum(
    matrix: Array, values: Array, vectors: Array | None = None, *, read: bool = False
) -> Array:
    """Raise if a device's decomposition lost the matrix's norm. LAPACK reports its own failures.

    Return the values, which with `read` come to the host in the check's own transfer.
    """
    xp, count = namespace(matrix), values.shape[0]
    if xp is np:
        return values
    # cuSOLVER answers in column order, so the transpose is flattened without a copy.
    parts = [matrix, values] if vectors is None else [matrix, values, vectors.T]
    sums = _inners([(part, part) for part in parts])
    numbers = to_host(xp.concat([sums, values]) if read else sums)
    norm, squares, *lengths = numbers[: len(parts)].tolist()
    limits = xp.finfo(matrix.dtype)
    tiny = float(limits.smallest_normal)
    if not tiny**0.5 < norm < tiny**-0.5:
        # The squares may have overflowed or vanished.
        unit = xp.max(xp.abs(matrix)) + tiny
        norm, squares = read_inners([(part / unit,) * 2 for part in (matrix, values)]).tolist()
        error = abs(squares - norm) / max(norm, 1.0)
    else:
        error = abs(squares - norm) / norm
    error += sum(abs(each / count - 1) for each in lengths)
    if not error <= 8 * float(limits.eps) ** 0.5:
        raise np.linalg.LinAlgError("the device's eigensolver returned a wrong result")
    return numbers[len(parts) :] if read else values


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the thin singular value decomposition, in descending order."""
    left, values, right = namespace(matrix).linalg.svd(matrix, full_matrices=False)
    _check_spectrum(matrix, values, left)
    return left, values, right


def qr(matrix: Array, mode: str = "reduced") -> tuple[Array, Array]:
    """Return the QR decomposition."""
    orthonormal, triangle = namespace(matrix).linalg.qr(matrix, mode=mode)
    return orthonormal, triangle


def inner(left: Array, right: Array) -> Array:
    """Return the sum of the entrywise products, which stays on the device."""
    xp = namespace(left)
    return xp.reshape(left, (-1,)) @ xp.reshape(right, (-1,))


def row_products(left: Array, right: Array) -> Array:
    """Return the inner product of each row of `left` with that row of `right`."""
    xp = namespace(left)
    # On a GPU, vecdot becomes one tiny matrix product for each row.
    return np.vecdot(left, right) if xp is np else xp.sum(left * right, axis=1)


def stacked_products(left: Array, right: Array) -> Array:
    """Return ``left @ right`` for two stacks of matrices, one of whose three sizes is tiny."""
    xp = namespace(left)
    # A GPU's batched product is tiled for larger matrices than these.
    return left @ right if xp is np else xp.sum(left[..., None] * right[:, None, :, :], axis=2)


def quadratic_forms(matrix: Array, columns: Array) -> Array:
    """Return ``f' matrix f`` for each column f."""
    return namespace(columns).sum(columns * (matrix @ columns), axis=0)


def clip(values: Array, low: float, high: float) -> Array:
    """Limit `values` to an interval, without the synchronisation of the standard's clip."""
    if can_fuse(values):
        return fuse("clip", (values,), (low, high))[0]
    xp = namespace(values)
    return np.clip(values, low, high) if xp is np else xp.minimum(xp.maximum(values, low), high)


def sign(values: Array) -> Array:
    """Return -1, 0 or 1 for each number, without the synchronisation of the standard's sign."""
    xp = namespace(values)
    if xp is np:
        return np.sign(values)
    return xp.copysign(xp.astype(values != 0, values.dtype), values)


def positive_part(values: Array) -> Array:
    """Return ``max(values, 0)``."""
    return namespace(values).maximum(values, 0.0)


def symmetrize(matrix: Array) -> Array:
    """Return the symmetric part of a square matrix."""
    return (matrix + matrix.T) / 2


def nearest_psd(matrix: Array) -> Spectrum:
    """Return the positive semidefinite matrix nearest to a symmetric one."""
    values, vectors = eigh(matrix)
    return Spectrum(positive_part(values), vectors)


def factor_spectrum(factor: Array) -> Spectrum:
    """Return the eigenpairs of ``factor @ factor.T`` that its columns span."""
    xp = namespace(factor)
    if factor.shape[1] == 0:
        return Spectrum(xp.sum(factor, axis=0), factor)
    values, rotation = eigh(factor.T @ factor)
    if float(values[0] - GRAM_RESOLUTION * values[-1]) > 0:
        return Spectrum(values, factor @ (rotation / xp.sqrt(values)))
    vectors, singular_values, _ = svd(factor)
    return Spectrum(singular_values**2, vectors)


def complete_basis(vectors: Array) -> Array:
    """Return orthonormal columns that span what the orthonormal `vectors` do not."""
    order, count = vectors.shape
    if count == 0:
        return Backend.of(vectors).eye(order)
    return qr(vectors, mode="complete")[0][:, count:] if count < order else vectors[:, :0]


def equilibrated_eigh(matrix: Array) -> Spectrum:
    """Return (values, T) with ``T.T @ matrix @ T = diag(values)``, whatever the units.

    The matrix is scaled to a unit diagonal first, so T is not orthonormal, and a value is small
    only where rows depend on each other.
    """
    xp = namespace(matrix)
    diagonal = xp.linalg.diagonal(matrix)
    scales = 1 / xp.sqrt(xp.where(diagonal > 0, diagonal, xp.ones_like(diagonal)))
    values, vectors = eigh(matrix * scales[:, None] * scales)
    return Spectrum(values, vectors * scales[:, None])


def count_null(values: Array) -> int:
    """Return how many of the ascending eigenvalues of an equilibrated matrix are rounding."""
    xp = namespace(values)
    rounding = 64 * EPSILON * xp.maximum(values[-1], 1.0)
    return count_true(values <= rounding)


def whitener(matrix: Array) -> Array:
    """Return T with ``T.T @ matrix @ T = I``, leaving out the null space of the matrix."""
    values, vectors = equilibrated_eigh(matrix)
    null = count_null(values)
    if null == values.shape[0]:
        return vectors[:, :0]
    return vectors[:, null:] / namespace(matrix).sqrt(values[null:])


def lower_inverse(triangle: Array) -> Array:
    """Return the inverse of a lower triangular matrix.

    NumPy has only a general inverse, so a large one is built from those of its two halves.
    """
    order, half = triangle.shape[0], triangle.shape[0] // 2
    if order <= 128 or not isinstance(triangle, np.ndarray):
        return namespace(triangle).linalg.inv(triangle)
    top, bottom = lower_inverse(triangle[:half, :half]), lower_inverse(triangle[half:, half:])
    corner = -bottom @ (triangle[half:, :half] @ top)
    return np.block([[top, np.zeros_like(corner.T)], [corner, bottom]])


def is_definite(matrix: Array) -> bool:
    """Return whether a symmetric matrix has a Cholesky factor."""
    xp = namespace(matrix)
    try:
        return bool(xp.all(xp.isfinite(xp.linalg.cholesky(matrix))))
    except np.linalg.LinAlgError:
        return False


def definite_whitener(matrix: Array) -> Array:
    """Return a square T with ``T.T @ matrix @ T`` near I, for a matrix that is nearly definite."""
    xp = namespace(matrix)
    try:
        return lower_inverse(xp.linalg.cholesky(matrix)).T
    except np.linalg.LinAlgError:
        values, vectors = equilibrated_eigh(matrix)
        return vectors / xp.sqrt(xp.maximum(xp.abs(values), 1e-12))
