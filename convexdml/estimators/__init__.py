"""The scikit-learn estimators. Each scales the data, declares a problem and calls `solve`."""

from convexdml.estimators._adapter.estimator import RetrievalAdapter
from convexdml.estimators._classifiers import PairClassifier, TripletClassifier
from convexdml.estimators._closed_forms import GMML, KISSME, LFDA, RCA
from convexdml.estimators._learner_cv.estimator import MetricLearnerCV
from convexdml.estimators._lrsml import LRSML
from convexdml.estimators._nca import NCA
from convexdml.estimators._neighbors import LMNN, MLR
from convexdml.estimators._pairwise import ITML, LDML, MDML, MMC, OnlineReg
from convexdml.estimators._scml import SCML
from convexdml.estimators._sdml import SDML

__all__ = [
    "GMML",
    "ITML",
    "KISSME",
    "LDML",
    "LFDA",
    "LMNN",
    "LRSML",
    "MDML",
    "MLR",
    "MMC",
    "NCA",
    "RCA",
    "SCML",
    "SDML",
    "MetricLearnerCV",
    "OnlineReg",
    "PairClassifier",
    "RetrievalAdapter",
    "TripletClassifier",
]
