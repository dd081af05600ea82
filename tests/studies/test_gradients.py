import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import logm
from scipy.spatial.distance import cdist, pdist
from scipy.special import softmax

from convexdml import objectives
from verification.methods.dropout import draw_mask, masked_loss
from verification.methods.mlncm import softmax_loss
from verification.methods.pair_loss import differences
from verification.methods.pdml import cayley_step, projection_loss
from verification.methods.penalties import PENALTIES

RNG = np.random.default_rng(0)
A, ROWS = RNG.normal(size=(4, 7)) / 3, RNG.normal(size=(12, 7)) / 2
NEAR, FAR = np.arange(12).reshape(6, 2), np.roll(np.arange(12), 1).reshape(6, 2)
GAPS, CODES, MEANS = differences(ROWS, NEAR, FAR), np.arange(12) % 3, RNG.normal(size=(3, 7))
G, COSINES = A @ A.T, 1 - pdist(A, "cosine")
ANGLES, COVARIANCE = np.arccos(np.abs(COSINES)), np.cov(A @ ROWS.T, bias=True)
DEFINITIONS = {
    "SFN": np.linalg.norm(G - np.eye(4)) ** 2,
    "VND": np.trace(G @ logm(G) - G) + 4,
    "LDD": np.trace(G) - np.log(np.linalg.det(G)) - 4,
    "CS": -np.sum(1 - COSINES),
    "IC": np.log(np.mean(np.exp(10 * np.abs(COSINES)))) / 10,
    "MA": -(ANGLES.mean() - ANGLES.var()),
    "DPP": -np.log(np.linalg.det(G)),
    "DC": -np.log(np.linalg.det(np.cov(A, bias=True))),
    "DeC": np.sum(np.triu(COVARIANCE, 1) ** 2),
    "VGF": np.trace(G) + 2 * np.abs(np.triu(G, 1)).sum() / 4,
}


def assert_gradient(function, point):
    steps = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + step)[0] - function(point - step)[0]) / 2e-6 for step in steps]
    assert_allclose(function(point)[1].ravel(), slopes, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", PENALTIES)
def test_penalties(name):
    assert PENALTIES[name](A, ROWS)[0] == pytest.approx(DEFINITIONS[name])
    assert_gradient(lambda point: PENALTIES[name](point, ROWS), A)


def test_the_projection_loss_is_mdml_at_a_factor():
    far_distances = np.sum((GAPS[6:] @ A.T) ** 2, axis=1)
    assert far_distances.min() < 1.5 < far_distances.max()
    expected = objectives.mdml(ROWS, NEAR, FAR, margin=1.5).value(A.T @ A)
    assert projection_loss(A, GAPS, 1.5)[0] == pytest.approx(expected)
    assert_gradient(lambda point: projection_loss(point, GAPS, 1.5), A)


def test_the_masked_loss():
    mask, M = draw_mask(7, 0.3, np.random.default_rng(1)), A.T @ A
    assert_gradient(lambda point: masked_loss(point, mask, GAPS), M)
    assert masked_loss(M, np.ones((7, 7)), GAPS)[0] == pytest.approx(projection_loss(A, GAPS, 1)[0])


def test_a_mask_is_symmetric_and_unbiased():
    mask = draw_mask(200, 0.3, np.random.default_rng(0))
    assert_allclose(mask, mask.T)
    assert (np.mean(mask == 0), mask.mean()) == pytest.approx((0.3, 1), abs=0.02)


def test_the_softmax_loss():
    chances = softmax(-cdist(ROWS @ A.T, MEANS @ A.T, "sqeuclidean") / 2, axis=1)
    expected = -np.log(chances[np.arange(12), CODES]).mean()
    assert softmax_loss(A, ROWS, CODES, MEANS)[0] == pytest.approx(expected)
    assert_gradient(lambda point: softmax_loss(point, ROWS, CODES, MEANS), A)


def test_the_low_rank_cayley_step_is_the_full_one():
    start = np.linalg.qr(ROWS[:4].T).Q.T
    half = (A.T @ start - start.T @ A) / 2
    moved = cayley_step(start, A)
    assert_allclose(moved.T, np.linalg.solve(np.eye(7) + half, (np.eye(7) - half) @ start.T))
    assert_allclose(moved @ moved.T, np.eye(4), atol=1e-12)
