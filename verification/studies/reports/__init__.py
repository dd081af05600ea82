"""Each study's report: from a frame with a row for each cell, to paragraphs of Markdown."""

from verification.studies.reports._classification import classification
from verification.studies.reports._imbalance import imbalance
from verification.studies.reports._retrieval import retrieval
from verification.studies.reports._variants import variants

__all__ = ["classification", "imbalance", "retrieval", "variants"]
