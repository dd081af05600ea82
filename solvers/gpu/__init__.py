"""The parts of `solvers.gpu_check`. They import neither click nor CVXPY."""
