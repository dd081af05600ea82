import numpy as np
import pytest
import scipy.sparse

from convexdml import Dual, Problem, Term, comparisons, losses, objectives, regularizers, solve
from tests.problems import all_pairs, blobs

X, Y = blobs(9, 4)
SIMILAR, DISSIMILAR = all_pairs(Y)
PAIRS = comparisons.Distances(SIMILAR[:2])


def mdml(X=X, similar=SIMILAR, dissimilar=DISSIMILAR, **options):
    options.setdefault("regularizer", regularizers.CVND(0.01))
    return objectives.mdml(X, similar, dissimilar, **options)


def spoiled(value):
    rows = X.copy()
    rows[5, 2] = value
    return rows


BAD_INPUTS = {
    "NaN at row 5, column 2": lambda: mdml(spoiled(np.nan)),
    "infinity at row 5, column 2": lambda: objectives.lrsml(spoiled(-np.inf), Y),
    "X contains NaN at row 5": lambda: mdml(scipy.sparse.csc_array(spoiled(np.nan))),
    "too large to square at row 5, column 2": lambda: mdml(spoiled(1e160)),
    r"masked .* at \(5, 2\)": lambda: mdml(np.ma.masked_invalid(spoiled(np.nan))),
    r"one sample a row, but has shape \(9,\)": lambda: mdml(X[:, 0]),
    r"has shape \(9, 0\)": lambda: mdml(X[:, :0]),
    "ragged: row 1 has 1 entries": lambda: mdml([[1, 2], [3]]),
    "numbers only": lambda: mdml([["a", "b"]]),
    "complex": lambda: mdml(X + 1j),
    r"^similar\[0, 1\] = 9 is out of range": lambda: mdml(similar=[[0, 9]]),
    r"dissimilar\[1, 0\] = -1 is negative": lambda: mdml(dissimilar=[[0, 1], [-1, 2]]),
    r"1\.5 is not an integer": lambda: mdml(similar=[[0, 1.5]]),
    "nan is not an integer": lambda: mdml(similar=[[0, np.nan]]),
    "integer row indices, but has dtype bool": lambda: mdml(similar=[[True, False]]),
    r"similar must be an \(m, 2\) array": lambda: mdml(similar=[[0, 1, 2]]),
    "^similar is empty": lambda: mdml(similar=[]),
    "^dissimilar is empty": lambda: mdml(dissimilar=np.empty((0, 2), int)),
    "margin must be positive": lambda: mdml(margin=0),
    "regularizer must be None or": lambda: mdml(regularizer="cvnd"),
    "weight of CVND must not be negative": lambda: regularizers.CVND(-1),
    "weight of L1 must be a finite number": lambda: regularizers.L1(np.nan),
    "alpha must not be negative": lambda: objectives.lrsml(X, Y, alpha=-1),
    "8 labels, but X has 9 rows": lambda: objectives.lrsml(X, Y[:8]),
    "no dissimilar pair": lambda: objectives.lrsml(X, np.zeros(9)),
    "no similar pair": lambda: objectives.lrsml(X, np.arange(9)),
    r"weight\[1\] is -2": lambda: Term(PAIRS, losses.Hinge(), weight=[1, -2]),
    "one for each of the 2 comparisons": lambda: Term(PAIRS, losses.Hinge(), offset=[1, 2, 3]),
    r"scale\[0\] is inf": lambda: Term(PAIRS, losses.Hinge(), scale=[np.inf, 1]),
    "weight must be real": lambda: Term(PAIRS, losses.Hinge(), weight=[1, 1j]),
    "no lower bound": lambda: Term(PAIRS, losses.Linear(), scale=-1),
    "loss must be an object": lambda: Term(PAIRS, "hinge"),
    "comparisons must be an object": lambda: Term(SIMILAR, losses.Hinge()),
    "one or more Term": lambda: Problem(X, []),
    "out of range for 2 rows": lambda: Problem(X[:2], [Term(PAIRS, losses.Hinge())]),
    "order 3, but X has 4 features": lambda: mdml().value(np.eye(3)),
    "another problem": lambda: mdml().dual_value(Dual((np.ones(3),))),
    "must be a Dual": lambda: mdml().dual_value(np.ones(3)),
}


@pytest.mark.parametrize("cause", BAD_INPUTS)
def test_bad_input_names_the_cause(cause):
    with pytest.raises(ValueError, match=cause):
        BAD_INPUTS[cause]()


def read_only(array):
    array = array.copy(order="K")
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("solver", ["factored", "cvxpy"])
@pytest.mark.parametrize(
    "rows", [X, X + 1e3, np.asfortranarray(X), blobs(9, 11)[0]], ids=["C", "offset", "F", "wide"]
)
def test_read_only_inputs_are_enough(rows, solver):
    rows, similar, dissimilar, start = map(
        read_only, (rows, SIMILAR, DISSIMILAR, np.eye(rows.shape[1]))
    )
    problem = mdml(rows, similar, dissimilar, regularizer=regularizers.CSFN(0.01))
    result = solve(problem, solver, warm_start=start)
    assert result.status == "optimal"
    assert len(result.metric.transform(rows)) == 9


@pytest.mark.parametrize("n_features", [4, 11])
def test_unsorted_csr_with_repeats_is_read_and_left_alone(n_features):
    dense = blobs(9, n_features)[0]
    columns = np.tile(np.arange(n_features)[::-1], 2)
    parts = (dense[:, columns] / 2).ravel(), np.tile(columns, 9), 2 * n_features * np.arange(10)
    rows = scipy.sparse.csr_array(parts, shape=dense.shape, copy=True)

    result = solve(mdml(rows))
    result.metric.transform(rows)

    assert all(map(np.array_equal, (rows.data, rows.indices, rows.indptr), parts))
    assert result.objective == pytest.approx(solve(mdml(dense)).objective, rel=2e-4)


@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: rows.astype(np.uint8),
        lambda rows: rows.astype(np.float32),
        lambda rows: rows.tolist(),
        lambda rows: scipy.sparse.coo_array(rows.astype(np.uint8)),
        lambda rows: scipy.sparse.csc_matrix(rows.astype(np.float32)),
    ],
    ids=["uint8", "float32", "list", "coo-uint8", "csc-float32"],
)
def test_any_dtype_and_layout_states_the_same_problem(convert):
    rows = np.random.default_rng(0).integers(256, size=X.shape).astype(np.float64)
    rows[3] = 0
    result, problem = solve(mdml(convert(rows))), mdml(rows)
    assert result.status == "optimal"
    assert problem.value(result.metric) == pytest.approx(result.objective, rel=1e-12)
    assert problem.dual_value(result.dual) == pytest.approx(result.lower_bound, rel=1e-8)
