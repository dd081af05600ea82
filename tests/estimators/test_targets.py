"""A measurement that is passed as labels."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

from convexdml import GMML, LRSML
from tests.estimators.catalogue import ALL, make

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 3))
PRICES = 500 * np.round(RNG.lognormal(6, 0.4, 1500)).astype(int)
MEASUREMENTS = {
    "prices": PRICES,
    "prices as floats": PRICES.astype(float),
    "prices as objects": PRICES.astype(object),
    "prices in a column": pd.DataFrame({"price": PRICES}),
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
    "grades": RNG.binomial(10, 0.6, 1500),
    "two fractions": RNG.choice([-0.5, 0.5], 1500),
    "text": PRICES.astype(str),
    "categories": pd.Series(PRICES, dtype="category"),
}


@pytest.mark.parametrize("name", ALL)
def test_every_estimator_warns_of_a_price_before_any_work(name):
    # Warnings are errors here, so the fit ends at this one.
    with pytest.raises(UserWarning, match=f"regression: {len(set(PRICES))} different numbers"):
        make(name).fit(X, PRICES)


@pytest.mark.parametrize("case", MEASUREMENTS)
def test_a_measurement_is_fitted_with_one_warning_at_the_callers_line(case):
    y = MEASUREMENTS[case]
    with pytest.warns(UserWarning, match="regression") as caught:
        model = GMML(n_pairs=100).fit(X[: len(y)], y)
    assert [warning.filename for warning in caught] == [__file__]
    assert model.components_.shape == (3, 3)


@pytest.mark.parametrize("case", CLASSES)
def test_many_classes_are_no_measurement(case, recwarn):
    GMML(n_pairs=100).fit(X[: len(CLASSES[case])], CLASSES[case])
    assert not recwarn


def test_a_classifier_refuses_fractions():
    with pytest.raises(ValueError, match="regression"):
        LRSML().fit(X, MEASUREMENTS["half stars"])
