"""The lab's fixtures, which every test can ask for.

cluster      An empty `ControlPlane` (see `controlplane.py`) with the scheduler and the controllers.
api_server   The same without those two: faster, and only the test and the stand-in kubelets change anything.
netns        Runs the test, and all that it starts, in a network namespace where 192.0.2.0/24 is local.
             `cluster` and `api_server` are then in there too, so the pod and service proxies work:

                 def test_proxy(cluster, netns):
                     ...                                  # serve on 192.0.2.10, at any port
                     cluster.add_pod("exporter", node="gpu-1", ip="192.0.2.10")

             Addresses from .2 to .99 are the test's. Fixtures of a wider scope than the test stay outside.

A worker starts its control plane on first use and empties it before each test. Other parts of the lab:
`tools.py` (programs), `processes.py` (start, stop, wait), `prometheus.py`, `pki.py` (certificates).
"""

import pytest

from tests.lab import netns as namespaces
from tests.lab.tools import skip_if_quick, unavailable


@pytest.fixture
def netns():
    skip_if_quick("a network namespace")
    try:
        namespaces.create()
    except OSError as error:
        unavailable(f"a network namespace needs Linux and root, or `unshare -rn pytest` ({error})")
    with namespaces.inside():
        yield


@pytest.fixture(autouse=True)
def _enter_netns_before_other_fixtures(request):
    if "netns" in request.fixturenames:
        request.getfixturevalue("netns")


@pytest.fixture(scope="session")
def _control_planes():
    started = {}
    yield started
    for plane in started.values():
        plane.stop()


def _control_plane(request, *, controllers):
    skip_if_quick("a control plane")
    from tests.lab.controlplane import ControlPlane

    started, in_netns = request.getfixturevalue("_control_planes"), "netns" in request.fixturenames
    if in_netns not in started:
        plane = ControlPlane(request.getfixturevalue("tmp_path_factory").mktemp("cluster"), in_netns=in_netns)
        try:
            plane.start()
        except BaseException:
            plane.stop()
            raise
        started[in_netns] = plane
    plane = started[in_netns]
    if not controllers:
        plane.run_controllers(False)
    plane.reset()
    plane.run_controllers(controllers)
    return plane


@pytest.fixture
def cluster(request):
    return _control_plane(request, controllers=True)


@pytest.fixture
def api_server(request):
    return _control_plane(request, controllers=False)
