import pytest

from tests.lab.gateway import Gateway


@pytest.fixture
def gateway(cluster, tmp_path):
    """A way to `cluster` that injects faults. The rig's functions take it in the place of a cluster."""
    with Gateway(cluster, tmp_path) as gateway:
        yield gateway
