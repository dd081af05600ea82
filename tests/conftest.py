import importlib

import pytest
import sklearn  # noqa: F401 - SciPy must be imported before the variable below is set.
from hypothesis import HealthCheck, settings

from convexdml._base.memory import reuse_temporaries

# Its block is never touched, but would count in the peak of whichever test solves first.
reuse_temporaries()

# Beside array-api-compat, the checks of scikit-learn 1.6 cannot be imported without this variable.
with pytest.MonkeyPatch.context() as patch:
    patch.setenv("SCIPY_ARRAY_API", "1")
    importlib.import_module("sklearn.utils.estimator_checks")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
