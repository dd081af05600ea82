"""What a user of a release may have saved. It uses public names only, so any version can run it."""

import numpy as np
import scipy.sparse

import convexdml as cd
from convexdml import comparisons, losses, objectives, regularizers, solvers
from tests.storage.models import ESTIMATORS, TRIPLETS, X, fitted, y

ROWS = X / X.std(axis=0)
PAIRS = np.column_stack(np.triu_indices(36, 1))[::5]
SIMILAR, DISSIMILAR = (PAIRS[(y[PAIRS[:, 0]] == y[PAIRS[:, 1]]) == same] for same in (True, False))
LABEL_SETS = np.eye(3, dtype=int)[y] | np.eye(3, dtype=int)[np.arange(36) // 12]
TOL = 1e-5


def problems():
    trace, wide = regularizers.Trace(0.1), scipy.sparse.csr_array(np.tile(ROWS * (ROWS > 0), 12))
    own_terms = [
        cd.Term(comparisons.Triplets(TRIPLETS), losses.Logistic(), offset=1.0),
        cd.Term(comparisons.Quadruplets(TRIPLETS[:, [0, 1, 1, 2]]), losses.Hinge(), offset=1.0),
        cd.Term(comparisons.Similarities(SIMILAR), losses.Absolute(), weight=0.1, offset=-1.0),
        cd.Term(comparisons.Distances(DISSIMILAR), losses.Squared(), weight=0.01, offset=-4.0),
    ]
    pairs = ROWS, SIMILAR, DISSIMILAR
    return {
        "mdml": objectives.mdml(*pairs, regularizer=regularizers.CVND(0.01)),
        "prior": objectives.mdml(*pairs, regularizer=regularizers.CLDD(0.01), prior=np.eye(4) + 1),
        "l21": objectives.mdml(*pairs, regularizer=regularizers.L21(0.01)),
        "sparse": objectives.mdml(wide, *pairs[1:], regularizer=regularizers.CSFN(0.01)),
        "itml": objectives.itml(*pairs, bounds=(0.5, 4.0)),
        "mmc": objectives.mmc(*pairs, regularizer=regularizers.Frobenius(0.01)),
        "lmnn": objectives.lmnn(ROWS, y, regularizer=trace),
        "lmnn_label_sets": objectives.lmnn(ROWS, LABEL_SETS, regularizer=trace),
        "lrsml": objectives.lrsml(ROWS, y, alpha=0.5),
        "own": cd.Problem(ROWS, own_terms, regularizer=trace + regularizers.Frobenius(0.1)),
    }


def mapped_problem(folder):
    """Return a problem on a memory map that is large enough to be read in blocks."""
    rows = np.lib.format.open_memmap(folder / "rows.npy", "w+", np.int8, (1_100_000, 4))
    rows[:36] = np.round(4 * ROWS)
    return objectives.mdml(rows, SIMILAR, DISSIMILAR, regularizer=regularizers.CVND(0.01))


def reloaded(model, folder):
    model.save(folder / "model.cdml")
    return cd.load(folder / "model.cdml")


def objects(folder):
    """Return everything that is pickled, by name. The folder is for scratch files."""
    declared = problems()
    results = {name: cd.solve(problem, tol=TOL) for name, problem in declared.items()}
    admm = solvers.LinearizedADMM(record=3)
    return {
        "estimators": {name: fitted(name) for name in ESTIMATORS},
        "reloaded": {name: reloaded(fitted(name), folder) for name in ESTIMATORS},
        "mapped": mapped_problem(folder),
        "unfitted": [cd.MDML(), cd.LMNN(solver=solvers.Factored()), cd.LRSML(solver=admm)],
        "metrics": {name: fitted(name).get_metric() for name in ESTIMATORS},
        "problems": declared,
        "results": results,
        "admm": cd.solve(declared["lrsml"], admm, tol=1e-2),
        "report": cd.verify(declared["mdml"], results["mdml"], reference=False),
        "solvers": [solvers.CVXPY(), solvers.ProxSSD(), solvers.Factored(precision="float32")],
        "public": public_objects(),
    }


def public_objects():
    """Return each public class and function, by its public path. A pickle can name any of them."""
    modules = [cd, *(getattr(cd, name) for name in cd.__all__)]
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in modules
        for name in getattr(module, "__all__", ())
        if callable(getattr(module, name))
    }
