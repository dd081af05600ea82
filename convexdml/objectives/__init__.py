"""Ready-made objectives, declared as their formulas say and with no hidden scaling."""

from convexdml.objectives._neighbors import lmnn, mlr
from convexdml.objectives._pairwise import itml, ldml, mmc, online_reg
from convexdml.objectives._papers import bilinear, lrsml, mdml
from convexdml.objectives._scml import scml
from convexdml.objectives._sdml import sdml
from convexdml.objectives._triplet_hinge import triplet_hinge

__all__ = [
    "bilinear",
    "itml",
    "ldml",
    "lmnn",
    "lrsml",
    "mdml",
    "mlr",
    "mmc",
    "online_reg",
    "scml",
    "sdml",
    "triplet_hinge",
]
