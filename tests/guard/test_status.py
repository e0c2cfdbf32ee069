"""A count that the guard's status does not know is not shown as 0."""

import pytest

from gputop.guard.control import read_guard_status
from gputop.guard.policies.state import STATE_ANNOTATION, STATUS_ANNOTATION
from gputop.kube.in_memory_server import InMemoryApiServer
from gputop.kube.lease import GUARD_NAME, lease_path
from gputop.kube.paths import parse_path
from gputop.render.guard import headlines
from tests.guard.rehearsal import JUST_NOW, Rehearsal
from tests.guard.rig import LOST
from tests.plan.fleets import NOW, node

COUNTS = '{"gpu_nodes": 3, "tainted_nodes": 1, "cordoned_nodes": 0, "cordon_budget": 1}'


@pytest.mark.parametrize(
    ("annotations", "said"),
    [
        ({STATUS_ANNOTATION: COUNTS}, "Of 3 GPU nodes, 1 tainted and 0 cordoned (budget 1). 0 pods removed"),
        ({STATUS_ANNOTATION: "{"}, "tainted and cordoned is unknown. 0 pods removed"),
        ({STATUS_ANNOTATION: COUNTS, STATE_ANNOTATION: "{"}, "removed in the last hour is unknown."),
    ],
)
async def test_a_damaged_annotation_makes_its_counts_unknown(annotations, said):
    namespace = parse_path(lease_path(GUARD_NAME)).namespace
    lease = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": GUARD_NAME, "namespace": namespace, "annotations": annotations},
        "spec": {"holderIdentity": "a", "renewTime": JUST_NOW, "leaseDurationSeconds": 15},
    }
    status = await read_guard_status(InMemoryApiServer([lease]).api("test"), NOW)
    assert said in headlines(status)[-1][0]


async def test_a_guard_that_only_reports_does_not_claim_that_nothing_is_cordoned():
    guard = Rehearsal("faults")
    assert "cordon node/n" in await guard.sees(node("n", gpu=LOST), seconds=4)
    status = guard.status
    assert (status.gpu_nodes, status.tainted_nodes, status.cordoned_nodes) == (1, None, None)
    assert status.evictions_last_hour is None
