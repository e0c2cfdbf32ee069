"""What release e44640e left in a cluster is still understood. The values are as that release wrote them."""

import msgspec

from gputop.actions.context import ActionContext
from gputop.actions.procedures.enforce import read_history
from gputop.demo.feed import demo_monitor
from gputop.kube.lease import read_lease
from gputop.model.k8s.cordon import cordon_record, guard_fault
from gputop.model.k8s.objects import Node
from gputop.model.settings import Settings


def test_its_cordon_and_its_steering_taint():
    record = '{"by":"admin","at":"2026-12-31T11:48:21Z","reason":"fan"}'
    taint = {
        "key": "status-taint.cluster-autoscaler.kubernetes.io/gputop-2",
        "value": "ab12cd.1798717698",
        "effect": "PreferNoSchedule",
    }
    metadata = {"name": "a", "annotations": {"gputop.io/cordon": record}}
    node = msgspec.convert({"metadata": metadata, "spec": {"unschedulable": True, "taints": [taint]}}, Node)
    assert (cordon_record(node).by, cordon_record(node).reason, guard_fault(node)) == ("admin", "fan", None)
    (found,) = node.spec.taints
    assert (found.is_steering, found.is_guards) == (True, False)
    assert (found.expired(1798717690), found.expired(1798717700)) == (False, True)


async def test_its_lease_with_the_history_of_enforce():
    async with demo_monitor(Settings()) as monitor:
        at = int(monitor.clock.time())
        annotations = {"gputop.io/enforced": f'{{"ns/Deployment/hog":{at},"GPU-1":{at}}}'}
        spec = {"holderIdentity": "ann", "leaseDurationSeconds": 120, "renewTime": "2026-12-31T11:48:23.24Z"}
        metadata = {"name": "gputop", "namespace": "kube-system", "annotations": annotations}
        monitor.feeds[0].simulation.cluster.put(
            {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
        )
        assert await read_history(ActionContext(monitor)) == {"ns/Deployment/hog": at, "GPU-1": at}
        assert (await read_lease(monitor.api)).spec.holder_identity == "ann"
