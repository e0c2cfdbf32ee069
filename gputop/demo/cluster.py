"""A simulated cluster: an API server that takes writes, with controllers, a scheduler and a device plugin."""

import itertools
from dataclasses import dataclass, field

import httpx
import msgspec

from gputop.demo import manifests
from gputop.demo.operator import install_operator
from gputop.demo.patches import merge_patch
from gputop.demo.scenario import MACHINES, WORKLOADS, DemoWorkload, Machine
from gputop.kube.in_memory_server import InMemoryApiServer, Json, status_response
from gputop.kube.paths import ResourcePath, parse_path
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.scheduling import Taint
from gputop.model.sharing.hami import HAMI_POD_ANNOTATION
from gputop.util.clock import SYSTEM_CLOCK, Clock

AGE_SECONDS = 3000
"""Of the pods that run at the start."""


@dataclass
class SimulatedPod:
    """A pod, with what the simulation knows of it."""

    workload: DemoWorkload
    number: int
    manifest: Json
    pod: Pod
    started: float = 0
    held: list[tuple[int, int | None, str]] = field(default_factory=list)
    """Card, MIG instance and device id."""


class DemoCluster(InMemoryApiServer):
    def __init__(self, start: float, clock: Clock = SYSTEM_CLOCK) -> None:
        super().__init__()
        self._clock = clock
        self.nodes: dict[str, Node] = {}
        self.tenants: dict[str, SimulatedPod] = {}
        self._serial = itertools.count(1000)
        self.serve("coordination.k8s.io/v1", "Lease")
        self.serve("v1", "Event")
        self.serve("apps/v1", "DaemonSet")
        for machine in MACHINES:
            self.put(manifests.node_manifest(machine))
        install_operator(self, start - AGE_SECONDS)
        for workload in WORKLOADS:
            self.put({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": workload.namespace}})
            for owner in manifests.owner_manifests(workload):
                self.put(owner)
            homes = [node for node, count in workload.placed for _ in range(count)]
            for number, node in enumerate(homes):
                tenant = self._create(
                    workload, number, start - (AGE_SECONDS + 1 + number % 2 if node else 95)
                )
                if node:
                    self._bind(tenant, manifests.BY_NAME[node], start - AGE_SECONDS, start - 1260)
        self._schedule()

    def put(self, obj: Json) -> Json:
        stored = super().put(obj)
        if obj["kind"] == "Node":
            self.nodes[obj["metadata"]["name"]] = msgspec.convert(stored, Node)
        return stored

    def on(self, node: str) -> list[SimulatedPod]:
        return [tenant for tenant in self.tenants.values() if tenant.pod.spec.node_name == node]

    async def write(self, request: httpx.Request) -> httpx.Response:
        target = parse_path(request.url.path)
        body = msgspec.json.decode(request.content) if request.content else {}
        options = body.get("deleteOptions", body)
        dry = "dryRun" in request.url.params or bool(options.get("dryRun"))
        if request.method == "POST" and not target.name:
            return self._post(target, body, dry)
        if (found := self.find(target)) is None:
            return status_response(404, "NotFound", f'{target.resource} "{target.name}" not found')
        removal = request.method == "DELETE" or target.subresource == "eviction"
        expected = options.get("preconditions", {}) if removal else body.get("metadata", {})
        if any(expected.get(key) not in (None, found["metadata"][key]) for key in ("uid", "resourceVersion")):
            return status_response(409, "Conflict", "the object has been modified")
        if removal:
            return self._delete(found, evict=target.subresource == "eviction", dry=dry)
        changed = merge_patch(found, body) if request.method == "PATCH" else body
        if not dry:
            changed = self.put(changed)
            self._schedule()
        return httpx.Response(200, json=changed)

    def _post(self, target: ResourcePath, body: Json, dry: bool) -> httpx.Response:
        meta = body.setdefault("metadata", {})
        meta.setdefault("name", f"{meta.get('generateName', '')}{next(self._serial)}")
        meta["namespace"] = target.namespace
        if self.find(target._replace(name=meta["name"])):
            return status_response(409, "AlreadyExists", f'{target.resource} "{meta["name"]}" already exists')
        return httpx.Response(201, json=body if dry else self.put(body))

    def _delete(self, found: Json, *, evict: bool, dry: bool) -> httpx.Response:
        tenant = self.tenants.get(found["metadata"]["uid"])
        if (
            tenant
            and evict
            and tenant.pod.ready
            and 0 < self._ready(tenant.workload) <= tenant.workload.min_available
        ):
            cause = {
                "reason": "DisruptionBudget",
                "message": f"The disruption budget {tenant.workload.name} needs its pods",
            }
            return status_response(
                429, "TooManyRequests", "the eviction would break a disruption budget", causes=[cause]
            )
        if not dry:
            self.remove(found)
            if tenant is not None:
                self._replace(self.tenants.pop(tenant.pod.uid))
        return httpx.Response(201 if evict else 200, json={"kind": "Status", "status": "Success"})

    def _ready(self, workload: DemoWorkload) -> int:
        return sum(tenant.workload is workload and tenant.pod.ready for tenant in self.tenants.values())

    def _replace(self, gone: SimulatedPod) -> None:
        if gone.workload.kind != "Pod":
            same = gone.workload.kind == "StatefulSet"
            self._create(gone.workload, gone.number if same else next(self._serial), self._clock.time())
        self._schedule()

    def _create(self, workload: DemoWorkload, number: int, created: float) -> SimulatedPod:
        name = manifests.pod_name(workload, number)
        manifest = manifests.pod_manifest(
            workload, name, manifests.stable_id(name, next(self._serial)), created
        )
        tenant = SimulatedPod(workload, number, manifest, msgspec.convert(self.put(manifest), Pod))
        self.tenants[tenant.pod.uid] = tenant
        return tenant

    def _update(self, tenant: SimulatedPod, patch: Json) -> None:
        manifest = merge_patch(tenant.manifest, patch)
        if manifest != tenant.manifest:
            tenant.manifest, tenant.pod = manifest, msgspec.convert(self.put(manifest), Pod)

    def _schedule(self) -> None:
        for tenant in self.on(""):
            fitting = [machine for machine in MACHINES if self._fits(tenant.pod, machine)]
            if fitting:
                best = min(
                    fitting,
                    key=lambda one: (
                        len(self._taints(tenant.pod, one, "PreferNoSchedule")),
                        len(self.on(one.name)),
                    ),
                )
                self._bind(tenant, best, self._clock.time(), None)
                continue
            short = "".join(f" Insufficient {name}." for name in tenant.pod.gpu_requests)
            message = f"0/{len(MACHINES)} nodes are available.{short}"
            waiting = {
                "type": "PodScheduled",
                "status": "False",
                "reason": "Unschedulable",
                "message": message,
            }
            self._update(tenant, {"status": {"conditions": [waiting]}})
        for budget in self.objects("PodDisruptionBudget"):
            ready = self._ready(next(one for one in WORKLOADS if one.name == budget["metadata"]["name"]))
            allowed = max(ready - budget["spec"]["minAvailable"], 0)
            if ready != budget["status"]["currentHealthy"]:
                self.put(
                    merge_patch(budget, {"status": {"currentHealthy": ready, "disruptionsAllowed": allowed}})
                )

    def _taints(self, pod: Pod, machine: Machine, effect: str) -> list[Taint]:
        taints = (taint for taint in self.nodes[machine.name].spec.taints if taint.effect == effect)
        return [taint for taint in taints if not any(one.tolerates(taint) for one in pod.spec.tolerations)]

    def _fits(self, pod: Pod, machine: Machine) -> bool:
        node, neighbours = self.nodes[machine.name], self.on(machine.name)
        return (
            not node.spec.unschedulable
            and not self._taints(pod, machine, "NoSchedule")
            and (pod.spec.node_selector or {}).items() <= node.metadata.labels.items()
            and all(
                count + sum(other.pod.gpu_requests.get(name, 0) for other in neighbours)
                <= node.allocatable.get(name, 0)
                for name, count in pod.gpu_requests.items()
            )
        )

    def _bind(self, tenant: SimulatedPod, machine: Machine, now: float, killed_at: float | None) -> None:
        """As the device plugin does, take each slice from the card that has the most left."""
        taken = {held[2] for other in self.on(machine.name) for held in other.held if machine.mode != "dra"}
        free = {
            place: [one for one in ids if one not in taken]
            for place, ids in manifests.devices(machine).items()
            if machine.mode == "dra" or manifests.resource_of(machine, place[1]) in tenant.pod.gpu_requests
        }
        for _ in range(tenant.workload.slices):
            place = max(free, key=lambda place: len(free[place]))
            tenant.held.append((*place, free[place].pop(0)))
        tenant.started = now
        status = manifests.running_status(
            tenant.pod.uid, now, killed_at if tenant.workload.oom_killed else None
        )
        grant = "".join(f"{manifests.gpu_uuid(machine, card)},NVIDIA,6144,0:;" for card, _, _ in tenant.held)
        notes = {HAMI_POD_ANNOTATION: grant} if machine.mode == "hami" else {}
        self._update(
            tenant, {"metadata": {"annotations": notes}, "spec": {"nodeName": machine.name}, "status": status}
        )
