"""Independent Laplacian hashing with diversity (Carreira-Perpinan and Raziperchikolaei, 2016)."""

from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.svm import SVC

from convexdml._base.backend import Floats, Indices
from convexdml._base.validation import check_count
from convexdml.estimators._base import parameters
from verification.methods.base import Method

_ROUNDING = 1e-12


def affinities(codes: Indices) -> Floats:
    """Return symmetric (n, n) weights: each row spreads 1 over its class and -1 over the rest."""
    is_other = codes[:, None] != codes
    is_same = ~is_other & ~np.eye(len(codes), dtype=bool)
    near, far = (kind / np.maximum(kind.sum(axis=1), 1) for kind in (is_same, is_other))
    weights: Floats = (near + near.T - far - far.T) / 2
    return weights


def laplacian_bits(weights: Floats, rng: np.random.Generator) -> Floats:
    """Return signs z where no single flip lowers ``sum of weights_ij (z_i - z_j)^2``."""
    signs: Floats = rng.choice(np.array([-1.0, 1.0]), len(weights))
    field = weights @ signs
    while True:
        worst = np.argmin(signs * field)
        if signs[worst] * field[worst] > -_ROUNDING:
            return signs
        signs[worst] *= -1
        field += 2 * signs[worst] * weights[worst]


@parameters
class ILHD(Method):
    """Train each bit alone: choose signs by a Laplacian loss, then fit an RBF SVM to them.

    Parameters
    ----------
    n_bits : int, default=32
        The length of a code. Each bit sees a random half of the features.
    n_rows : int, default=500
        The number of random rows that each bit sees.
    random_state : int, optional
        Seeds the rows, the features and the first signs.
    """

    n_bits: int = 32
    n_rows: int = 500

    def transform(self, X: Any) -> Floats:
        """Return (n, n_bits) zeros and ones: their squared distance is the Hamming distance."""
        rows = self._check_rows(X)
        bits = [model.predict(rows[:, features]) for features, model in self.hashes_]
        return np.column_stack(bits).astype(np.float64)

    def _learn(self, X: Floats, codes: Indices, rng: np.random.Generator) -> None:
        n_rows = check_count(self.n_rows, "n_rows", minimum=2)
        self.hashes_ = []
        for _ in range(check_count(self.n_bits, "n_bits")):
            rows = rng.permutation(len(X))[:n_rows]
            features = rng.permutation(X.shape[1])[: (X.shape[1] + 1) // 2]
            bits = laplacian_bits(affinities(codes[rows]), rng) > 0
            # A sample may hold one class only.
            model = SVC() if 0 < bits.sum() < len(bits) else DummyClassifier()
            self.hashes_.append((features, model.fit(X[np.ix_(rows, features)], bits)))
