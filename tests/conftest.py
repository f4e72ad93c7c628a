import os

import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and os.environ.get("RANKSCOPE_TEST_SLOW") != "1":
        pytest.skip("slow: set RANKSCOPE_TEST_SLOW=1")
