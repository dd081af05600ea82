"""Comparisons: linear maps from the matrix M to numbers, such as the distances of pairs."""

from convexdml.comparisons._base import Comparisons
from convexdml.comparisons._differences import Quadruplets, Triplets
from convexdml.comparisons._distances import Distances
from convexdml.comparisons._similarities import AllSimilarities, Similarities

__all__ = ["AllSimilarities", "Comparisons", "Distances", "Quadruplets", "Similarities", "Triplets"]
