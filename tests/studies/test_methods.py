import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from convexdml import ITML, objectives, solve
from convexdml.evaluation import pair_auc
from convexdml.sampling import sample_pairs
from verification import methods
from verification.methods import AROMA, ILHD, MLNCM, PDML, MDMLDrop
from verification.methods.aroma import absorb
from verification.methods.ilhd import affinities, laplacian_bits
from verification.methods.loop import descend
from verification.methods.penalties import PENALTIES

# Three classes lie in two features, and six louder features are noise.
Y = np.arange(180) % 3
X = np.random.default_rng(0).normal(size=(180, 8)) * [0.3, 0.3, 2, 2, 2, 2, 2, 2]
X[:, :2] += np.array([[2, 0], [-1, 2], [-1, -2]])[Y]
TRAIN, TEST = (X[:90], Y[:90]), (X[90:], Y[90:])


def pdml(penalty=None, **options):
    return PDML(**{"n_components": 2, "n_steps": 150, "random_state": 0} | options, penalty=penalty)


OWN = [
    pdml(),
    MDMLDrop(n_steps=60, random_state=0),
    ILHD(n_bits=16, random_state=0),
    MLNCM(n_components=4, random_state=0),
    AROMA(n_steps=500, random_state=0),
]
MAPS = [
    *OWN[:-1],
    *(pdml(penalty) for penalty in (*PENALTIES, "OC")),
    methods.flda().set_params(lsa__n_components=8),
    methods.lsa_itml(ITML(n_pairs=100, tol=0.01, random_state=0)).set_params(lsa__n_components=8),
    methods.cm_itml(ITML(n_pairs=100, tol=0.01, random_state=0)),
]


def output(model, rows):
    return model.transform(rows) if hasattr(model, "transform") else model.predict(rows)


@pytest.mark.parametrize("model", MAPS, ids=lambda model: " ".join(repr(model).split())[:50])
def test_each_map_finds_the_classes_among_the_noise(model):
    assert pair_auc(*TEST).roc < 0.8
    assert pair_auc(clone(model).fit(*TRAIN).transform(TEST[0]), TEST[1]).roc > 0.9


@pytest.mark.parametrize("model", [OWN[-1], methods.linear_svm()], ids=["AROMA", "SVM"])
def test_each_classifier_returns_the_labels(model):
    names = np.array(["x", "y", "z"])
    predicted = clone(model).fit(TRAIN[0], names[TRAIN[1]]).predict(TEST[0])
    assert np.mean(predicted == names[TEST[1]]) > 0.9


@pytest.mark.parametrize("model", OWN, ids=lambda model: type(model).__name__)
def test_the_shared_interface(model):
    first, second = (clone(model).fit(*TRAIN) for _ in range(2))
    assert_array_equal(output(first, X), output(second, X))
    with pytest.raises(ValueError, match="7 features"):
        output(first, X[:, 1:])
    with pytest.raises(NotFittedError):
        output(model, X)
    with pytest.raises(ValueError, match="two classes"):
        clone(model).fit(X, 0 * Y)
    with pytest.raises(ValueError, match="NaN"):
        clone(model).fit(X * np.nan, Y)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (pdml("vnd"), "penalty"),
        (pdml(n_components=8), "n_components=8"),
        (pdml(n_steps=0), "n_steps"),
        (pdml("SFN", weight=-1), "weight"),
        (MDMLDrop(probability=1), "probability"),
        (ILHD(n_bits=0), "n_bits"),
        (AROMA(damping=0), "damping"),
    ],
)
def test_bad_parameters_are_named(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(*TRAIN)


@pytest.mark.parametrize("model", [pdml(n_components=4, n_steps=600), MDMLDrop(probability=0)])
def test_the_stochastic_loop_nears_the_certified_optimum(model):
    problem = objectives.mdml(TRAIN[0], *sample_pairs(TRAIN[1], 10**4, 10**4))
    L = clone(model).set_params(random_state=0).fit(*TRAIN).components_
    assert problem.value(L.T @ L) < 1.05 * solve(problem, tol=1e-3).objective


@pytest.mark.parametrize(("penalty", "atol"), [("OC", 1e-9), ("SFN", 0.02), ("LDD", 0.02)])
def test_rows_are_held_orthonormal(penalty, atol):
    A = pdml(penalty, weight=100, rescale=False).fit(*TRAIN).components_
    assert_allclose(A @ A.T, np.eye(2), atol=atol)


def test_the_loop_draws_from_each_list_and_decays():
    def note(seen, batches, decay):
        return [*seen, (*(batch.tolist() for batch in batches), decay)]

    lists = [np.array([7]), np.array([[1, 2]])]
    seen = descend([], note, lists, n_steps=2, batch_size=2, rng=np.random.default_rng(0))
    assert seen == [([7, 7], [[1, 2], [1, 2]], decay) for decay in (1, 0.5)]


def test_no_flip_improves_the_laplacian_bits():
    weights = affinities(np.repeat([0, 1, 2, 3], [12, 5, 3, 1]))
    bits = laplacian_bits(weights, np.random.default_rng(0))
    flipped = bits * (1 - 2 * np.eye(21))
    losses = [np.sum(weights * np.subtract.outer(z, z) ** 2) for z in (bits, *flipped)]
    assert losses[0] <= min(losses) + 1e-9
    assert losses[0] < 0


def test_an_aroma_update_by_hand():
    W, variances = np.array([[0.25, 0.0]]), np.array([[1.0, 0.5]])
    absorb(W, variances, np.array([[2.0, -2.0]]), damping=2)
    assert (W.tolist(), variances.tolist()) == ([[0.375, -0.0625]], [[0.5, 0.375]])
    absorb(W, variances, np.array([[4.0, 0.0]]), damping=2)
    assert W.tolist() == [[0.375, -0.0625]]


@pytest.mark.parametrize("model", OWN[-2:], ids=["MLNCM", "AROMA"])
def test_sparse_rows_give_the_dense_model(model):
    rows = X[:30] * (np.abs(X[:30]) > 1)
    dense, thin = (clone(model).fit(form, Y[:30]) for form in (rows, sparse.csr_array(rows)))
    if isinstance(model, AROMA):
        assert_allclose(dense.responses_, thin.responses_, atol=1e-3)
    else:
        mapped = dense.transform(rows), thin.transform(rows)
        assert_allclose(*(part @ part.T for part in mapped), atol=1e-4)
