"""Small fitted models of every kind, and what they answer."""

import json
import zipfile
from functools import cache

import numpy as np
from sklearn.model_selection import StratifiedKFold

import convexdml as cd
from convexdml import regularizers, solvers

_rng = np.random.default_rng(0)
y = np.arange(36) % 3
# Noise that all features share: no scaling removes it, so a search picks a learned metric.
_shared = 8 * _rng.normal(size=(36, 1))
X = (_rng.normal(size=(36, 4)) + 4 * np.eye(3, 4)[y] + _shared) * [1, 1, 1, 3]
PAIRS = np.column_stack([np.arange(30), np.arange(30) + np.tile([3, 1], 15)])
SIGNS = np.tile([1, -1], 15)
TRIPLETS = np.arange(30)[:, None] + [0, 3, 1]
TOL = 1e-2

_OPTIONS = {"tol": TOL, "random_state": 0}
_FEW = {"n_pairs": 60, **_OPTIONS}
ESTIMATORS = {
    "mdml": cd.MDML(scale="features", n_components=2, **_FEW),
    "mdml_l1": cd.MDML(regularizer=regularizers.L1(0.01), solver=solvers.CVXPY(), **_FEW),
    "itml": cd.ITML(**_FEW),
    "ldml": cd.LDML(regularizer=regularizers.ElasticNet(0.01, 0.3), **_FEW),
    "mmc": cd.MMC(**_FEW),
    "online_reg": cd.OnlineReg(**_FEW),
    "lmnn": cd.LMNN(n_impostors=5, scale="features", **_OPTIONS),
    "lmnn_all_impostors": cd.LMNN(n_impostors=None, class_weight="balanced", **_OPTIONS),
    "mlr": cd.MLR(n_triplets=200, **_OPTIONS),
    "nca": cd.NCA(max_candidates=32, **_OPTIONS),
    "lrsml": cd.LRSML(max_rows=32, scale="features", solver=solvers.LinearizedADMM(), **_OPTIONS),
    "lrsml_balanced": cd.LRSML(class_weight="balanced", **_OPTIONS),
    "gmml": cd.GMML(n_pairs=60, random_state=0),
    "kissme": cd.KISSME(n_pairs=60, random_state=0),
    "rca": cd.RCA(),
    "lfda": cd.LFDA(),
    "mmc_diagonal": cd.MMC(diagonal=True, **_FEW),
    "sdml": cd.SDML(**_FEW),
    "scml": cd.SCML(n_basis=12, **_OPTIONS),
    "cv": cd.MetricLearnerCV(cv=StratifiedKFold(2), **_OPTIONS),
    "pairs": cd.PairClassifier(estimator=cd.MDML(regularizer=regularizers.CSFN(0.01), **_OPTIONS)),
    "triplets": cd.TripletClassifier(pull_weight=0.1, **_OPTIONS),
}


@cache
def fitted(name):
    arguments = {"pairs": (X[PAIRS], SIGNS), "triplets": (X[TRIPLETS],)}.get(name, (X, y))
    return ESTIMATORS[name].fit(*arguments)


def outputs(model, rows=X):
    found = {
        "transform": model.transform(rows),
        "components": model.components_,
        "distance": model.pair_distance(rows[:5], rows[5:10]),
        "score": model.pair_score(rows[:5], rows[5:10]),
    }
    if hasattr(model, "predict"):
        tuples = {"PairClassifier": PAIRS, "TripletClassifier": TRIPLETS}
        found["predict"] = model.predict(rows[tuples.get(type(model).__name__, slice(None))])
    return found


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in contents.items():
            archive.writestr(name, data)


def edit_document(path, change):
    contents = members(path)
    document = json.loads(contents["convexdml.json"])
    change(document)
    write_members(path, contents | {"convexdml.json": json.dumps(document)})
