"""The simulated cluster with what the nodes add: logs, Events, CPU and RAM use, reloads and reboots."""

import zlib
from collections.abc import Iterator

import httpx

from gputop.demo import manifests, node_agents
from gputop.demo.cluster import DemoCluster, SimulatedPod
from gputop.demo.logs import log_response
from gputop.demo.operator import follow_policy
from gputop.kube.in_memory_server import Json, status_response
from gputop.kube.paths import ResourcePath, parse_path
from gputop.model.k8s.crashes import crash_loop, restarts
from gputop.util.clock import SYSTEM_CLOCK, Clock
from gputop.util.patches import merge_patch


class DemoApiServer(DemoCluster):
    """A `DemoCluster` that serves its pods' logs, Events and metrics, and whose nodes follow an apply."""

    def __init__(self, start: float, clock: Clock = SYSTEM_CLOCK) -> None:
        super().__init__(start, clock)
        self._due: list[node_agents.Event] = []
        """What is yet to happen on the nodes, each with its time on the monotonic clock."""
        for simulated in self.tenants.values():
            for event in _events(simulated, start):
                self.put(event)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        self.catch_up()
        target = parse_path(request.url.path)
        if target.group != "metrics.k8s.io" and target.subresource != "log":
            return await super().handle_async_request(request)
        pods = self._pods_at(target)
        if target.subresource == "log" and pods:
            uid = pods[0].pod.uid
            return log_response(pods[0], request.url.params, self._clock, lambda: uid in self.tenants)
        running = [_metrics(simulated) for simulated in pods if simulated.pod.ready]
        if not target.name:
            return httpx.Response(200, json={"metadata": {}, "items": running})
        if running:
            return httpx.Response(200, json=running[0])
        return status_response(404, "NotFound", f'pods "{target.name}" not found')

    async def write(self, request: httpx.Request) -> httpx.Response:
        target = parse_path(request.url.path)
        before = self.nodes.get(target.name) if target.resource == "nodes" else None
        response = await super().write(request)
        if before is not None:
            events = node_agents.reactions(self, self.machines[before.name], before, self.nodes[before.name])
            now = self._clock.monotonic()
            self._due += [(now + seconds, machine, patch) for seconds, machine, patch in events]
        elif target.resource == "clusterpolicies" and (policy := self.find(target)):
            follow_policy(self, policy)
        return response

    def catch_up(self) -> None:
        """Let the reloads and reboots happen whose time has come."""
        while (
            self._due and (event := min(self._due, key=lambda event: event[0]))[0] <= self._clock.monotonic()
        ):
            self._due.remove(event)
            _, machine, patch = event
            self.machines[machine.name] = machine
            self.put(merge_patch(self.find(ResourcePath(resource="nodes", name=machine.name)), patch))
            self._schedule()

    def _pods_at(self, target: ResourcePath) -> list[SimulatedPod]:
        return [
            simulated
            for simulated in self.tenants.values()
            if target.namespace in ("", simulated.pod.namespace) and target.name in ("", simulated.pod.name)
        ]


def _metrics(simulated: SimulatedPod) -> Json:
    pod, workload = simulated.pod, simulated.workload
    noise = zlib.crc32(pod.uid.encode())
    millicores = 3 + round(min(workload.busy + workload.encoder, 1) * (1300 + noise % 300))
    if simulated.number == workload.cpu_bound_pod:
        millicores = pod.requests["cpu"] - 2
    usage = {"cpu": f"{millicores}m", "memory": f"{900 + noise % 2400}Mi"}
    return {
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "containers": [{"name": "main", "usage": usage}],
    }


def _events(simulated: SimulatedPod, now: float) -> Iterator[Json]:
    """Yield the Events that the scheduler and the kubelet have recorded about a pod at the start."""
    pod = simulated.pod

    def event(kind: str, reason: str, source: str, message: str, at: float, count: int = 1) -> Json:
        return {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{pod.name}.{reason.lower()}", "namespace": pod.namespace},
            "involvedObject": {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            "type": kind,
            "reason": reason,
            "source": {"component": source},
            "message": message,
            "count": count,
            "lastTimestamp": manifests.stamp(at),
        }

    if pod.spec.node_name:
        assigned = f"Successfully assigned {pod.key} to {pod.spec.node_name}"
        yield event("Normal", "Scheduled", "default-scheduler", assigned, simulated.started)
    elif condition := pod.condition("PodScheduled"):
        yield event("Warning", "FailedScheduling", "default-scheduler", condition.message, now - 20)
    if crash_loop(pod):
        back_off = f"Back-off restarting failed container main in pod {pod.name}"
        yield event("Warning", "BackOff", "kubelet", back_off, now - 30, restarts(pod) * 20)
