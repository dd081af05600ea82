"""Published objectives, declared to the letter and with no hidden scaling."""

from convexdml._pickles import publish
from convexdml.objectives._neighbors import lmnn, mlr
from convexdml.objectives._pairwise import itml, ldml, mmc, online_reg
from convexdml.objectives._papers import bilinear, lrsml, mdml

__all__ = ["bilinear", "itml", "ldml", "lmnn", "lrsml", "mdml", "mlr", "mmc", "online_reg"]

publish(globals())
