"""Who sits on which card: the kubelet's slices, DCGM's labels and the driver's processes, joined by pod."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import asdict

from gputop.model.devices import HAMI_POD_ANNOTATION, Device, hami_grants, instances_like, parse_device_id
from gputop.model.inventory import Inventory
from gputop.model.objects import MIRROR_ANNOTATION, Pod
from gputop.model.readings import CardReading, Holding, PodClaim, ProcessReading
from gputop.model.snapshot import Gpu, Problem, ProcessUse
from gputop.node.inputs import NodeInputs
from gputop.node.replicas import Locator

# The kernel cuts the name of nvidia-cuda-mps-server to 15 characters.
_MPS_SERVER = "nvidia-cuda-mps"


class Held(NamedTuple):
    container: str
    replica: int | None
    device_id: str = ""


@dataclass(slots=True)
class Seat:
    """One pod on one device."""

    namespace: str
    name: str
    device: Device
    pod: Pod | None
    held: list[Held] = field(default_factory=list)
    count: int | None = None
    processes: list[ProcessUse] = field(default_factory=list)
    claim: PodClaim | None = None


@dataclass(slots=True)
class Table:
    """One card."""

    seats: dict[tuple[str, str, int | None], Seat] = field(default_factory=dict)
    host: list[ProcessUse] = field(default_factory=list)
    unattributed: list[ProcessUse] = field(default_factory=list)
    has_unnamed_pod: bool = False
    """A process is in a pod of which we have no object, so it may be any such holder's."""
    mps: bool = False


class Seating:
    def __init__(
        self,
        cards: Sequence[CardReading],
        inputs: NodeInputs,
        inventory: Inventory,
        locator: Locator,
        before: Sequence[Gpu] = (),
    ):
        self.tables = {card.uuid: Table() for card in cards}
        self.problems: list[Problem] = []
        self.complete = inputs.allocation is not None
        """Whether every holder has its seat."""
        self._inputs = inputs
        self._by_name = {(pod.namespace, pod.name): pod for pod in inputs.pods or ()}
        self._by_uid = {cgroup_uid(pod): pod for pod in inputs.pods or ()}
        self._seats_of: dict[tuple[str, str], list[Seat]] = {}
        self._hosts_vgpus = any(card.virtualization == "vgpu_host" for card in cards)
        self._unplaced: list[Holding] = []
        """Of a MIG instance or a vGPU that the driver does not name."""
        for pod in inputs.pods or ():
            self._seat_hami(pod)
        self._granted = set(self._seats_of)
        for holding in inputs.allocation.holdings if inputs.allocation else ():
            self._seat_holding(holding, locator)
        for card in cards:
            for claim in card.claims:
                self._seat_claim(card, claim)
            for process in card.processes or ():
                self._seat_process(card, process)
            if card.mig_enabled:
                self._settle_instances(card, (gpu for gpu in before if gpu.uuid == card.uuid))
        if inputs.allocation is None:
            sole = len(cards) == 1 and not cards[0].mig_enabled and inventory.cards in (None, 1)
            self._infer(Device(cards[0].uuid) if sole else None)
        for seats in self._seats_of.values():
            self._count(seats)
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

    def _complain(self, holding: Holding) -> None:
        if self.tables and not self.problems:
            message = (
                f"{holding.namespace}/{holding.pod} holds {holding.device_id}, which is no card seen here."
            )
            self.problems.append(Problem(kind="unknown_id", message=message))

    def _seat(self, device: Device, namespace: str, name: str, pod: Pod | None) -> Seat:
        seats, key = self.tables[device.uuid].seats, (namespace, name, device.mig)
        if key not in seats:
            seats[key] = Seat(namespace, name, device, pod)
            self._seats_of.setdefault((namespace, name), []).append(seats[key])
        return seats[key]

    def _seat_hami(self, pod: Pod) -> None:
        annotation = pod.metadata.annotations.get(HAMI_POD_ANNOTATION)
        for uuid, _ in hami_grants(annotation) if annotation and pod.wants_gpu and not pod.finished else ():
            if uuid in self.tables:
                self._seat(Device(uuid), pod.namespace, pod.name, pod).held.append(Held("", None))

    def _seat_holding(self, holding: Holding, locator: Locator) -> None:
        pod = self._by_name.get((holding.namespace, holding.pod))
        if (pod is not None and pod.finished) or (holding.namespace, holding.pod) in self._granted:
            return
        device, replica = locator.find(holding.device_id)
        if device is not None:
            held = self._seat(device, holding.namespace, holding.pod, pod).held
            # A container can be given the id that an init container, or a sibling's claim, also has.
            if all(one.device_id != holding.device_id for one in held):
                held.append(Held(holding.container, replica, holding.device_id))
        elif self._hosts_vgpus or holding.device_id.startswith("MIG-"):
            self._unplaced.append(holding)
        # DRA takes such a card from the driver, to pass it through.
        elif not holding.device_id.startswith("gpu-vfio-"):
            self._complain(holding)

    def _seat_claim(self, card: CardReading, claim: PodClaim) -> None:
        pod = self._by_name.get((claim.namespace, claim.name))
        if pod is not None and claim.uid and claim.uid != pod.uid:
            return  # The name's previous owner, whose memory is unattributed until DCGM catches up.
        if pod is not None and (pod.finished or not pod.wants_gpu):
            return
        if self._inputs.allocation is not None:
            self._place_by_claim(card, claim, pod)
            if seat := self.tables[card.uuid].seats.get((claim.namespace, claim.name, claim.mig)):
                seat.claim = claim
            return
        seat = self._seat(Device(card.uuid, claim.mig), claim.namespace, claim.name, pod)
        seat.claim = claim
        seat.held = seat.held or [Held(claim.container, replica) for replica in claim.slices]
        self.complete |= bool(claim.slices)

    def _place_by_claim(self, card: CardReading, claim: PodClaim, pod: Pod | None) -> None:
        """Without NVML no MIG UUID is known, but dcgm-exporter names the pods of each instance."""
        own = [one for one in self._unplaced if (one.namespace, one.pod) == (claim.namespace, claim.name)]
        for holding in own if claim.mig is not None else ():
            instance, _, replica = holding.device_id.partition("::")
            if instance == own[0].device_id.partition("::")[0]:
                number = int(replica) if replica.isdecimal() and len(replica) < 7 else None
                seat = self._seat(Device(card.uuid, claim.mig), claim.namespace, claim.name, pod)
                seat.held.append(Held(holding.container, number, holding.device_id))
                self._unplaced.remove(holding)

    def _seat_process(self, card: CardReading, process: ProcessReading) -> None:
        table, owner = self.tables[card.uuid], self._inputs.owners.get(process.pid)
        pod = self._by_uid.get(owner.pod_uid or "") if owner else None
        statuses = pod.all_statuses() if pod and owner and owner.container_id else ()
        suffix = f"://{owner.container_id}" if owner else ""
        container = next((one.name for one in statuses if one.container_id.endswith(suffix)), "")
        use = ProcessUse(**asdict(process), name=owner.name if owner else "", container=container)
        server = use.name.startswith(_MPS_SERVER)
        table.mps |= server or "mps" in process.kinds
        if owner is not None and (owner.pod_uid is None or (server and not (pod and pod.wants_gpu))):
            table.host.append(use)
        elif pod is None:
            table.unattributed.append(use)
            table.has_unnamed_pod |= owner is not None
        else:
            seat = self._seat(Device(card.uuid, process.mig), pod.namespace, pod.name, pod)
            seat.processes.append(use)

    def _settle_instances(self, card: CardReading, before: Iterable[Gpu]) -> None:
        """Place the holders whose id tells a profile and no instance, as DRA's does.

        An id is where its holder's processes run, else where they ran, else on the only instance left.
        """
        seats = self.tables[card.uuid].seats
        vague = [(seat, one) for seat in seats.values() if seat.device.mig is None for one in seat.held]
        if not vague:
            return
        were = {name: use.mig for gpu in before for use in gpu.pods for name in use.device_ids}
        places: dict[str, int] = {}

        def open_to(held: Held) -> list[int]:
            profile = parse_device_id(held.device_id).mig_profile if held.device_id else ""
            fitting = instances_like(card, profile) or [one.id for one in card.instances]
            return [mig for mig in fitting if mig not in places.values()]

        def place(seat: Seat, held: Held, choices: list[int]) -> None:
            if held not in seat.held or not (choices or held.device_id in places):
                return
            mig = places[held.device_id] if held.device_id in places else choices[0]
            places.update({held.device_id: mig} if held.device_id else {})
            seat.held.remove(held)
            self._seat(Device(card.uuid, mig), seat.namespace, seat.name, seat.pod).held.append(held)

        for seat, held in vague:
            own = self._seats_of[seat.namespace, seat.name]
            used = {one.device for one in own if one.processes and not one.held}
            place(seat, held, [mig for mig in open_to(held) if Device(card.uuid, mig) in used])
        for seat, held in vague:
            place(seat, held, [mig for mig in open_to(held) if mig == were.get(held.device_id)])
        for seat, held in vague:
            place(seat, held, left if len(left := open_to(held)) == 1 else [])
        for seat, _ in vague:
            key = (seat.namespace, seat.name, None)
            if not (seat.held or seat.processes) and key in seats:
                del seats[key]
                self._seats_of[seat.namespace, seat.name].remove(seat)

    def _infer(self, sole: Device | None) -> None:
        """Without the kubelet, a pod's request tells its slices where there is only one way to place them."""
        everyone = self._inputs.pods is not None and self._inputs.pods_complete
        for pod in self._inputs.pods or ():
            wanted = 0 if pod.finished else sum(pod.gpu_requests.values())
            if wanted and sole is not None:
                self._seat(sole, pod.namespace, pod.name, pod).count = wanted
            elif wanted:
                seats = self._seats_of.get((pod.namespace, pod.name), [])
                open_seats = [seat for seat in seats if not seat.held]
                left = wanted - sum(len(seat.held) for seat in seats)
                if left == len(open_seats):
                    for seat in open_seats:
                        seat.count = 1
                else:
                    everyone = False
            elif pod.claims_gpu and not pod.finished and not self._inputs.has_plugin:
                everyone = False
        self.complete |= everyone

    def _count(self, seats: list[Seat]) -> None:
        """A pod that asked for slices and has none listed, as while its init container runs, is unknown."""
        pod = seats[0].pod
        # Where a device plugin hands out the cards, a claim is for some other device.
        asked = pod is None or bool(pod.gpu_requests) or (pod.claims_gpu and not self._inputs.has_plugin)
        placed = self._inputs.allocation is not None and any(seat.held for seat in seats)
        for seat in seats:
            if seat.held:
                seat.count = len(seat.held)
            elif seat.count is None and (placed or not asked):
                seat.count = 0


def cgroup_uid(pod: Pod) -> str:
    """The id in the pod's cgroup, which for a static pod is not its mirror's UID."""
    return pod.metadata.annotations.get(MIRROR_ANNOTATION) or pod.uid
