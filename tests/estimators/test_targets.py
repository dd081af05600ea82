"""A measurement that is passed as labels."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

from convexdml import GMML, LRSML, MetricLearnerCV
from tests.estimators.catalogue import SINGLE, make

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 3))
PRICES = 500 * np.round(RNG.lognormal(6, 0.4, 1500)).astype(int)
MEASUREMENTS = {
    "prices": PRICES,
    "prices as floats": PRICES.astype(float),
    "prices as objects": PRICES.astype(object),
    "prices in a column": pd.DataFrame({"price": PRICES}),
    "prices with a sign": [f"${price:,}.00" for price in PRICES],
    "prices with a mark for a gap": ["?", *map(str, PRICES[1:])],
    "prices of which some are round": np.where(
        PRICES % 1500, PRICES, PRICES + RNG.integers(500, size=1500)
    ),
    "even prices": 5000 * RNG.integers(20, 93, 400),
    "half stars": RNG.integers(1, 11, 1500) / 2,
    "ages": np.round(RNG.normal(45, 12, 1500)),
    "progress of diabetes": load_diabetes().target,
}
CLASSES = {
    "600 codes": RNG.integers(600, size=1500),
    "codes as floats": RNG.integers(600, size=1500).astype(float),
    "serial numbers": np.repeat(RNG.choice(10**6, 300, replace=False), 5),
    "a long tail": np.repeat(np.arange(300), np.minimum(RNG.zipf(2, 300), 20)),
    "numbered by size": np.repeat(np.arange(60), 300 // np.arange(1, 61)),
    "10, 20, 30": RNG.choice([10, 20, 30], 400),
    "10 to 300": 10 * RNG.integers(1, 31, 400),
    "600 long ids": RNG.choice(RNG.choice(10**6, 600, replace=False), 1500),
    "600 ids with gaps": RNG.choice(RNG.choice(2000, 600, replace=False), 1500),
    "ids in steps": np.repeat(10 * np.arange(1000, 1300), 3),
    "grades": RNG.binomial(10, 0.6, 1500),
    "two fractions": RNG.choice([-0.5, 0.5], 1500),
    "text": PRICES.astype(str),
    "categories": pd.Series(PRICES, dtype="category"),
}


def scoring_for(y, **options):
    # With no folds to search, the fit takes no time.
    with warnings.catch_warnings(action="ignore"):
        return MetricLearnerCV(cv=[], **options).fit(X[: len(y)], y).scoring_


@pytest.mark.parametrize("name", SINGLE)
def test_an_estimator_of_classes_refuses_a_price(name):
    with pytest.raises(ValueError, match=f"regression: {len(set(PRICES))} different numbers"):
        make(name).fit(X, PRICES)


@pytest.mark.parametrize("case", MEASUREMENTS)
def test_a_measurement_is_fitted_as_a_number(case):
    assert scoring_for(MEASUREMENTS[case]) == "r2"


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("step", [50, 1000, 5000])
def test_prices_in_steps_are_a_measurement(seed, step):
    prices = step * np.round(np.random.default_rng(seed).lognormal(4, 0.35, 400)).astype(int)
    assert scoring_for(prices) == "r2"


def test_labels_that_may_be_either_are_asked_about():
    y = RNG.choice(np.arange(300, 700, 10), 400)
    with pytest.raises(ValueError, match=r"may be classes or a measurement.*scoring='r2'"):
        scoring_for(y)
    assert [scoring_for(y, scoring=name) for name in ("knn", "r2")] == ["knn", "r2"]


@pytest.mark.parametrize("case", CLASSES)
def test_many_classes_are_no_measurement(case, recwarn):
    GMML(n_pairs=100).fit(X[: len(CLASSES[case])], CLASSES[case])
    assert not recwarn
    assert scoring_for(CLASSES[case]) == "knn"


def test_a_classifier_refuses_fractions():
    with pytest.raises(ValueError, match="regression"):
        LRSML().fit(X, MEASUREMENTS["half stars"])
