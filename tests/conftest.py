import os
from pathlib import Path

# SciPy reads this on import, and check_estimator skips a check without it.
os.environ["SCIPY_ARRAY_API"] = "1"
os.environ["MPLBACKEND"] = "agg"

import pytest
from hypothesis import settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=60, database=None
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_folder():
    if "SKLEARN_CONSTRAINED_DATA" not in os.environ:
        pytest.skip("SKLEARN_CONSTRAINED_DATA is not set")
    return Path(os.environ["SKLEARN_CONSTRAINED_DATA"])


@pytest.fixture(params=["classifier", "tagger", "parser"])
def task(request):
    """An unfitted small estimator with rules, and its X and y."""
    from examples import make_task

    return make_task(request.param)
