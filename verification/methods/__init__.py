"""The methods that the two papers compare against. They are not installed.

Each is a scikit-learn estimator with ``fit(X, y)``. It then has ``transform``, or ``predict`` if
it is no map of the rows: the linear SVM and AROMA.
"""

from verification.methods.aroma import AROMA
from verification.methods.dropout import MDMLDrop
from verification.methods.ilhd import ILHD
from verification.methods.mlncm import MLNCM
from verification.methods.pdml import PDML
from verification.methods.pipelines import cm_itml, flda, linear_svm, lsa, lsa_itml

__all__ = [
    "AROMA",
    "ILHD",
    "MLNCM",
    "PDML",
    "MDMLDrop",
    "cm_itml",
    "flda",
    "linear_svm",
    "lsa",
    "lsa_itml",
]
