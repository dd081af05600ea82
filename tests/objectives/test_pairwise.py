import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse

from convexdml import Problem, Term, losses, objectives, solve, verify
from convexdml.comparisons import Distances, Quadruplets, Triplets
from convexdml.regularizers import CVND, Frobenius, Trace
from tests.objectives import plain
from tests.problems import all_pairs, blobs

X, Y = blobs(15, 4, separation=0.7)
SIMILAR, DISSIMILAR = all_pairs(Y)
PAIRS = X, SIMILAR, DISSIMILAR
M = plain.random_metric(4)
NEAR, FAR = plain.distances(X, M, SIMILAR), plain.distances(X, M, DISSIMILAR)
WEIGHTS = np.random.default_rng(1).uniform(0, 2, len(X))
LOSSES = {
    "Hinge": lambda t: np.maximum(t, 0),
    "Squared": np.square,
    "Absolute": np.abs,
    "Logistic": lambda t: np.log1p(np.exp(t)),
}


def cvxpy_distances(matrix, pairs):
    Z = X[pairs[:, 0]] - X[pairs[:, 1]]
    return cp.sum(cp.multiply(Z @ matrix, Z), axis=1)


def composed(loss):
    rng = np.random.default_rng(0)
    quadruplets = np.hstack([SIMILAR, DISSIMILAR[: len(SIMILAR)]])
    triplets = np.column_stack([SIMILAR, (SIMILAR[:, 0] + 1) % len(X)])
    weights = rng.uniform(0, 2, len(SIMILAR)) * (rng.random(len(SIMILAR)) < 0.8)
    terms = [
        Term(
            Quadruplets(quadruplets), loss, weight=weights, offset=rng.uniform(1, 2, len(SIMILAR))
        ),
        Term(Triplets(triplets), losses.Hinge(), weight=weights[::-1], scale=2.0, offset=1.0),
        Term(Distances(SIMILAR), losses.Linear(), weight=0.1 * weights),
    ]
    return Problem(X, terms, regularizer=CVND(0.3))


def bilinear(name):
    return objectives.bilinear(
        X,
        Y,
        loss=getattr(losses, name)(),
        regularizer=Trace(0.5) + Frobenius(0.2),
        dissimilar_max=-0.2,
        sample_weight=WEIGHTS,
    )


def test_itml_value():
    upper, lower = np.percentile(
        plain.distances(X, np.eye(4), np.vstack([SIMILAR, DISSIMILAR])), [5, 95]
    )
    ratios = np.concatenate([np.maximum(NEAR / upper, 1), np.minimum(FAR / lower, 1)])
    expected = np.trace(M) - np.linalg.slogdet(M)[1] + 0.3 * np.sum(ratios - np.log(ratios) - 1)
    assert objectives.itml(*PAIRS, gamma=0.3).value(M) == pytest.approx(expected)


@pytest.mark.parametrize("prior", [None, M + np.eye(4)], ids=["identity", "prior"])
def test_itml_has_the_optimum_of_the_form_with_slack_variables(prior):
    inverse = np.linalg.inv(np.eye(4) if prior is None else prior)
    matrix = cp.Variable((4, 4), PSD=True)
    near, far = cp.Variable(len(SIMILAR)), cp.Variable(len(DISSIMILAR))
    ratios = cp.hstack([near / 0.5, far / 4])
    divergence = cp.trace(matrix @ inverse) - cp.log_det(matrix) - np.linalg.slogdet(inverse)[1] - 4
    paper = cp.Problem(
        cp.Minimize(divergence + 0.3 * cp.sum(ratios - cp.log(ratios) - 1)),
        [cvxpy_distances(matrix, SIMILAR) <= near, cvxpy_distances(matrix, DISSIMILAR) >= far],
    )
    paper.solve(solver="CLARABEL")
    result = solve(objectives.itml(*PAIRS, gamma=0.3, bounds=(0.5, 4), prior=prior), tol=1e-7)
    assert result.objective - 4 == pytest.approx(paper.value, rel=1e-6)
    np.testing.assert_allclose(result.metric.to_dense(), matrix.value, atol=5e-3)


def test_itml_drops_pairs_of_equal_rows():
    with pytest.warns(UserWarning, match="dropped 2 pair"):
        problem = objectives.itml(X, [*SIMILAR, (1, 1)], [*DISSIMILAR, (2, 2)])
    assert problem.value(M) == objectives.itml(*PAIRS).value(M)
    with pytest.raises(ValueError, match="Every dissimilar pair is of two equal rows"):
        objectives.itml(X, SIMILAR, [(2, 2)])


def test_itml_pushes_even_if_all_similar_pairs_are_of_equal_rows():
    with pytest.warns(UserWarning, match="dropped 1 pair"):
        problem = objectives.itml(X, [(1, 1)], DISSIMILAR)
    assert solve(problem).status == "optimal"


@pytest.mark.parametrize(("weight", "spread"), [(0, 1), (0, 75), (2, 75), (50, 200)])
def test_mmc_has_the_optimum_of_the_constrained_form(weight, spread):
    matrix = cp.Variable((4, 4), PSD=True)
    # With the constraint divided out, the variable is of order one for any spread.
    unit = (spread / len(DISSIMILAR)) ** 2
    paper = cp.Problem(
        cp.Minimize(
            cp.sum(cvxpy_distances(matrix, SIMILAR)) + weight * unit * cp.sum_squares(matrix)
        ),
        [cp.sum(cp.sqrt(cvxpy_distances(matrix, DISSIMILAR))) >= len(DISSIMILAR)],
    )
    paper.solve(solver="CLARABEL")
    problem = objectives.mmc(*PAIRS, regularizer=Frobenius(weight), spread=spread)
    result = solve(problem, "factored", tol=1e-5)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(unit * paper.value, rel=2e-5)
    reached = np.sqrt(plain.distances(X, result.metric.to_dense(), DISSIMILAR)).sum()
    assert reached == pytest.approx(spread, rel=1e-4)


def test_mmc_value_is_the_sum_of_distances_where_the_constraint_holds():
    spread = np.sqrt(FAR).sum()
    assert objectives.mmc(*PAIRS, spread=0.99 * spread).value(M) == pytest.approx(NEAR.sum())
    assert objectives.mmc(*PAIRS, spread=1.1 * spread).value(M) > 1.1**2 * NEAR.sum() / 2


def test_ldml_value():
    def sigmoid(t):
        return 1 / (1 + np.exp(-t))

    expected = -np.log(sigmoid(2 - NEAR)).sum() - np.log(1 - sigmoid(2 - FAR)).sum()
    problem = objectives.ldml(*PAIRS, threshold=2, regularizer=Trace(0.1))
    assert problem.value(M) == pytest.approx(expected + 0.1 * np.trace(M))


@pytest.mark.parametrize("margin", [0, 0.5, 1, 2])
def test_online_reg_value(margin):
    hinges = np.maximum(margin - np.concatenate([1 - NEAR, FAR - 1]), 0)
    expected = np.sum(M**2) / 2 + 7 * hinges.mean()
    assert objectives.online_reg(*PAIRS, C=7, margin=margin).value(M) == pytest.approx(expected)


@pytest.mark.parametrize("name", LOSSES)
def test_bilinear_value(name):
    similarities = X @ M @ X.T
    arguments = np.where(plain.same_class(Y), 1 - similarities, similarities + 0.2)
    loss = WEIGHTS @ LOSSES[name](arguments) @ WEIGHTS
    assert bilinear(name).value(M) == pytest.approx(loss + 0.5 * np.trace(M) + 0.2 * np.sum(M**2))


def test_lrsml_value_with_several_labels_a_row():
    y, similarities = plain.label_sets(len(X)), X @ M @ X.T
    hinges = np.maximum(np.where(plain.same_class(y), 1 - similarities, similarities - 0.1), 0)
    assert objectives.lrsml(X, y, alpha=2).value(M) == pytest.approx(hinges.sum() + 2 * np.trace(M))


@pytest.mark.parametrize("name", LOSSES)
def test_value_of_a_composed_problem(name):
    problem = composed(getattr(losses, name)())
    fours, threes, twos = problem.terms
    indices = fours.comparisons.indices
    differences = plain.distances(X, M, indices[:, :2]) - plain.distances(X, M, indices[:, 2:])
    expected = fours.weight @ LOSSES[name](fours.offset + differences)
    differences = NEAR - plain.distances(X, M, threes.comparisons.indices[:, [0, 2]])
    expected += threes.weight @ np.maximum(1 + 2 * differences, 0) + twos.weight @ NEAR
    assert problem.value(M) == pytest.approx(expected + CVND(0.3).value(M))


PROBLEMS = {
    "itml": lambda: objectives.itml(*PAIRS),
    "itml-sparse": lambda: objectives.itml(scipy.sparse.csr_array(X), SIMILAR, DISSIMILAR),
    "ldml": lambda: objectives.ldml(*PAIRS, regularizer=CVND(0.5)),
    "mmc": lambda: objectives.mmc(*PAIRS),
    "mmc-cvnd": lambda: objectives.mmc(*PAIRS, regularizer=CVND(1.0), spread=100),
    "online_reg": lambda: objectives.online_reg(*PAIRS, C=50),
    "online_reg-margin": lambda: objectives.online_reg(*PAIRS, C=50, margin=0.3),
    "mlr": lambda: objectives.mlr(X, Y, C=50, n_triplets=200, random_state=0),
    **{f"bilinear-{name}": lambda name=name: bilinear(name) for name in LOSSES},
    **{f"composed-{name}": lambda name=name: composed(getattr(losses, name)()) for name in LOSSES},
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_both_solvers_reach_one_verified_optimum(name):
    problem = PROBLEMS[name]()
    factored, reference = solve(problem, "factored", tol=1e-5), solve(problem, "cvxpy", tol=1e-5)
    assert factored.status == reference.status == "optimal"
    assert factored.objective == pytest.approx(reference.objective, rel=2e-5)
    assert factored.lower_bound <= reference.objective * (1 + 1e-9)
    assert reference.lower_bound <= factored.objective * (1 + 1e-9)
    assert verify(problem, factored).passed


@pytest.mark.parametrize("name", ["mdml", "itml", "ldml", "mmc", "online_reg"])
def test_a_bad_index_is_named(name):
    declare = getattr(objectives, name)
    with pytest.raises(ValueError, match=r"dissimilar\[1, 0\] = 15 is out of range"):
        declare(X, SIMILAR, [(0, 1), (15, 2)])
    with pytest.raises(ValueError, match=r"similar\[0, 1\] = -1 is negative"):
        declare(X, [(0, -1)], DISSIMILAR)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("itml", {"gamma": 0}, "gamma must be positive"),
        ("itml", {"bounds": (1, 2, 3)}, "two squared distances"),
        ("itml", {"bounds": (0, 2)}, "bound must be positive"),
        ("ldml", {"threshold": np.nan}, "threshold must be a finite number"),
        ("mmc", {"spread": -1}, "spread must be positive"),
        ("online_reg", {"C": -1}, "C must be positive"),
    ],
)
def test_a_bad_option_is_named(name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(objectives, name)(*PAIRS, **options)
