from hypothesis import HealthCheck, settings

from convexdml._base.memory import reuse_temporaries

# Its block is never touched, but would count in the peak of whichever test solves first.
reuse_temporaries()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
