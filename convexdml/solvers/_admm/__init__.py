"""Linearized ADMM (Liu et al. 2015), for any loss."""

from convexdml.solvers._admm.solver import LinearizedADMM

__all__ = ["LinearizedADMM"]
