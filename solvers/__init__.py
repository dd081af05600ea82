"""The benchmarks: ``python -m solvers --help``. This folder is not installed."""
