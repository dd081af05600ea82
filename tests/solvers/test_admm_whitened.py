import numpy as np
import pytest

from convexdml import objectives, regularizers, solve
from convexdml._base.linalg import eigh
from convexdml._problem.problem import place
from convexdml.losses import Hinge
from convexdml.solvers import LinearizedADMM
from convexdml.solvers._admm.coupling import Coupling
from convexdml.solvers._admm.eigenpairs import Implicit, leading_eigenpairs
from convexdml.solvers._admm.whitened import WhitenedForm
from tests.problems import all_pairs, blobs, digits_lrsml, wine_mdml

ROWS, Y = blobs(90, 120)
# A common direction, as in text, is what holds the printed form back.
ROWS += 0.1


def implicit(matrix):
    return Implicit(lambda vectors: matrix @ vectors, lambda: matrix, -np.diag(matrix))


@pytest.mark.parametrize(
    "problem",
    [
        objectives.lrsml(ROWS, Y),
        objectives.bilinear(
            ROWS, Y, loss=Hinge(), regularizer=regularizers.Trace(5) + regularizers.Frobenius(1)
        ),
        objectives.mdml(
            ROWS[:, :8] * np.geomspace(0.1, 30, 8),
            *all_pairs(Y),
            regularizer=regularizers.Trace(0.01),
        ),
    ],
    ids=["lrsml", "elastic net", "badly scaled mdml"],
)
def test_it_finishes_where_the_printed_form_is_far_off(problem):
    result = solve(problem, "linearized_admm", tol=1e-3, max_iter=700)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(solve(problem).objective, rel=1e-3)
    assert solve(problem, LinearizedADMM(form="printed"), max_iter=result.n_iter).gap > 1e-2


def test_there_is_nothing_to_linearise_for_lrsml():
    form = WhitenedForm(place(objectives.lrsml(ROWS, Y, alpha=1e-6)).reduction().program, 1.0)
    noise = np.random.default_rng(0).normal(size=(90, 90))
    image = Coupling(form.program).normal(noise + noise.T)
    np.testing.assert_allclose(image / form.squared_norm, noise + noise.T, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{"form": "printed"}, {"rho": 1.0}, {"tau": 1e-3}, {"record": 2}], ids=str
)
def test_the_papers_options_choose_the_papers_steps(options):
    run = solve(digits_lrsml(1.0), LinearizedADMM(**options), max_iter=30).admm
    same = solve(digits_lrsml(1.0), LinearizedADMM(rho=run.rho, tau=run.tau), max_iter=30).admm
    assert not run.is_whitened
    np.testing.assert_array_equal(run.W, same.W)


def test_only_a_quadratic_regularizer_is_whitened():
    runs = [solve(wine_mdml(name), "linearized_admm", max_iter=1).admm for name in ("CSFN", "CVND")]
    assert [run.is_whitened for run in runs] == [True, False]


def test_followed_eigenpairs_catch_up_with_a_change_of_rank():
    rng = np.random.default_rng(0)
    low = rng.normal(size=(120, 5))
    before, after = (low[:, :k] @ low[:, :k].T - np.diag(np.linspace(1, 9, 120)) for k in (2, 5))
    pairs, rank = eigh(before), 2
    for n_iter in range(2, 40):
        pairs = leading_eigenpairs(implicit(after), pairs, rank, n_iter)
        rank = np.count_nonzero(pairs.values > 0)
    assert (rank, len(pairs.values)) == (5, 22)
    np.testing.assert_allclose(pairs.values[-5:], np.linalg.eigvalsh(after)[-5:], rtol=1e-9)


def test_an_eigenvector_orthogonal_to_all_that_are_followed_is_found_in_time():
    values = -np.linspace(1, 2, 100)
    pairs = eigh(np.diag(values))
    values[50] = 1.0
    tops = []
    for n_iter in range(2, 70):
        pairs = leading_eigenpairs(implicit(np.diag(values)), pairs, 1, n_iter)
        tops.append(pairs.values[-1])
    assert tops[0] < 0
    assert tops[-1] == pytest.approx(1.0)
