"""The scikit-learn estimators. Each scales the data, declares a problem and calls `solve`."""

from convexdml.estimators._adapter.estimator import RetrievalAdapter
from convexdml.estimators._classifiers import PairClassifier, TripletClassifier
from convexdml.estimators._closed_forms import GMML, KISSME
from convexdml.estimators._learner_cv.estimator import MetricLearnerCV
from convexdml.estimators._lrsml import LRSML
from convexdml.estimators._nca import NCA
from convexdml.estimators._neighbors import LMNN, MLR
from convexdml.estimators._pairwise import ITML, LDML, MDML, MMC, OnlineReg

__all__ = [
    "GMML",
    "ITML",
    "KISSME",
    "LDML",
    "LMNN",
    "LRSML",
    "MDML",
    "MLR",
    "MMC",
    "NCA",
    "MetricLearnerCV",
    "OnlineReg",
    "PairClassifier",
    "RetrievalAdapter",
    "TripletClassifier",
]
