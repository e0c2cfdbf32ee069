"""How many slices each card or MIG instance is cut into, and which of them are healthy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gputop.model.device_ids import Device, find_device, instances_like, parse_device_id
from gputop.model.inventory import Inventory, gpu_capacity
from gputop.model.k8s.resources import is_mig_resource, mig_profile
from gputop.model.readings import GpuReading
from gputop.model.sharing.dra import DRA_DRIVER
from gputop.node.attribution.inputs import NodeInputs
from gputop.util.errors import InputError


class DeviceReplicas(NamedTuple):
    replicas: int
    healthy: frozenset[int] | None = None
    """Replica numbers, with 0 for a whole device. None where the kubelet does not say."""

    def unhealthy(self) -> set[int]:
        return set() if self.healthy is None else set(range(self.replicas)) - self.healthy


class DeviceLocator:
    """Finds the device and replica that an id names. Ids repeat from one reading to the next."""

    def __init__(self, cards: Sequence[GpuReading]) -> None:
        self._cards = cards
        self.vgpus = {vgpu.uuid: Device(card.uuid) for card in cards for vgpu in card.vgpus}
        self._devices: dict[object, Device | None] = {}

    def find(self, device_id: str) -> tuple[Device | None, int | None]:
        try:
            parsed = parse_device_id(device_id)
        except InputError:
            return self.vgpus.get(device_id), None
        key = (parsed.uuid, parsed.minor, parsed.mig, parsed.mig_profile)
        if key not in self._devices:
            self._devices[key] = find_device(parsed, self._cards)
        return self._devices[key], parsed.replica


@dataclass
class _Pool:
    """The devices behind one resource name."""

    healthy: dict[Device, set[int]] = field(default_factory=dict)
    highest_held: int = 0
    numbered: bool = False

    @property
    def highest(self) -> int:
        """A pod can hold a number from before the replicas were lowered, so offered ids count first."""
        return max((max(numbers) for numbers in self.healthy.values() if numbers), default=self.highest_held)


def _pools(inputs: NodeInputs, locator: DeviceLocator) -> tuple[dict[str, _Pool], bool]:
    """By resource, and whether any id on offer names no device."""
    pools: dict[str, _Pool] = {}
    strange = False
    if inputs.allocation is None:
        return pools, strange
    offered = [
        (name, one, True) for name, ids in (inputs.allocation.allocatable or {}).items() for one in ids
    ]
    held = [(one.resource, one.device_id, False) for one in inputs.allocation.holdings]
    for resource, device_id, healthy in offered + held:
        device, replica = locator.find(device_id)
        if device is None or resource == DRA_DRIVER or device_id in locator.vgpus:
            strange |= healthy
            continue
        pool = pools.get(resource) or pools.setdefault(resource, _Pool())
        pool.numbered |= replica is not None
        numbers = pool.healthy.setdefault(device, set())
        if healthy:
            numbers.add(replica or 0)
        else:
            pool.highest_held = max(pool.highest_held, replica or 0)
    return pools, strange


def count_replicas(
    cards: Sequence[GpuReading],
    inputs: NodeInputs,
    inventory: Inventory,
    locator: DeviceLocator,
    before: Mapping[Device, DeviceReplicas],
) -> dict[Device, DeviceReplicas]:
    """The kubelet drops an unhealthy id from its list, so the count rests on the node's capacity.

    Without a Node object it is the most that was seen.
    """
    # KubeVirt's ids name a card only while their machine runs, so a vGPU host's cards have no count.
    cards = [card for card in cards if card.virtualization != "vgpu_host"]
    if not cards:
        return {}
    capacity = (
        {name: count for name, count in gpu_capacity(inputs.node).items() if count} if inputs.node else {}
    )
    health_known = inputs.allocation is not None and inputs.allocation.allocatable is not None
    pools, strange = _pools(inputs, locator)
    listed = {device for pool in pools.values() for device in pool.healthy}
    unlisted = [device for device in _devices(cards) if device not in listed]
    slots: dict[Device, DeviceReplicas] = {}
    # After a rename, pods go on holding ids under the old name. The name on offer is laid out last, and wins.
    for resource, pool in sorted(pools.items(), key=lambda item: any(item[1].healthy.values())):
        devices, count = list(pool.healthy), None
        if resource in capacity:
            spare = _alike(devices[0], unlisted, cards)
            devices, count = _divide(capacity[resource], devices, spare, pool)
        if count is None and (health_known or not pool.numbered):
            kept = [
                before[one].replicas for one in devices if one in before and pool.numbered and not inputs.node
            ]
            count = max([pool.highest + 1, *kept])
        for device in devices if count else ():
            slots[device] = DeviceReplicas(
                count or 0, frozenset(pool.healthy.get(device, ())) if health_known else None
            )
    # An id on offer that names no card of ours may be the unlisted one's.
    nothing = frozenset[int]() if health_known and not strange else None
    if inputs.node is None:
        return {
            one: DeviceReplicas(before[one].replicas, nothing) for one in unlisted if one in before
        } | slots
    for count, devices in _without_ids(capacity, pools, unlisted, cards, inventory):
        if count and devices and count % len(devices) == 0:
            slots = {device: DeviceReplicas(count // len(devices), nothing) for device in devices} | slots
    return slots


def _devices(cards: Sequence[GpuReading]) -> list[Device]:
    return [
        Device(card.uuid, mig)
        for card in cards
        for mig in ([one.id for one in card.instances] if card.mig_enabled else [None])
    ]


def _of_profile(profile: str, devices: list[Device], cards: Sequence[GpuReading]) -> list[Device]:
    same = {Device(card.uuid, mig) for card in cards for mig in instances_like(card, profile)}
    return [device for device in devices if device in same]


def _alike(device: Device, others: list[Device], cards: Sequence[GpuReading]) -> list[Device]:
    """Those that the plugin would offer under the same name."""
    if device.mig is None or not others:
        return [other for other in others if other.mig is None]
    instances = (one for card in cards if card.uuid == device.uuid for one in card.instances)
    profile = next((one.profile for one in instances if one.id == device.mig), None)
    return _of_profile(profile, others, cards) if profile else []


def _without_ids(
    capacity: Mapping[str, int],
    pools: Mapping[str, _Pool],
    unlisted: list[Device],
    cards: Sequence[GpuReading],
    inventory: Inventory,
) -> Iterator[tuple[int, list[Device]]]:
    """Capacity for which the kubelet gives no id, and the devices that must be behind it."""
    for name, count in capacity.items():
        if name not in pools and (profile := mig_profile(name)):
            yield count, _of_profile(profile, unlisted, cards)
    plain = {name: count for name, count in capacity.items() if not is_mig_resource(name)}
    if any(not is_mig_resource(name) for name in pools):
        return
    if inventory.cards is None and inventory.sharing.traits.uses_mig:  # The `single` strategy.
        yield sum(plain.values()), [device for device in unlisted if device.mig is not None]
    elif inventory.cards in (None, len(cards)):
        yield sum(plain.values()), [device for device in unlisted if device.mig is None]


def _divide(
    capacity: int, listed: list[Device], unlisted: list[Device], pool: _Pool
) -> tuple[list[Device], int | None]:
    """A card with no id on offer is either wholly unhealthy or not the plugin's. The capacity tells which."""
    for devices in (listed + unlisted, listed):
        count, rest = divmod(capacity, len(devices))
        if not rest and count > pool.highest and (pool.numbered or count == 1):
            return devices, count
    return listed, None
