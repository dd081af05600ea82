"""Solvers. Pass one to `solve` by its name, or as an object to set its options."""

from convexdml.solvers._admm import LinearizedADMM
from convexdml.solvers._base import Solver
from convexdml.solvers._cvxpy import CVXPY
from convexdml.solvers._factored import Factored
from convexdml.solvers._matrix_free import MatrixFree
from convexdml.solvers._oracle import Oracle
from convexdml.solvers._prox_ssd import ProxSSD
from convexdml.solvers._solve import solve, solve_path

__all__ = [
    "CVXPY",
    "Factored",
    "LinearizedADMM",
    "MatrixFree",
    "Oracle",
    "ProxSSD",
    "Solver",
    "solve",
    "solve_path",
]
