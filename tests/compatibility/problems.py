"""The kinds of problem that 0.2 added. That release wrote `problems_0.2.0` by running this."""

import gzip
import pickle
from pathlib import Path

import numpy as np
from sklearn.datasets import load_iris

from convexdml import Problem, SoftmaxTerm, objectives, regularizers, solve

FOLDER = Path(__file__).with_name("problems_0.2.0")
X, y = (part[::6] for part in load_iris(return_X_y=True))
TOL = 1e-5


def declare():
    rows, penalty = np.arange(len(y)), regularizers.CVND(0.01)
    targets = (y[:, None] == y) & (rows[:, None] != rows)
    softmax = {
        score: Problem(
            X, [SoftmaxTerm(rows, rows, targets, score=score, weight=0.04)], regularizer=penalty
        )
        for score in ("distance", "similarity")
    }
    pairs = np.column_stack([rows[:-1], rows[1:]]), np.column_stack([rows[:12], rows[-12:]])
    return softmax | {
        "weighted": objectives.lrsml(X / 8, y, alpha=0.1, sample_weight=1 + rows % 2),
        "lmnn": objectives.lmnn(X, y, regularizer=penalty),
        "mmc": objectives.mmc(X, *pairs, regularizer=penalty),
    }


if __name__ == "__main__":
    FOLDER.mkdir()
    problems = declare()
    solved = {
        name: (problem, solve(problem, tol=TOL, checkpoint=FOLDER / f"{name}.checkpoint"))
        for name, problem in problems.items()
    }
    (FOLDER / "solved.pickle.gz").write_bytes(gzip.compress(pickle.dumps(solved)))
