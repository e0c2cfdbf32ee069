"""A simulated cluster: an API server that takes writes, with controllers, a scheduler and a device plugin."""

import itertools
from dataclasses import dataclass, field

import httpx
import msgspec

from gputop.demo import fractions, manifests, virtual_machines
from gputop.demo.operator import install_operator
from gputop.demo.scenario import AGE_SECONDS as AGE_SECONDS
from gputop.demo.scenario import (
    MACHINES,
    OOM_KILL_AGE_SECONDS,
    PAST_SECONDS,
    RESERVATION,
    WORKLOADS,
    DemoWorkload,
    Machine,
)
from gputop.kube.in_memory_server import InMemoryApiServer, Json, status_response
from gputop.kube.paths import ResourcePath, parse_path
from gputop.model.k8s.controllers import KINDS, Controller
from gputop.model.k8s.crashes import crash_loop
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.scheduling import Taint
from gputop.model.k8s.suspension import setting_of
from gputop.model.sharing.kai import sharers_of
from gputop.util.clock import SYSTEM_CLOCK, Clock
from gputop.util.patches import merge_patch


@dataclass
class SimulatedPod:
    """A pod, with its workload and the devices that it holds."""

    workload: DemoWorkload
    number: int
    manifest: Json
    pod: Pod
    started: float = 0
    held: list[tuple[int, int | None, str]] = field(default_factory=list)
    """The GPU index, MIG instance and device id of each slice."""


class DemoCluster(InMemoryApiServer):
    """An in-memory API server that also replaces, schedules and runs the demo's pods."""

    def __init__(self, start: float, clock: Clock = SYSTEM_CLOCK) -> None:
        super().__init__()
        self._clock = clock
        self.nodes: dict[str, Node] = {}
        self.machines = dict(manifests.BY_NAME)
        """As they are now. An apply changes how they share their GPUs."""
        self.tenants: dict[str, SimulatedPod] = {}
        self._serial = itertools.count(1000)
        self._has_started = False
        """False while the pods that run at the start are placed, which was before any GPU was lost."""
        self.serve("coordination.k8s.io/v1", "Lease")
        self.serve("v1", "Event")
        self.serve("apps/v1", "DaemonSet")
        for machine in MACHINES:
            self.put(manifests.node_manifest(machine))
        install_operator(self, start - PAST_SECONDS)
        self.put({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": RESERVATION.namespace}})
        for workload in WORKLOADS:
            self.put({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": workload.namespace}})
            for owner in manifests.owner_manifests(workload):
                self.put(owner)
            node_names = [node for node, count in workload.placed for _ in range(count)]
            for number, node in enumerate(node_names):
                age = workload.age_seconds + 1 + number % 2 if node else workload.pending_seconds
                simulated = self._create(workload, number, start - age)
                if node:
                    self._bind(
                        simulated,
                        manifests.BY_NAME[node],
                        start - workload.age_seconds,
                        start - OOM_KILL_AGE_SECONDS,
                    )
        self._has_started = True
        self._schedule()

    def put(self, obj: Json) -> Json:
        stored = super().put(obj)
        if obj["kind"] == "Node":
            self.nodes[obj["metadata"]["name"]] = msgspec.convert(stored, Node)
        return stored

    def on(self, node: str) -> list[SimulatedPod]:
        """Return the pods on a node. An empty name gives the Pending pods."""
        return [simulated for simulated in self.tenants.values() if simulated.pod.spec.node_name == node]

    async def write(self, request: httpx.Request) -> httpx.Response:
        target = parse_path(request.url.path)
        body = msgspec.json.decode(request.content) if request.content else {}
        options = body.get("deleteOptions", body)
        dry_run = "dryRun" in request.url.params or bool(options.get("dryRun"))
        if request.method == "POST" and not target.name:
            return self._post(target, body, dry_run)
        if (found := self.find(target)) is None:
            return status_response(404, "NotFound", f'{target.resource} "{target.name}" not found')
        removal = request.method == "DELETE" or target.subresource == "eviction"
        expected = options.get("preconditions", {}) if removal else body.get("metadata", {})
        if any(expected.get(key) not in (None, found["metadata"][key]) for key in ("uid", "resourceVersion")):
            return status_response(409, "Conflict", "the object has been modified")
        if removal:
            return self._delete(found, evict=target.subresource == "eviction", dry_run=dry_run)
        changed = merge_patch(found, body) if request.method == "PATCH" else body
        if not dry_run:
            changed = self.put(changed)
            if changed["kind"] in KINDS:
                self._reconcile(msgspec.convert(changed, Controller))
            self._schedule()
        return httpx.Response(200, json=changed)

    def _post(self, target: ResourcePath, body: Json, dry_run: bool) -> httpx.Response:
        meta = body.setdefault("metadata", {})
        meta.setdefault("name", f"{meta.get('generateName', '')}{next(self._serial)}")
        meta["namespace"] = target.namespace
        if self.find(target._replace(name=meta["name"])):
            return status_response(409, "AlreadyExists", f'{target.resource} "{meta["name"]}" already exists')
        return httpx.Response(201, json=body if dry_run else self.put(body))

    def _delete(self, found: Json, *, evict: bool, dry_run: bool) -> httpx.Response:
        simulated = self.tenants.get(found["metadata"]["uid"])
        if (
            simulated
            and evict
            and simulated.pod.ready
            and 0 < self._count_ready(simulated.workload) <= simulated.workload.min_available
        ):
            cause = {
                "reason": "DisruptionBudget",
                "message": f"The disruption budget {simulated.workload.name} needs its pods",
            }
            return status_response(
                429, "TooManyRequests", "the eviction would break a disruption budget", causes=[cause]
            )
        if not dry_run:
            self.remove(found)
            if simulated is not None:
                for gone in self._end(simulated):
                    self._replace(gone)
                self._schedule()
        return httpx.Response(201 if evict else 200, json={"kind": "Status", "status": "Success"})

    def _end(self, simulated: SimulatedPod) -> list[SimulatedPod]:
        """Remove a pod and those that go with it, and return them all."""
        ended = [self.tenants.pop(simulated.pod.uid)]
        ended += [self.tenants.pop(dependent.uid) for dependent in self._dependents_of(simulated.pod)]
        for gone in ended:
            self.remove(gone.manifest)
        return ended

    def _reconcile(self, controller: Controller) -> None:
        """Create or remove pods until a workload that has been changed has as many as it asks for."""
        kind = virtual_machines.KIND if controller.kind == "VirtualMachine" else controller.kind
        key = (controller.namespace, controller.name, kind)
        workload = next((each for each in WORKLOADS if (each.namespace, each.name, each.kind) == key), None)
        if workload is None:
            return
        if KINDS[controller.kind].switch == "replicas":
            wanted = controller.spec.replicas
        else:
            wanted = 0 if setting_of(controller).is_stopped else sum(count for _, count in workload.placed)
        own = [simulated for simulated in self.tenants.values() if simulated.workload is workload]
        for simulated in sorted(own, key=lambda simulated: simulated.number)[wanted:]:
            self._end(simulated)
        for number in range(len(own), wanted):
            self._create(
                workload, number if kind == "StatefulSet" else next(self._serial), self._clock.time()
            )
        for replica_set in self.objects("ReplicaSet"):
            if any(owner["uid"] == controller.uid for owner in replica_set["metadata"]["ownerReferences"]):
                self.put(merge_patch(replica_set, {"spec": {"replicas": wanted}}))

    def _count_ready(self, workload: DemoWorkload) -> int:
        return sum(
            simulated.workload is workload and simulated.pod.ready for simulated in self.tenants.values()
        )

    def _replace(self, gone: SimulatedPod) -> None:
        if gone.workload.kind != "Pod":
            keeps_name = gone.workload.kind == "StatefulSet"
            self._create(gone.workload, gone.number if keeps_name else next(self._serial), self._clock.time())

    def _dependents_of(self, gone: Pod) -> list[Pod]:
        """The pods that KAI deletes after this one: a reservation's pods, or a reservation left unused."""
        pods = [simulated.pod for simulated in self.on(gone.spec.node_name)]
        if gone.reserves_gpu:
            return sharers_of(gone, pods)
        return [pod for pod in pods if pod.reserves_gpu and not sharers_of(pod, pods)]

    def _create(self, workload: DemoWorkload, number: int, created: float) -> SimulatedPod:
        name = manifests.pod_name(workload, number)
        manifest = manifests.pod_manifest(
            workload, name, manifests.stable_id(name, next(self._serial)), created
        )
        simulated = SimulatedPod(workload, number, manifest, msgspec.convert(self.put(manifest), Pod))
        self.tenants[simulated.pod.uid] = simulated
        return simulated

    def _update(self, simulated: SimulatedPod, patch: Json) -> None:
        manifest = merge_patch(simulated.manifest, patch)
        if manifest != simulated.manifest:
            simulated.manifest, simulated.pod = manifest, msgspec.convert(self.put(manifest), Pod)

    def _schedule(self) -> None:
        """Schedule each Pending pod that fits a node, then update the PodDisruptionBudgets' status."""
        for simulated in self.on(""):
            fitting = [machine for machine in self.machines.values() if self._fits(simulated.pod, machine)]
            if fitting:
                best = min(
                    fitting,
                    key=lambda machine: (
                        len(self._untolerated_taints(simulated.pod, machine, "PreferNoSchedule")),
                        len(self.on(machine.name)),
                    ),
                )
                self._bind(simulated, best, self._clock.time(), None)
                continue
            insufficient = "".join(f" Insufficient {name}." for name in simulated.pod.gpu_requests)
            message = f"0/{len(MACHINES)} nodes are available.{insufficient}"
            condition = {
                "type": "PodScheduled",
                "status": "False",
                "reason": "Unschedulable",
                "message": message,
            }
            self._update(simulated, {"status": {"conditions": [condition]}})
        self._crash_or_recover()
        for pdb in self.objects("PodDisruptionBudget"):
            name = pdb["metadata"]["name"]
            ready = self._count_ready(next(workload for workload in WORKLOADS if workload.name == name))
            allowed = max(ready - pdb["spec"]["minAvailable"], 0)
            if ready != pdb["status"]["currentHealthy"]:
                self.put(
                    merge_patch(pdb, {"status": {"currentHealthy": ready, "disruptionsAllowed": allowed}})
                )

    def _crash_or_recover(self) -> None:
        """Put each pod that needs all its VRAM in a crash loop while its node has no room, or else run it."""
        for simulated in self.tenants.values():
            pod, node = simulated.pod, simulated.pod.spec.node_name
            if not (simulated.workload.needs_all_its_vram and node):
                continue
            wanted_mib = sum(other.workload.memory_mib for other in self.on(node))
            lacks_room, now = wanted_mib > manifests.BY_NAME[node].model.memory_mib, self._clock.time()
            if lacks_room and not crash_loop(pod):
                self._update(
                    simulated, {"status": manifests.crash_loop_status(pod.uid, simulated.started, now)}
                )
            elif crash_loop(pod) and not lacks_room:
                status = simulated.manifest["status"]
                running = status["containerStatuses"][0] | {"state": {"running": {}}}
                conditions = [condition | {"status": "True"} for condition in status["conditions"]]
                self._update(
                    simulated, {"status": {"conditions": conditions, "containerStatuses": [running]}}
                )

    def _untolerated_taints(self, pod: Pod, machine: Machine, effect: str) -> list[Taint]:
        taints = (taint for taint in self.nodes[machine.name].spec.taints if taint.effect == effect)
        return [taint for taint in taints if not taint.is_tolerated_by(pod.spec.tolerations)]

    def _fits(self, pod: Pod, machine: Machine) -> bool:
        node, neighbours = self.nodes[machine.name], self.on(machine.name)
        return (
            not node.spec.unschedulable
            and not self._untolerated_taints(pod, machine, "NoSchedule")
            and (pod.spec.node_selector or {}).items() <= node.metadata.labels.items()
            and all(
                count + sum(other.pod.gpu_requests.get(name, 0) for other in neighbours)
                <= node.allocatable.get(name, 0)
                for name, count in pod.gpu_requests.items()
            )
        )

    def _bind(self, simulated: SimulatedPod, machine: Machine, now: float, killed_at: float | None) -> None:
        """Start a pod on a machine.

        Like the device plugin, it takes each slice from the GPU that has the most free slices.
        """
        if simulated.workload.fraction:
            simulated.held = list(self._reservation_on(machine, now).held)
        taken = {held[2] for other in self.on(machine.name) for held in other.held if machine.mode != "dra"}
        free = {
            device: [device_id for device_id in ids if device_id not in taken]
            for device, ids in manifests.devices(machine).items()
            if (
                machine.mode == "dra"
                or manifests.resource_of(machine, device[1]) in simulated.pod.gpu_requests
            )
            and not (machine.has_lost(device[0]) and self._has_started)
        }
        for _ in range(simulated.workload.slices - len(simulated.held)):
            device = max(free, key=lambda device: len(free[device]))
            simulated.held.append((*device, free[device].pop(0)))
        simulated.started = now
        status = manifests.running_status(
            simulated.pod.uid, now, killed_at if simulated.workload.oom_killed else None
        )
        indexes = [index for index, _, _ in simulated.held]
        uuids = [manifests.gpu_uuid(machine, index) for index in indexes]
        metadata = fractions.binding_metadata(machine, simulated.workload, indexes, uuids)
        self._update(simulated, {"metadata": metadata, "spec": {"nodeName": machine.name}, "status": status})

    def _reservation_on(self, machine: Machine, now: float) -> SimulatedPod:
        """Return the machine's reservation pod, starting one if there is none."""
        for simulated in self.on(machine.name):
            if simulated.pod.reserves_gpu:
                return simulated
        reservation = self._create(RESERVATION, 0, now)
        self._bind(reservation, machine, now, None)
        return reservation
