"""Strong models that learn no metric, as peers."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.svm import SVC


def tuned_svm(X: Any, y: Any) -> Any:
    """Return an RBF SVM whose C and width are chosen on three folds."""
    grid = {"C": [1, 10, 100], "gamma": np.array([0.1, 0.3, 1, 3]) / X.var(axis=0).sum()}
    search = GridSearchCV(SVC(), grid, cv=KFold(3, shuffle=True, random_state=0))
    return search.fit(X, y).best_estimator_


def boosting(X: Any, y: Any) -> Any:
    """Return histogram gradient boosting at its defaults."""
    return HistGradientBoostingClassifier(random_state=0).fit(X, y)
