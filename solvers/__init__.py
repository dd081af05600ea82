"""Benchmarks of the scalable solvers on large data. Not installed with the package."""
