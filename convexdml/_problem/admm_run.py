"""The variables of a linearized ADMM run, in the notation of Liu et al. (2015)."""

from dataclasses import dataclass

from convexdml._base.backend import Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AdmmRun:
    """The last iterate of `LinearizedADMM`, and on request the path that led to it.

    The method solves ``min sum_i weight_i loss(Z_i) + <C, W> + R(W)`` subject to ``Z = t(W)``,
    where ``t(W)`` holds the loss arguments of all terms that are not linear, one after another.
    For LRSML, Z and Lambda are the paper's n x n matrices, flattened by rows.

    Attributes
    ----------
    rows : ndarray or sparse matrix of shape (n, m)
        The rows in the coordinates of W: the paper's X-tilde, transposed.
    W : ndarray of shape (m, m)
        The reduced matrix.
    Z, Lambda : ndarray of shape (n_comparisons,)
        The split variable and its multiplier, whose sign is opposite to that of `Dual`.
    rho, tau : float
        The penalty and the step size. Where the weights within a term differ, a comparison's
        own penalty is rho times its weight over their mean. With `is_whitened`, tau belongs to
        the whitened problem, and rho may be the last of several.
    is_split : bool
        Whether W has a second copy for a norm of entries, which the paper's Lemma 2 does not cover.
    is_whitened : bool
        Whether the steps were taken in a whitened basis, and so not as printed. W is given in
        the coordinates of `rows` in any case.
    path : tuple of (W, Lambda)
        Consecutive iterates from the start. It is empty unless ``record`` was set.
    """

    rows: Floats
    W: Floats
    Z: Floats
    Lambda: Floats
    rho: float
    tau: float
    is_split: bool = False
    is_whitened: bool = False
    path: tuple[tuple[Floats, Floats], ...] = ()
