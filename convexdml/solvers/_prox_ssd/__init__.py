"""Proximal stochastic subgradient descent (Xie et al. 2018)."""

from convexdml.solvers._prox_ssd.solver import ProxSSD

__all__ = ["ProxSSD"]
