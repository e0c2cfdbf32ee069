"""Who sits on which card: the kubelet's slices, DCGM's labels and the driver's processes, joined by pod."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import asdict

from gputop.model.device_ids import Device, instances_like, parse_device_id
from gputop.model.inventory import Inventory
from gputop.model.k8s.objects import MIRROR_ANNOTATION, Pod
from gputop.model.readings import DcgmPodUsage, DeviceAssignment, GpuReading, ProcessReading
from gputop.model.sharing.modes import SharingMode, grants_of
from gputop.model.snapshot import Gpu, Problem, ProcessUse
from gputop.node.attribution.inputs import NodeInputs
from gputop.node.attribution.replicas import DeviceLocator

# The kernel cuts the name of nvidia-cuda-mps-server to 15 characters.
_MPS_SERVER = "nvidia-cuda-mps"


class HeldSlice(NamedTuple):
    container: str
    replica: int | None
    device_id: str = ""


@dataclass(slots=True)
class Assignment:
    """One pod on one device."""

    namespace: str
    name: str
    device: Device
    pod: Pod | None
    held: list[HeldSlice] = field(default_factory=list)
    count: int | None = None
    processes: list[ProcessUse] = field(default_factory=list)
    claim: DcgmPodUsage | None = None


@dataclass(slots=True)
class GpuAssignments:
    """One card."""

    by_pod: dict[tuple[str, str, int | None], Assignment] = field(default_factory=dict)
    host: list[ProcessUse] = field(default_factory=list)
    unattributed: list[ProcessUse] = field(default_factory=list)
    has_unnamed_pod: bool = False
    """A process is in a pod of which we have no object, so it may be any such holder's."""
    mps: bool = False
    granted_by: SharingMode | None = None
    """The third-party scheme that granted pods a share of this GPU, if any did."""


class Assignments:
    def __init__(
        self,
        cards: Sequence[GpuReading],
        inputs: NodeInputs,
        inventory: Inventory,
        locator: DeviceLocator,
        before: Sequence[Gpu] = (),
    ):
        self.by_gpu = {card.uuid: GpuAssignments() for card in cards}
        self.problems: list[Problem] = []
        self.complete = inputs.allocation is not None
        """Whether every holder has its seat."""
        self._inputs = inputs
        self._by_name = {(pod.namespace, pod.name): pod for pod in inputs.pods or ()}
        self._by_uid = {cgroup_uid(pod): pod for pod in inputs.pods or ()}
        self._assignments_of: dict[tuple[str, str], list[Assignment]] = {}
        self._hosts_vgpus = any(card.virtualization == "vgpu_host" for card in cards)
        self._unplaced: list[DeviceAssignment] = []
        """Of a MIG instance or a vGPU that the driver does not name."""
        for pod in inputs.pods or ():
            self._assign_grants(pod)
        self._granted = set(self._assignments_of)
        for holding in inputs.allocation.holdings if inputs.allocation else ():
            self._assign_device(holding, locator)
        for card in cards:
            for claim in card.claims:
                self._assign_dcgm_usage(card, claim)
            for process in card.processes or ():
                self._assign_process(card, process)
            if card.mig_enabled:
                self._settle_instances(card, (gpu for gpu in before if gpu.uuid == card.uuid))
        if inputs.allocation is None:
            sole = len(cards) == 1 and not cards[0].mig_enabled and inventory.cards in (None, 1)
            self._infer(Device(cards[0].uuid) if sole else None)
        for of_pod in self._assignments_of.values():
            self._count(of_pod)
        # A virtual machine's id is unknown to the driver until the machine has started.
        for holding in () if self._hosts_vgpus else self._unplaced:
            self._complain(holding)
        self.complete &= not (self._unplaced or self._claims_unlisted())

    def _claims_unlisted(self) -> bool:
        """Before Kubernetes 1.34, the kubelet lists claims only behind a feature gate."""
        inputs = self._inputs
        if inputs.allocation is None or inputs.allocation.holdings or inputs.has_plugin:
            return False
        return any(pod.claims_gpu and pod.status.phase == "Running" for pod in inputs.pods or ())

    def _complain(self, holding: DeviceAssignment) -> None:
        if self.by_gpu and not self.problems:
            message = (
                f"{holding.namespace}/{holding.pod} holds {holding.device_id}, which is no card seen here."
            )
            self.problems.append(Problem(kind="unknown_id", message=message))

    def _assign(self, device: Device, namespace: str, name: str, pod: Pod | None) -> Assignment:
        by_pod, key = self.by_gpu[device.uuid].by_pod, (namespace, name, device.mig)
        if key not in by_pod:
            by_pod[key] = Assignment(namespace, name, device, pod)
            self._assignments_of.setdefault((namespace, name), []).append(by_pod[key])
        return by_pod[key]

    def _assign_grants(self, pod: Pod) -> None:
        if pod.finished or not pod.wants_gpu:
            return
        for mode, grant in grants_of(pod):
            if grant.uuid in self.by_gpu:
                self.by_gpu[grant.uuid].granted_by = mode
                self._assign(Device(grant.uuid), pod.namespace, pod.name, pod).held.append(
                    HeldSlice("", None)
                )

    def _assign_device(self, holding: DeviceAssignment, locator: DeviceLocator) -> None:
        pod = self._by_name.get((holding.namespace, holding.pod))
        if (pod is not None and pod.finished) or (holding.namespace, holding.pod) in self._granted:
            return
        device, replica = locator.find(holding.device_id)
        if device is not None:
            held = self._assign(device, holding.namespace, holding.pod, pod).held
            # A container can be given the id that an init container, or a sibling's claim, also has.
            if all(one.device_id != holding.device_id for one in held):
                held.append(HeldSlice(holding.container, replica, holding.device_id))
        elif self._hosts_vgpus or holding.device_id.startswith("MIG-"):
            self._unplaced.append(holding)
        # DRA takes such a card from the driver, to pass it through.
        elif not holding.device_id.startswith("gpu-vfio-"):
            self._complain(holding)

    def _assign_dcgm_usage(self, card: GpuReading, claim: DcgmPodUsage) -> None:
        pod = self._by_name.get((claim.namespace, claim.name))
        if pod is not None and claim.uid and claim.uid != pod.uid:
            return  # The name's previous owner, whose memory is unattributed until DCGM catches up.
        if pod is not None and (pod.finished or not pod.wants_gpu):
            return
        if self._inputs.allocation is not None:
            self._place_by_claim(card, claim, pod)
            if assignment := self.by_gpu[card.uuid].by_pod.get((claim.namespace, claim.name, claim.mig)):
                assignment.claim = claim
            return
        assignment = self._assign(Device(card.uuid, claim.mig), claim.namespace, claim.name, pod)
        assignment.claim = claim
        assignment.held = assignment.held or [HeldSlice(claim.container, replica) for replica in claim.slices]
        self.complete |= bool(claim.slices)

    def _place_by_claim(self, card: GpuReading, claim: DcgmPodUsage, pod: Pod | None) -> None:
        """Without NVML no MIG UUID is known, but dcgm-exporter names the pods of each instance."""
        own = [one for one in self._unplaced if (one.namespace, one.pod) == (claim.namespace, claim.name)]
        for holding in own if claim.mig is not None else ():
            instance, _, replica = holding.device_id.partition("::")
            if instance == own[0].device_id.partition("::")[0]:
                number = int(replica) if replica.isdecimal() and len(replica) < 7 else None
                assignment = self._assign(Device(card.uuid, claim.mig), claim.namespace, claim.name, pod)
                assignment.held.append(HeldSlice(holding.container, number, holding.device_id))
                self._unplaced.remove(holding)

    def _assign_process(self, card: GpuReading, process: ProcessReading) -> None:
        on_gpu, owner = self.by_gpu[card.uuid], self._inputs.owners.get(process.pid)
        pod = self._by_uid.get(owner.pod_uid or "") if owner else None
        statuses = pod.all_statuses() if pod and owner and owner.container_id else ()
        suffix = f"://{owner.container_id}" if owner else ""
        container = next((one.name for one in statuses if one.container_id.endswith(suffix)), "")
        use = ProcessUse(**asdict(process), name=owner.name if owner else "", container=container)
        server = use.name.startswith(_MPS_SERVER)
        on_gpu.mps |= server or "mps" in process.kinds
        if owner is not None and (owner.pod_uid is None or (server and not (pod and pod.wants_gpu))):
            on_gpu.host.append(use)
        elif pod is None:
            on_gpu.unattributed.append(use)
            on_gpu.has_unnamed_pod |= owner is not None
        else:
            assignment = self._assign(Device(card.uuid, process.mig), pod.namespace, pod.name, pod)
            assignment.processes.append(use)

    def _settle_instances(self, card: GpuReading, before: Iterable[Gpu]) -> None:
        """Place the holders whose id tells a profile and no instance, as DRA's does.

        An id is where its holder's processes run, else where they ran, else on the only instance left.
        """
        by_pod = self.by_gpu[card.uuid].by_pod
        vague = [
            (assignment, one)
            for assignment in by_pod.values()
            if assignment.device.mig is None
            for one in assignment.held
        ]
        if not vague:
            return
        were = {name: use.mig for gpu in before for use in gpu.pods for name in use.device_ids}
        places: dict[str, int] = {}

        def open_to(held: HeldSlice) -> list[int]:
            profile = parse_device_id(held.device_id).mig_profile if held.device_id else ""
            fitting = instances_like(card, profile) or [one.id for one in card.instances]
            return [mig for mig in fitting if mig not in places.values()]

        def place(assignment: Assignment, held: HeldSlice, choices: list[int]) -> None:
            if held not in assignment.held or not (choices or held.device_id in places):
                return
            mig = places[held.device_id] if held.device_id in places else choices[0]
            places.update({held.device_id: mig} if held.device_id else {})
            assignment.held.remove(held)
            self._assign(
                Device(card.uuid, mig), assignment.namespace, assignment.name, assignment.pod
            ).held.append(held)

        for assignment, held in vague:
            own = self._assignments_of[assignment.namespace, assignment.name]
            used = {one.device for one in own if one.processes and not one.held}
            place(assignment, held, [mig for mig in open_to(held) if Device(card.uuid, mig) in used])
        for assignment, held in vague:
            place(assignment, held, [mig for mig in open_to(held) if mig == were.get(held.device_id)])
        for assignment, held in vague:
            place(assignment, held, left if len(left := open_to(held)) == 1 else [])
        for assignment, _ in vague:
            key = (assignment.namespace, assignment.name, None)
            if not (assignment.held or assignment.processes) and key in by_pod:
                del by_pod[key]
                self._assignments_of[assignment.namespace, assignment.name].remove(assignment)

    def _infer(self, sole: Device | None) -> None:
        """Without the kubelet, a pod's request tells its slices where there is only one way to place them."""
        everyone = self._inputs.pods is not None and self._inputs.pods_complete
        for pod in self._inputs.pods or ():
            wanted = 0 if pod.finished else sum(pod.gpu_requests.values())
            if wanted and sole is not None:
                self._assign(sole, pod.namespace, pod.name, pod).count = wanted
            elif wanted:
                of_pod = self._assignments_of.get((pod.namespace, pod.name), [])
                without_slice = [assignment for assignment in of_pod if not assignment.held]
                left = wanted - sum(len(assignment.held) for assignment in of_pod)
                if left == len(without_slice):
                    for assignment in without_slice:
                        assignment.count = 1
                else:
                    everyone = False
            elif pod.claims_gpu and not pod.finished and not self._inputs.has_plugin:
                everyone = False
        self.complete |= everyone

    def _count(self, of_pod: list[Assignment]) -> None:
        """A pod that asked for slices and has none listed, as while its init container runs, is unknown."""
        pod = of_pod[0].pod
        # Where a device plugin hands out the cards, a claim is for some other device.
        asked = pod is None or bool(pod.gpu_requests) or (pod.claims_gpu and not self._inputs.has_plugin)
        placed = self._inputs.allocation is not None and any(assignment.held for assignment in of_pod)
        for assignment in of_pod:
            if assignment.held:
                assignment.count = len(assignment.held)
            elif assignment.count is None and (placed or not asked):
                assignment.count = 0


def cgroup_uid(pod: Pod) -> str:
    """The id in the pod's cgroup, which for a static pod is not its mirror's UID."""
    return pod.metadata.annotations.get(MIRROR_ANNOTATION) or pod.uid
