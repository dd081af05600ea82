"""The two papers' experiments: ``python -m verification.studies --help``."""
