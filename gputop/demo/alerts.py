"""The simulated alerts of the demo, which has no Prometheus.

Only the rules for the scenario's main faults are simulated. Each follows its rule in `alerts/rules`, but
without the wait of `for`.
"""

from collections.abc import Iterable, Iterator

from gputop.model.alert_texts import ALERT_PREFIX, build_alert, worst_first
from gputop.model.alerts import Alert
from gputop.model.fleet import Fleet
from gputop.model.k8s.crashes import crash_loop
from gputop.model.snapshot import Gpu, NodeSnapshot

_QUARTER_HOUR = 900
"""How long the rules remember an event, look ahead for a full GPU, and let a pod wait."""


def simulated_alerts(fleet: Fleet, previous: Iterable[Alert]) -> tuple[Alert, ...]:
    """Return the alerts for a moment, worst first. One that is in `previous` keeps its start."""
    alerts = [
        alert
        for view in fleet.nodes
        if view.snapshot
        for gpu in view.gpus
        for alert in _gpu_alerts(view.snapshot, gpu, fleet.now)
    ]
    known = {(alert.name, alert.summary): alert for alert in previous}
    return worst_first(
        known.get((alert.name, alert.summary), alert) for alert in (*alerts, *_pod_alerts(fleet))
    )


def _alert(name: str, severity: str, since: float | None, **labels: str) -> Alert:
    return build_alert(ALERT_PREFIX + name, labels | {"severity": severity}, since)


def _gpu_alerts(snapshot: NodeSnapshot, gpu: Gpu, now: float) -> Iterator[Alert]:
    where = {"node": snapshot.node, "gpu": str(gpu.index), "uuid": gpu.uuid}
    if not gpu.up:
        yield _alert("GpuLost", "critical", gpu.xids[0].last_seen if gpu.xids else now, **where)
    for xid in gpu.xids:
        if xid.kind == "hardware" and now - (xid.last_seen or 0) < _QUARTER_HOUR:
            yield _alert("XidHardware", "critical", xid.last_seen, **where, xid=str(xid.code))
    is_filling = gpu.seconds_to_full is not None and gpu.seconds_to_full < _QUARTER_HOUR
    if is_filling and len(gpu.pods) > 1 and (grower := gpu.fastest_grower):
        yield _alert("VramFilling", "critical", now, **where, namespace=grower.namespace, pod=grower.name)
    if (gpu.encoder_utilization_ratio or 0) > snapshot.thresholds["encoder_saturated"]:
        yield _alert("EncoderSaturated", "warning", now, **where)


def _pod_alerts(fleet: Fleet) -> Iterator[Alert]:
    for pod in fleet.all_pods():
        if (crash := crash_loop(pod, fleet.now)) and crash.out_of_vram:
            names = {"namespace": pod.namespace, "pod": pod.name, "container": crash.status.name}
            yield _alert("PodVramKilled", "warning", crash.at, node=pod.spec.node_name, **names)
    allowed_seconds = max(_QUARTER_HOUR, fleet.target("scheduling").max or 0)
    for waiting in {pod.namespace: pod for pod in reversed(fleet.pending)}.values():
        if (overdue := (waiting.waiting_seconds or 0) - allowed_seconds) > 0:
            yield _alert(
                "PodWaiting", "warning", fleet.now - overdue, namespace=waiting.namespace, pod=waiting.name
            )
