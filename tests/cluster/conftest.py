"""One cluster for a module's tests. A module overrides either fixture to change it."""

import pytest

from cluster import Cluster
from steps import assert_nothing_left


@pytest.fixture(scope="module")
def shared_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    assert_nothing_left(shared_cluster)
    shared_cluster.set_plugin_args()
