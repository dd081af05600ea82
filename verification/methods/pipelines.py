"""The methods that scikit-learn and the package already hold the parts of."""

from sklearn.decomposition import TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC

from convexdml import ITML
from verification.methods.subspaces import ClassMeans


def linear_svm() -> LinearSVC:
    """Return a one-against-rest linear SVM."""
    return LinearSVC(max_iter=5000)


def lsa() -> Pipeline:
    """Return latent semantic analysis. Its rank is the parameter ``lsa__n_components``."""
    return Pipeline([("lsa", TruncatedSVD())])


def flda() -> Pipeline:
    """Return Fisher's linear discriminant analysis, after LSA."""
    return Pipeline([*lsa().steps, ("flda", LinearDiscriminantAnalysis())])


def lsa_itml(itml: ITML) -> Pipeline:
    """Return ITML after LSA."""
    return Pipeline([*lsa().steps, ("itml", itml)])


def cm_itml(itml: ITML) -> Pipeline:
    """Return ITML after a projection on the orthonormalised class means."""
    return Pipeline([("means", ClassMeans()), ("itml", itml)])
