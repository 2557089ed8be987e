import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def outside_data():
    """The folder of public data sets, which are not part of the repository."""
    if "JAXREG_TEST_DATA" not in os.environ:
        pytest.skip("JAXREG_TEST_DATA does not name the folder of public data sets")
    return Path(os.environ["JAXREG_TEST_DATA"])
